"""Why a call did not bring its tool's result."""

from supervisor.runtime.errors import SupervisorError


class Refusal(SupervisorError):
    """The message goes to the agent. `note` goes to the trace, and so may quote no argument."""

    def __init__(
        self,
        stage: str,
        code: str,
        message: str,
        *,
        note: str | None = None,
        approval: str | None = None,
    ) -> None:
        super().__init__(message)
        self.stage = stage
        self.code = code
        self.note = note
        self.approval = approval
