"""Who a request comes from, what they may do, and how one with no credential is refused."""

import math
from collections.abc import Container
from dataclasses import dataclass
from enum import StrEnum
from typing import Final, Literal

from supervisor.door.access.sign_in_paths import is_mcp, resource_metadata_url
from supervisor.door.caller import Caller
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Headers

CHALLENGE = {"www-authenticate": 'Bearer realm="supervisor"'}


class Scope(StrEnum):
    READ = "read"  # See status, history, events, questions, diffs, views and usage.
    RUN = "run"  # Start and cancel interactions, and call the agent's own tools.
    ANSWER = "answer"  # Answer questions and approvals, and accept changed tools.
    WORKSPACE = "workspace"  # Reach the agent's files and ports, and share them.
    ADMIN = "admin"  # Manage tokens, load and halt.
    AGENT = "agent"  # Use the agent's own MCP. The agent has this scope, and nobody else does.


ANY_TOKEN: Final = "any"
Need = Scope | Literal["any"]  # A route or a method needs one scope, or just a valid token.

TOKEN_SCOPES = tuple(scope for scope in Scope if scope is not Scope.AGENT)
# An AI that drives the agent should not answer for the owner, so it gets these unless told more.
DEFAULT_SCOPES = (Scope.READ, Scope.RUN)


def in_order(scopes: Container[Scope]) -> list[str]:
    """Return the names of `scopes`, in the order in which they are always shown."""
    return [scope.value for scope in Scope if scope in scopes]


@dataclass(frozen=True, slots=True)
class Principal:
    name: str = "anyone"  # Records of who did something hold this.
    scopes: frozenset[Scope] = frozenset()
    token_id: str | None = None  # The owner, the agent and strangers have none.
    expires: float = math.inf  # Nothing that it makes may last past this, in seconds since 1970.
    is_oauth_client: bool = False

    def may(self, need: Need) -> bool:
        return bool(self.scopes) if need == ANY_TOKEN else need in self.scopes

    def require(self, scope: Scope, purpose: str = "This") -> None:
        if scope not in self.scopes:
            raise InsufficientScope(self, scope, purpose)


class InsufficientScope(Problem):
    """The caller is known, and lacks a scope. It is always answered with HTTP 403."""

    def __init__(self, principal: Principal, needed: Scope, purpose: str) -> None:
        held = ", ".join(in_order(principal.scopes)) or "none"
        # An OAuth client asks anew for just these scopes, so those that it has are among them.
        wanted = " ".join(in_order(principal.scopes | {needed}))
        challenge = f'Bearer realm="supervisor", error="insufficient_scope", scope="{wanted}"'
        super().__init__(
            "insufficient_scope",
            f"{purpose} needs the scope {needed}. This token has: {held}.",
            {"www-authenticate": challenge},
        )


ANYONE = Principal()
OWNER = Principal("owner", frozenset(TOKEN_SCOPES))
AGENT = Principal("agent", frozenset({Scope.AGENT}))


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
        "The token is missing or wrong, or it has ended. Send the owner's token, or a token that "
        "this Machine made, as Authorization: Bearer. The owner's is SUPERVISOR_TOKEN, or what "
        "`supervisor token show` prints.",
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
