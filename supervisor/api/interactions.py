"""The tools that follow, cancel and find the interactions of a `command` or `acp` agent."""

from typing import Literal

from pydantic import Field, StrictInt, field_validator

from supervisor.agent.interactions import Interactions
from supervisor.agent.lifecycle import Agent
from supervisor.api.elicitation import await_with_questions
from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.api.secrets import Secrets
from supervisor.door.access.principal import Scope
from supervisor.journal.questions import Questions
from supervisor.protocol.interactions import SELF, START
from supervisor.runtime.redaction import StreamRedactor
from supervisor.runtime.types import Json


class ForAgent(Arguments):
    agent_id: str | None = Field(None, description=f"The agent to address; by default {SELF}.")

    @field_validator("agent_id")
    @classmethod
    def _is_self(cls, ident: str | None) -> str | None:
        if ident not in (None, SELF):
            raise ValueError(f"the only agent here is {SELF}")
        return ident


class _One(ForAgent):
    interaction_id: str = Field(description=f"The id that {START} returned.")


class _Page(ForAgent):
    limit: StrictInt | None = Field(None, ge=1, le=1000, description="How many. By default 50.")
    before: str | None = Field(None, pattern=r"^\d{0,18}$", description="Only older than this id.")
    state: Literal["pending", "completed", "cancelled", "rejected"] | None = None
    conversation_id: str | None = Field(None, description="Only those of this conversation.")
    query: str | None = Field(
        None, max_length=200, description="Only those with all these words in the prompt or result."
    )


def interaction_tools(
    agent: Agent, interactions: Interactions, questions: Questions, secrets: Secrets
) -> list[Tool]:
    async def interaction_await(arguments: _One, call: Call) -> Json:
        """Wait for an interaction's value. Output comes as progress. If it waits for an answer,
        question_list has the question."""
        hidden = StreamRedactor(secrets.hidden_from(call.principal))  # One may come in pieces.

        def report(length: int, text: str) -> None:
            call.report_progress(length, hidden.feed(text))

        async def result() -> Json:
            return success(await interactions.wait(arguments.interaction_id, report))

        return await await_with_questions(result, arguments.interaction_id, questions, call)

    async def interaction_cancel(arguments: _One, call: Call) -> Json:
        """Cancel an interaction."""
        return success(await interactions.cancel(arguments.interaction_id))

    async def interaction_status(arguments: _One, call: Call) -> Json:
        """Tell an interaction's state."""
        return success({"state": await interactions.state_of(arguments.interaction_id)})

    async def interaction_list(arguments: _Page, call: Call) -> Json:
        """List interactions, newest first. A pending one is queued, running or waiting."""
        if arguments.conversation_id is not None:
            await agent.conversations.find(arguments.conversation_id)
        rows = await interactions.newest(
            arguments.limit or 50,
            arguments.before or None,
            arguments.state,
            arguments.conversation_id,
            (arguments.query or "").strip() or None,
        )
        return success({"interactions": rows})

    async def interaction_views(arguments: ForAgent, call: Call) -> Json:
        """List the web views. The first is the default."""
        await agent.wait_until_ready()
        agent.views.drop()
        return success({"views": await agent.views.fresh()})

    return [
        Tool(interaction_await, _One, needs=Scope.READ),
        Tool(interaction_cancel, _One, needs=Scope.RUN),
        Tool(interaction_status, _One, needs=Scope.READ),
        Tool(interaction_list, _Page, needs=Scope.READ),
        Tool(interaction_views, ForAgent, needs=Scope.READ),
    ]
