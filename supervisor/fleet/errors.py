"""Why a fleet command fails."""

from supervisor.runtime.errors import SupervisorError


class FleetError(SupervisorError):
    """Something is in the way of one agent. The others are not affected."""


class PassedOver(FleetError):
    """An agent was left as it was, as when it is busy or half made. An update goes on past it."""


class MachineDestroyed(FleetError):
    """Fly destroys a Machine that it cannot launch. The image may be at fault, so updates stop."""

    def __init__(self, name: str, app: str) -> None:
        super().__init__(
            f"Its Machine was destroyed (see `fly logs -a {app}`). "
            f"Make another on the same volume: supervisor fleet create {name}"
        )


class NameTaken(FleetError):
    """An agent's name belongs to an app that this fleet did not make."""


class ApiError(FleetError):
    """The Machines API answered with an error. `code` is the `status` in its body, if any."""

    def __init__(self, message: str, status: int, code: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class OutcomeUnknown(FleetError):
    """A request timed out or broke off, so it may or may not have had its effect."""


class ApiUnavailable(SupervisorError):
    """The Machines API cannot be reached or refuses the token, which ends the whole command."""
