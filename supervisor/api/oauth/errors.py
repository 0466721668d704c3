"""How the OAuth server refuses."""

from supervisor.runtime.errors import SupervisorError


class OAuthError(SupervisorError):
    """`code` is one of OAuth's own error codes, such as `invalid_grant`."""

    def __init__(self, code: str, description: str) -> None:
        super().__init__(description)
        self.code = code
