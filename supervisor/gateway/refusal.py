"""Why a call did not bring its tool's result."""

from supervisor.runtime.errors import SupervisorError


class Refusal(SupervisorError):
    """The message is the agent's, and may quote arguments. `note` is the record's, and may not."""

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
