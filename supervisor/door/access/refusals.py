"""The ways in which a caller with no valid credential is refused."""

from supervisor.door.access.principal import DEFAULT_SCOPES
from supervisor.door.access.sign_in_paths import is_mcp, resource_metadata_url
from supervisor.door.caller import Caller
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Headers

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


def no_token() -> Problem:
    return Problem(
        "unauthorized",
        "The token is missing or wrong, or it has ended. Send SUPERVISOR_TOKEN, or a token that "
        "this Machine made, as Authorization: Bearer.",
        CHALLENGE,
    )


def token_ended() -> Problem:
    return Problem("unauthorized", "The token has expired or was revoked.", CHALLENGE)


def wrong_audience(audience: str) -> Problem:
    return Problem("unauthorized", f"This token is good only at {audience}.", CHALLENGE)


def point_to_oauth(problem: Problem, caller: Caller, stamp: Headers) -> None:
    """Add to a refusal on the control flow what an OAuth client needs in order to sign in."""
    if (challenge := problem.headers.get("www-authenticate")) is None:
        return
    if problem.code == "unauthorized":
        if b"authorization" in caller.fields:
            challenge += ', error="invalid_token"'
        challenge += f', scope="{" ".join(DEFAULT_SCOPES)}"'
    challenge += f', resource_metadata="{resource_metadata_url(caller)}"'
    problem.headers = {**problem.headers, "www-authenticate": challenge}
    is_shared = any(name == b"access-control-allow-origin" for name, _ in stamp)
    if b"origin" in caller.fields and is_mcp(caller) and not is_shared:
        # A client in a browser must read this too. No cookie counts here, so any page may.
        problem.headers["access-control-allow-origin"] = "*"
        problem.headers["access-control-expose-headers"] = "www-authenticate"
