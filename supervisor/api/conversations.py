"""The tools that open, list, change and close conversations."""

from pydantic import Field

from supervisor.agent.conversations import MAIN, Conversation
from supervisor.agent.interactions import Interactions
from supervisor.agent.lifecycle import Agent
from supervisor.api.mcp.message import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.door.access.principal import Scope
from supervisor.journal.history import Ending
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.times import timestamp
from supervisor.runtime.types import Json


class _New(Arguments):
    title: str | None = Field(None, max_length=200)
    mode: str | None = Field(None, description="One of the modes in conversation_list.")
    model: str | None = Field(None, description="One of the models in conversation_list.")


class _One(Arguments):
    conversation_id: str


class _Change(_New):
    conversation_id: str = MAIN


def conversation_tools(agent: Agent, interactions: Interactions) -> list[Tool]:
    conversations = agent.conversations

    async def check(arguments: _New, call: Call) -> None:
        if arguments.mode is None and arguments.model is None:
            return
        if agent.acp is None:
            raise SupervisorError("Only an agent of kind acp has modes and models.")
        await agent.wait_until_ready()
        agent.acp.check(arguments.mode, arguments.model)
        if arguments.mode is not None and not agent.acp.asks_in(arguments.mode):
            # Choosing it answers all questions to come.
            call.principal.require(Scope.ANSWER, "A mode in which the agent does not ask")

    async def describe(conversation: Conversation) -> Json:
        newest = await interactions.newest(1, conversation=conversation.id)
        lost = conversation.lost_session
        return {
            "conversationId": conversation.id,
            "title": conversation.title,
            "createdAt": conversation.created and timestamp(conversation.created),
            "lastInteraction": newest[0] if newest else None,
            **(agent.acp.offer(conversation) if agent.acp else {}),
            **({"lostSessionId": lost} if lost else {}),
        }

    async def conversation_new(arguments: _New, call: Call) -> Json:
        """Open a conversation, which runs beside the others and has a memory of its own."""
        await check(arguments, call)
        new = await conversations.add(arguments.title, arguments.mode, arguments.model)
        return success({"conversationId": new.id})

    async def conversation_list(arguments: Arguments, call: Call) -> Json:
        """List the open conversations, with the modes and models that the agent offers."""
        listed = [await describe(each) for each in await conversations.all_open()]
        return success({"conversations": listed})

    async def conversation_set(arguments: _Change, call: Call) -> Json:
        """Change a conversation's title, mode or model."""
        ident = (await conversations.find_open(arguments.conversation_id)).id
        await check(arguments, call)
        changes = arguments.model_dump(exclude_none=True, exclude={"conversation_id"})
        if agent.acp:
            await agent.acp.choose(ident, arguments.mode, arguments.model)
        await conversations.change(ident, **changes)
        if agent.acp:  # A session that was opened meanwhile has read the record as it was before.
            await agent.acp.choose(ident, arguments.mode, arguments.model)
        return success(await describe(await conversations.find(ident)))

    async def conversation_close(arguments: _One, call: Call) -> Json:
        """Cancel a conversation's open interactions and end it. Its history stays."""
        conversation = await conversations.find(arguments.conversation_id)
        if conversation.id == MAIN:
            raise SupervisorError(f"The conversation {MAIN} cannot be closed. Open a new one.")
        await conversations.close(conversation.id)
        await interactions.stop_all(Ending("cancelled"), conversation.id)
        if agent.acp:
            await agent.acp.close(conversation.id)
        return success({"closed": True})

    return [
        Tool(conversation_new, _New, needs=Scope.RUN),
        Tool(conversation_list, needs=Scope.READ),
        Tool(conversation_set, _Change, needs=Scope.RUN),
        Tool(conversation_close, _One, needs=Scope.RUN),
    ]
