"""The receipt: one answer to what an interaction did, made from its actions and its questions."""

from collections.abc import Mapping

from pydantic import Field

from supervisor.agent.interactions import Interactions
from supervisor.agent.permissions import WHY_UNASKED
from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.door.access.principal import Scope
from supervisor.feature import ReceiptSource
from supervisor.journal.actions import Action
from supervisor.journal.events import Kind, Origin
from supervisor.journal.history import INPUT_CHARACTERS
from supervisor.journal.log import EventLog
from supervisor.journal.reading import read_page
from supervisor.journal.service import Journal
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json

_MAX_QUESTIONS = 1000
_OWN_PARTS = {
    *("interactionId", "input", "state", "notes"),
    *("toolCalls", "questions", "views", "reported"),
}
_CALLS = (Action.TOOL_CALL, Action.GATEWAY_CALL, Action.GATEWAY_WRITE)


class _One(Arguments):
    interaction_id: str = Field(description="The interaction's id.")


def receipt_tool(
    interactions: Interactions, journal: Journal, sources: Mapping[str, ReceiptSource]
) -> Tool:
    if taken := sources.keys() & _OWN_PARTS:
        raise ValueError(f"A feature's part of the receipt may not be named {min(taken)}.")

    async def interaction_receipt(arguments: _One, call: Call) -> Json:
        """Tell what an interaction did: the files that it changed, its tool calls, the hosts that
        it reached, its tokens, its questions and its views. A part that nothing recorded is null,
        and `notes` says why. `reported` is the agent's own word, for its whole session."""
        ident, notes = arguments.interaction_id, []
        state, number = await interactions.state_of(ident), int(ident)
        actions = await journal.actions.of_interaction(number)
        text = await journal.history.input_of(number, INPUT_CHARACTERS + 1)
        if len(text) > INPUT_CHARACTERS:
            notes.append(f"The input is cut after {INPUT_CHARACTERS:,} characters.")
        receipt: Json = {"interactionId": ident, "input": text[:INPUT_CHARACTERS], "state": state}
        for name, source in sources.items():
            try:
                receipt[name], remarks = await source(number, actions)
            except SupervisorError as error:
                receipt[name], remarks = None, [str(error)]
            notes += remarks
        notes += [WHY_UNASKED] if actions.was_recording("unasked") else []
        asked = await _questions_of(journal.log, number, notes)
        return success(
            {
                **receipt,
                "toolCalls": actions.of_kind(*_CALLS),
                "questions": [*asked, *actions.of_kind(Action.QUESTION)],
                "views": actions.of_kind(Action.VIEW),
                **({"reported": report} if (report := actions.report()) else {}),
                "notes": notes,
            }
        )

    return Tool(interaction_receipt, _One, needs=Scope.READ)


async def _questions_of(events: EventLog, number: int, notes: list[str]) -> list[Json]:
    found: dict[str, Json] = {}
    after, kinds, within = 0, (Kind.QUESTION, Kind.ANSWER), Origin(None, number)
    while (page := await read_page(events, after, within=within, kinds=kinds)).events:
        after = page.next
        for event in page.events:
            data = event.as_json()["data"]
            if event.kind == Kind.ANSWER and data["id"] in found:
                found[data["id"]] |= {k: data[k] for k in ("state", "option", "by") if k in data}
            elif event.kind == Kind.QUESTION:
                if len(found) == _MAX_QUESTIONS:
                    notes.append(f"Only the first {_MAX_QUESTIONS} questions are listed.")
                    return list(found.values())
                asked = {key: data[key] for key in ("id", "kind", "title")}
                found[data["id"]] = {**asked, "state": "open", "shared": False}
    return list(found.values())
