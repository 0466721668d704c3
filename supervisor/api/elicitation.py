"""Putting an interaction's questions to the MCP client that awaits it, if that client can ask its
user and may answer. The questions stay in the inbox meanwhile, and the first answer wins."""

import asyncio
import contextlib
from collections.abc import Callable, Container, Coroutine
from typing import Any

from supervisor.api.mcp.scopes import Call
from supervisor.door.access.principal import Scope
from supervisor.journal.forms import DECLINE
from supervisor.journal.questions import DENY, Question, Questions
from supervisor.runtime.errors import RpcError, SupervisorError
from supervisor.runtime.tasks import first_of
from supervisor.runtime.types import Json

_METHOD = "elicitation/create"


async def await_with_questions(
    result: Callable[[], Coroutine[Any, Any, Json]],
    interaction: str,
    questions: Questions,
    call: Call,
) -> Json:
    """What `result` returns or, for a 2026-era client, a request for its input."""
    if Scope.ANSWER not in call.principal.scopes:
        return await result()
    asker = _Asker(interaction, questions, call)
    if not call.modern:
        return await first_of(result(), asker.ask_on_stream())
    able = call.capabilities.get("elicitation")
    if not isinstance(able, dict) or (able and "form" not in able):
        return await result()
    return await first_of(result(), asker.ask_by_result(await asker.take_answers()))


class _Asker:
    def __init__(self, interaction: str, questions: Questions, call: Call) -> None:
        self._interaction = interaction
        self._questions = questions
        self._call = call

    async def ask_on_stream(self) -> Json:
        """A stateless 2025-era client tells us no capabilities, so it is asked until it refuses.

        This never returns.
        """
        asked: set[str] = set()
        with contextlib.suppress(RpcError):
            while True:
                question = await self._next(asked)
                asked.add(question.id)
                asking = self._call.client.ask(_METHOD, _request(self._questions.shown(question)))
                await self._apply(question, await first_of(asking, self._answered(question)))
        never: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        return await never

    async def take_answers(self) -> set[str]:
        """Apply a 2026-era client's answers, and return the ids of what it has been asked."""
        responses = self._call.params.get("inputResponses") or {}
        asked = str(self._call.params.get("requestState") or "").split()
        for question in self._ours():
            if question.id in asked and isinstance(response := responses.get(question.id), dict):
                await self._apply(question, response)
        return {question.id for question in self._ours() if question.id in asked}

    async def ask_by_result(self, asked: set[str]) -> Json:
        question = await self._next(asked)
        return {
            "resultType": "input_required",
            "inputRequests": {
                question.id: {
                    "method": _METHOD,
                    "params": _request(self._questions.shown(question)),
                }
            },
            "requestState": " ".join([*asked, question.id]),
        }

    def _ours(self) -> list[Question]:
        pending = self._questions.pending()
        return [each for each in pending if str(each.origin.interaction) == self._interaction]

    async def _next(self, asked: Container[str]) -> Question:
        while not (new := [each for each in self._ours() if each.id not in asked]):
            await self._questions.changed.next()
        return new[0]

    async def _answered(self, question: Question) -> Json:
        """Wait until somebody else has answered it."""
        while question in self._questions.pending():
            await self._questions.changed.next()
        return {}

    async def _apply(self, question: Question, response: Json) -> None:
        """A dialog that was dismissed or wrongly filled in leaves its question open."""
        action, filled = response.get("action"), response.get("content")
        if action == "decline":
            option, content = DENY if question.schema is None else DECLINE, None
        elif action != "accept" or not isinstance(filled, dict):
            return
        elif question.schema is None:
            option, content = str(filled.get("option")), None
        else:
            option, content = None, filled
        with contextlib.suppress(SupervisorError):
            await self._questions.answer(question.id, option, content, self._call.principal.name)


def _request(question: Json) -> Json:
    if "schema" in question:
        schema = {"type": "object", "properties": {}, **question["schema"]}
        return {"message": question["detail"], "requestedSchema": schema}
    option = {
        "type": "string",
        "title": "Your answer",
        "enum": [each["id"] for each in question["options"]],
        "enumNames": [each["label"] for each in question["options"]],
    }
    schema = {"type": "object", "properties": {"option": option}, "required": ["option"]}
    return {"message": f"{question['title']}\n\n{question['detail']}", "requestedSchema": schema}
