"""The tools that make, list and end named tokens, and tell how far their scopes reach."""

import logging
from collections.abc import Callable, Collection
from typing import Annotated, Literal

from pydantic import Field, StrictInt, field_validator

from supervisor.agent.lifecycle import Agent
from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.door.access.principal import TOKEN_SCOPES, Scope, in_order
from supervisor.door.access.token_store import TokenStore
from supervisor.door.access.tokens import Token
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json, timestamp
from supervisor.settings.model import Settings

_AS_ADMIN = (
    "amounts to admin and every other scope here: with no sandbox and no [agent] user, a command "
    "can read the owner's token."
)
_AS_WORKSPACE = "amounts to workspace here: it can have the agent run any command."
log = logging.getLogger(__name__)
Warnings = Callable[[Collection[Scope]], list[str]]
ScopeNames = Annotated[
    list[Literal["read", "run", "answer", "workspace", "admin"]], Field(min_length=1)
]
_DAY = 24 * 3600


def scope_warnings(settings: Settings, agent: Agent, scopes: Collection[Scope]) -> list[str]:
    """Return a sentence for each way in which `scopes` lead further on this supervisor."""
    # Only an ACP agent ever asks for permission.
    asks = agent.acp is not None and settings.agent.permissions != "allow"
    can_allow = settings.agent.permissions == "ask"
    contained = bool(settings.agent.user) or settings.is_sandboxed
    warnings = warnings_for(scopes, contained=contained, asks=asks, can_allow=can_allow)
    if settings.checkouts_act_unasked and Scope.RUN in scopes and Scope.WORKSPACE not in scopes:
        warnings.append(
            "In a checkout the agent acts without asking, so the scope run can run any command in "
            "that sandbox, and read the repository and the files in .worktreeinclude."
        )
    return warnings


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


class _NewToken(Arguments):
    name: str = Field(min_length=1, max_length=64, description="Who or what will hold it.")
    scopes: ScopeNames = Field(["read", "run"], description="What it may do.")
    ttl_seconds: StrictInt = Field(
        90 * _DAY, gt=0, le=3660 * _DAY, description="How long it works."
    )

    @field_validator("name")
    @classmethod
    def _is_legible(cls, name: str) -> str:
        if not (name.strip() and name.isprintable()):
            raise ValueError("it must be one line of visible text")
        return name.strip()


class _Listing(Arguments):
    ending_with: str | None = Field(None, description="Only those that revoking this id would end.")


class _OldToken(Arguments):
    id: str = Field(description="The id that token_list shows, or the token itself.")


def token_tools(tokens: TokenStore | None, warnings: Warnings) -> list[Tool]:
    """`tokens` is None in local mode."""

    def store() -> TokenStore:
        if tokens is None:
            raise SupervisorError(
                "In local mode every program on this machine may do everything, so a token would "
                "limit nobody. Start the supervisor with SUPERVISOR_TOKEN set."
            )
        return tokens

    def listed(token: Token) -> Json:
        used, client = store().last_used(token.id), token.client
        return {
            **_described(token),
            "lastUsedAt": used and timestamp(used),
            "client": client and {"id": client.id, "name": client.name},
            **({"device": token.device} if token.device else {}),
            "createdBy": token.makers[-1] if token.makers else None,
        }

    def ending_with(ident: str, call: Call) -> list[Token]:
        is_own = ident == call.principal.token_id
        return store().ending_at_sign_out(ident) if is_own else store().with_descendants(ident)

    async def token_create(arguments: _NewToken, call: Call) -> Json:
        """Make a token, which is shown this once. It can have only scopes that yours has.

        It expires no later than yours. Tell the user of any `warnings`: they say where these scopes
        reach further than they seem.
        """
        scopes = frozenset(map(Scope, arguments.scopes))
        issued = await store().issue(arguments.name, scopes, arguments.ttl_seconds, call.principal)
        token, notes = issued.token, warnings(scopes)
        if token.expires < token.created + arguments.ttl_seconds:
            notes.append(f"It expires with the token that made it, at {timestamp(token.expires)}.")
        log.info("%s made the token %s", call.principal.name, token.principal.name)
        call.reveal()
        return success({**_described(token), "token": issued.access_secret, "warnings": notes})

    async def token_list(arguments: _Listing, call: Call) -> Json:
        """List the tokens that work, oldest first, with the console's and OAuth clients'."""
        if arguments.ending_with is not None:
            return success({"tokens": list(map(listed, ending_with(arguments.ending_with, call)))})
        return success({"tokens": [listed(token) for token in tokens.live()] if tokens else []})

    async def token_revoke(arguments: _OldToken, call: Call) -> Json:
        """End a token at once, with its open streams, its links and the tokens that it made."""
        # Whoever finds a leaked token has its secret, and no way to tell its id.
        leaked = store().by_access(arguments.id) or store().by_refresh(arguments.id)
        ident = leaked.id if leaked else arguments.id
        end = store().sign_out if ident == call.principal.token_id else store().revoke
        ended = await end(ident)
        for token in ended:
            log.info("%s revoked the token %s", call.principal.name, token.principal.name)
        others = [{"id": token.id, "name": token.name} for token in ended if token.id != ident]
        return success({"revoked": True, **({"alsoRevoked": others} if others else {})})

    return [
        Tool(token_create, _NewToken, needs=Scope.ADMIN),
        Tool(token_list, _Listing, needs=Scope.ADMIN),
        Tool(token_revoke, _OldToken, needs=Scope.ADMIN),
    ]


def _described(token: Token) -> Json:
    return {
        "id": token.id,
        "name": token.name,
        "scopes": in_order(token.scopes),
        "createdAt": timestamp(token.created),
        "expiresAt": timestamp(token.expires),
    }
