"""Who a request comes from, and what they may do."""

from dataclasses import dataclass
from enum import StrEnum

from supervisor.runtime.errors import Problem


class Scope(StrEnum):
    READ = "read"  # See status, history, events, questions and views.
    RUN = "run"  # Start and cancel interactions, and call the agent's own tools.
    ANSWER = "answer"  # Answer questions and approvals, and accept changed tools.
    WORKSPACE = "workspace"  # Reach the agent's files and ports, and share them.
    ADMIN = "admin"  # Load and halt.
    AGENT = "agent"  # Use the agent's own MCP. The agent has this scope, and nobody else does.


@dataclass(frozen=True, slots=True)
class Principal:
    name: str = "anyone"
    scopes: frozenset[Scope] = frozenset()

    def require(self, scope: Scope) -> None:
        if scope not in self.scopes:
            raise Problem("insufficient_scope", f"This needs the scope {scope}.")


ANYONE = Principal()
OWNER = Principal("owner", frozenset(Scope) - {Scope.AGENT})
AGENT = Principal("agent", frozenset({Scope.AGENT}))
