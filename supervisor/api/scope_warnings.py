"""Telling whoever gives out a token that its scopes reach further than their names say."""

from collections.abc import Collection

from supervisor.agent.lifecycle import Agent
from supervisor.door.access.principal import TOKEN_SCOPES, Scope
from supervisor.settings.model import Settings

_AS_ADMIN = (
    "amounts to admin and every other scope here: without [agent] user, a command can read "
    "SUPERVISOR_TOKEN."
)
_AS_WORKSPACE = "amounts to workspace here: it can have the agent run any command."


def scope_warnings(settings: Settings, agent: Agent, scopes: Collection[Scope]) -> list[str]:
    """Return a sentence for each way in which `scopes` lead further on this supervisor."""
    # Only an ACP agent ever asks for permission.
    asks = agent.acp is not None and agent.acp.asks_whoever_may_not_answer()
    can_allow = settings.agent.permissions == "ask"
    return warnings_for(scopes, contained=bool(settings.agent.user), asks=asks, can_allow=can_allow)


def warnings_for(
    scopes: Collection[Scope], *, contained: bool, asks: bool, can_allow: bool = True
) -> list[str]:
    """`can_allow` says that the agent's requests are put to a person, and not all refused."""
    if all(scope in scopes for scope in TOKEN_SCOPES):
        return []
    warnings = []
    if Scope.WORKSPACE in scopes and not contained:
        warnings.append(f"The scope workspace {_AS_ADMIN}")
    if Scope.RUN in scopes and not (contained and Scope.WORKSPACE in scopes):
        reach = _AS_WORKSPACE if contained else _AS_ADMIN
        if not asks:
            warnings.append(f"The agent acts without asking, so the scope run {reach}")
        elif Scope.ANSWER in scopes and can_allow:
            warnings.append(f"A token with run and answer can allow its own tasks, so it {reach}")
    return warnings
