"""The ways in which a caller with no valid credential is refused."""

from supervisor.runtime.errors import Problem

CHALLENGE = {"www-authenticate": 'Bearer realm="supervisor"'}


class LinkEnded(Problem):
    """The visitor got in by a link of ours, which has since expired or been revoked."""

    def __init__(self) -> None:
        detail = "The link has expired or was revoked. Ask for a new one."
        super().__init__("link_invalid", detail, CHALLENGE)
        self.kind = self.kind._replace(title="This link has ended")


def bad_link(*, ended: bool) -> Problem:
    """Refuse the link in a URL."""
    cause = "has ended: it expired or was revoked" if ended else "is incomplete, or for elsewhere"
    return Problem("link_invalid", f"This link {cause}. Ask for a new one.", CHALLENGE)


def no_access() -> Problem:
    return Problem(
        "unauthorized",
        "This view is private. Ask its operator for a share link, which they make with "
        "`supervisor link`. Programs send the token, as Supervisor-Token or Authorization: Bearer.",
        CHALLENGE,
    )
