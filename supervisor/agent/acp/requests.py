"""Answering what an ACP agent asks of its client: permissions, and questions for the user."""

import asyncio
from typing import Any

from supervisor.agent.acp.session import Session
from supervisor.agent.acp.tool_calls import describe
from supervisor.agent.permissions import Permissions
from supervisor.agent.presets import mcp_server_of
from supervisor.journal import forms
from supervisor.journal.events import Origin
from supervisor.journal.questions import ALLOW, ALLOW_OR_DENY, DENY, Question, Questions
from supervisor.names import GATEWAY_SERVER
from supervisor.protocol.acp import objects_in
from supervisor.protocol.jsonrpc import INVALID_PARAMS
from supervisor.runtime.errors import RpcError
from supervisor.runtime.textfile import whole_characters
from supervisor.runtime.types import Json

PERMISSION = "session/request_permission"
ELICITATION = "elicitation/create"
# What the agent is told of a request whose turn was cancelled.
CANCELLED: dict[str, Json] = {
    PERMISSION: {"outcome": {"outcome": "cancelled"}},
    ELICITATION: {"action": "cancel"},
}

_TITLE_CHARACTERS = 300
_MOST_OPTIONS = 10


async def answer_permission(
    tool_call: Json, offered: Any, session: Session, origin: Origin, permissions: Permissions
) -> Json:
    """`tool_call` is all that the agent has said of the call, in updates and in the request."""
    options = our_options(offered)
    if mcp_server_of(tool_call) == GATEWAY_SERVER and _kind(options.get(ALLOW)) == "allow_once":
        chosen = ALLOW  # The gateway judges its own tools.
    else:
        title = whole_characters(str(tool_call.get("title") or "Use a tool")[:_TITLE_CHARACTERS])
        detail = whole_characters(await asyncio.to_thread(describe, tool_call))
        labels = {ident: _label(ident, option) for ident, option in options.items()}
        labels = ALLOW_OR_DENY | labels
        answer = await permissions.decide(title, detail, origin, labels)
        chosen = answer.option or DENY
        session.was_denied |= answer.state != "allowed"
    if chosen not in options:
        return CANCELLED[PERMISSION]
    return {"outcome": {"outcome": "selected", "optionId": options[chosen]["optionId"]}}


async def answer_elicitation(
    params: Json, origin: Origin, questions: Questions, expires: float
) -> Json:
    schema = params.get("requestedSchema")
    if params.get("mode", "form") != "form" or not isinstance(schema, dict):
        raise RpcError(INVALID_PARAMS, "Only an elicitation with a form can be put to the user.")
    message = whole_characters(str(params.get("message") or "The agent has a question."))
    title = message.partition("\n")[0][:_TITLE_CHARACTERS]
    detail = whole_characters("\n".join([message, *forms.describe(schema)]))
    answer = await questions.ask(
        Question("input", title, detail, expires, forms.options(schema), origin, schema)
    )
    if answer.content is None:
        return {"action": "cancel" if answer.state == "closed" else "decline"}
    return {"action": "accept", "content": answer.content}


def our_options(offered: Any) -> dict[str, Json]:
    """The agent's options by our ids. `allow` and `deny` hold for this once, if they can."""
    named = [option for option in objects_in(offered) if isinstance(option.get("optionId"), str)]
    valid = named[:_MOST_OPTIONS]
    options = {}
    for once, persistent, prefix in ((ALLOW, "always", "allow_"), (DENY, "never", "reject_")):
        single = [option for option in valid if _kind(option) == f"{prefix}once"]
        others = [option for option in valid if _kind(option) == f"{prefix}always"]
        if single or others:
            options[once] = single[0] if single else others.pop(0)
        names = [persistent, *(f"{persistent}-{number}" for number in range(2, _MOST_OPTIONS))]
        options |= dict(zip(names, others, strict=False))
    return options


def _kind(option: Json | None) -> Any:
    return option and option.get("kind")


def _label(ident: str, option: Json) -> str:
    if _kind(option) in ("allow_once", "reject_once"):
        return ident.capitalize()
    return whole_characters(str(option.get("name") or ident)[:_TITLE_CHARACTERS])
