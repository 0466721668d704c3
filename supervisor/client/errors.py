"""What a client raises. No message holds the token, or anything of the URL but its origin."""


class ClientError(Exception):
    """The base of all that a client raises."""


class Unreachable(ClientError):
    """The supervisor could not be reached, or the connection to it broke."""


class NotASupervisor(Unreachable):
    """Something else answered: another program, or an edge with nothing behind it."""


class Refused(ClientError):
    """The supervisor answered with an HTTP error. `code` is one from its table of errors."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(f"{detail} ({code})")
        self.status = status
        self.code = code
        self.detail = detail


class ToolError(ClientError):
    """A tool reported an error, as it does for a rejected interaction or an unknown id."""
