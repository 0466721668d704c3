"""Who a request comes from, and what they may do."""

import math
from collections.abc import Container
from dataclasses import dataclass
from enum import StrEnum
from typing import Final, Literal

from supervisor.runtime.errors import Problem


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
