"""The tools of the inbox."""

from typing import Any

from pydantic import Field

from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.door.access.principal import Scope
from supervisor.journal.questions import DENY
from supervisor.journal.service import Journal
from supervisor.runtime.types import Json


class _Answer(Arguments):
    id: str = Field(description="The question's id.")
    option: str | None = Field(None, description="The id of one of its options.")
    content: dict[str, Any] | None = Field(None, description="For an input, as its schema says.")
    reason: str | None = Field(
        None, max_length=20_000, description="With a denial: why, or what to do instead."
    )


def question_tools(journal: Journal) -> list[Tool]:
    questions = journal.questions

    async def question_list(arguments: Arguments, call: Call) -> Json:
        """List what waits for the user's answer, oldest first."""
        return success({"questions": await questions.listed()})

    async def question_answer(arguments: _Answer, call: Call) -> Json:
        """Give the user's answer to a question. The first answer wins, and the work goes on.
        Only `deny` can come later, to take back the approval of a call that is not yet made."""
        ident, by = arguments.id, call.principal.name
        reason = (arguments.reason or "").strip() or None
        is_late = ident not in (question.id for question in questions.pending())
        takes_back = is_late and arguments.option == DENY
        if takes_back and await journal.approvals.take_back(ident, by):
            untold = {"notes": ["The agent was not told the reason. Send it as a prompt."]}
            return success({"id": ident, "state": "denied", **(untold if reason else {})})
        answer = await questions.answer(ident, arguments.option, arguments.content, by, reason)
        return success({"id": ident, "state": answer.state})

    return [
        Tool(question_list, needs=Scope.READ),
        Tool(question_answer, _Answer, needs=Scope.ANSWER),
    ]
