"""The receipt: one answer to what an interaction did, gathered from all who saw a part of it."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from pydantic import Field

from supervisor.agent.interactions import Interactions
from supervisor.api.mcp.message import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.door.access.principal import Scope
from supervisor.journal.actions import Action, Recorded
from supervisor.journal.events import Kind, Origin
from supervisor.journal.reading import read_page
from supervisor.journal.service import Journal
from supervisor.journal.shared_questions import SharedQuestions
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json

# Gives one part of an interaction's receipt, and notes on it. A string says why nobody can.
Witness = Callable[[int], Awaitable[tuple[Any, list[str]]]] | str

_MOST_QUESTIONS = 1000
_INPUT_CHARACTERS = 100_000
_SWITCHED = {"hosts": "network guard", "usage": "model relay"}
_CALLS = (Action.TOOL_CALL, Action.GATEWAY_CALL, Action.GATEWAY_WRITE)


class _One(Arguments):
    interaction_id: str = Field(description="The interaction's id.")


class Receipts:
    """`witnesses` has `files`, `hosts` and `usage`."""

    def __init__(
        self, interactions: Interactions, journal: Journal, witnesses: Mapping[str, Witness]
    ) -> None:
        self._interactions = interactions
        self._journal = journal
        self._witnesses = witnesses
        interactions.around(self._note_witnesses)
        shared = SharedQuestions(journal.actions, interactions.running)
        journal.questions.listeners.append(shared.hear)

    def tool(self) -> Tool:
        async def interaction_receipt(arguments: _One, call: Call) -> Json:
            """Tell what an interaction did: the files that it changed, its tool calls, the hosts
            that it reached, its tokens, its questions and its views. A part that nothing recorded
            is null, and `notes` says why."""
            return success(await self.receipt(arguments.interaction_id))

        return Tool(interaction_receipt, _One, needs=Scope.READ)

    async def receipt(self, ident: str) -> Json:
        state = await self._interactions.state_of(ident)
        number, notes = int(ident), []
        actions = await self._journal.actions.of_interaction(number)
        text = await self._journal.history.input_of(number, _INPUT_CHARACTERS + 1)
        if len(text) > _INPUT_CHARACTERS:
            notes.append(f"The input is cut after {_INPUT_CHARACTERS:,} characters.")
        parts = {name: await self._ask(name, number, actions, notes) for name in self._witnesses}
        return {
            **{"interactionId": ident, "input": text[:_INPUT_CHARACTERS], "state": state},
            "files": parts["files"],
            "toolCalls": actions.of_kind(*_CALLS),
            "hosts": parts["hosts"],
            "usage": parts["usage"],
            "questions": [
                *await self._own_questions(number, notes),
                *self._shared_questions(actions),
            ],
            "views": actions.of_kind(Action.VIEW),
            "notes": notes,
        }

    async def outside_writes(self, ident: str) -> list[Json]:
        """What an interaction did beyond the workspace's files, which no undo can take back."""
        actions = await self._journal.actions.of_interaction(int(ident))
        calls = actions.of_kind(Action.GATEWAY_WRITE)
        hosts = await self._ask("hosts", int(ident), actions, []) or []
        return [*calls, *(each for each in hosts if each["allowed"] is not False)]

    @contextlib.asynccontextmanager
    async def _note_witnesses(self, ident: str) -> AsyncIterator[None]:
        """Settings change between starts, and a part that was off must not look empty later."""
        for name in _SWITCHED:
            if not isinstance(self._witnesses[name], str):
                self._journal.actions.note([int(ident)], Action.WITNESS, name, {"part": name})
        yield

    async def _ask(self, name: str, number: int, actions: Recorded, notes: list[str]) -> Any:
        if isinstance(witness := self._witnesses[name], str):
            notes.append(witness)
            return None
        present = {each.get("part") for each in actions.of_kind(Action.WITNESS)}
        if name in _SWITCHED and name not in present:
            notes.append(f"This interaction did not run with the {_SWITCHED[name]} on.")
            return None
        try:
            part, remarks = await witness(number)
        except SupervisorError as error:
            part, remarks = None, [str(error)]
        notes += remarks
        return part

    def _shared_questions(self, actions: Recorded) -> list[Json]:
        found = actions.of_kind(Action.QUESTION)
        waiting = {question.id for question in self._journal.questions.pending()}
        for each in found:
            if each.get("state") == "open" and each["id"] not in waiting:
                each["state"] = "closed"  # The supervisor stopped while it was open.
        return found

    async def _own_questions(self, number: int, notes: list[str]) -> list[Json]:
        found: dict[str, Json] = {}
        after, kinds, within = 0, (Kind.QUESTION, Kind.ANSWER), Origin(None, number)
        while (
            page := await read_page(self._journal.log, after, within=within, kinds=kinds)
        ).events:
            after = page.next
            for event in page.events:
                data = event.as_json()["data"]
                if event.kind == Kind.ANSWER and data["id"] in found:
                    found[data["id"]] |= {
                        k: data[k] for k in ("state", "option", "by") if k in data
                    }
                elif event.kind == Kind.QUESTION:
                    if len(found) == _MOST_QUESTIONS:
                        notes.append(f"Only the first {_MOST_QUESTIONS} questions are listed.")
                        return list(found.values())
                    asked = {key: data[key] for key in ("id", "kind", "title")}
                    found[data["id"]] = {**asked, "state": "open", "shared": False}
        return list(found.values())
