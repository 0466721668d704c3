"""The tools that open, list, change and close conversations."""

import contextlib

from pydantic import Field

from supervisor.agent.conversations import MAIN, Conversation
from supervisor.agent.interactions import Interactions
from supervisor.agent.lifecycle import Agent
from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Repeatable, Tool, legible, success
from supervisor.door.access.principal import Principal, Scope
from supervisor.journal.history import Ending
from supervisor.journal.service import Journal
from supervisor.runtime.checkouts import Checkouts
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.types import Json, timestamp
from supervisor.settings.model import PresetName


class _Choices(Arguments):
    title: str | None = Field(None, max_length=200)
    mode: str | None = Field(None, description="One of the modes in conversation_list.")
    model: str | None = Field(None, description="One of the models in conversation_list.")


class _New(_Choices, Repeatable):
    agent: PresetName | None = Field(None, description="By default, the supervisor's own preset.")
    checkout: bool | None = Field(
        None,
        description="Whether it gets a branch and a folder of its own. By default it does under a "
        "preset in a git repository.",
    )
    base: str | None = Field(
        None, max_length=200, description="The branch, tag or commit to start from, if not HEAD."
    )


class _Change(_Choices):
    conversation_id: str = MAIN


class _Close(Arguments):
    conversation_id: str
    force: bool = Field(False, description="Delete its folder even if that loses something.")


class _Listing(Arguments):
    closed: bool = Field(False, description="List the 200 that were closed last instead.")


class _Which(Arguments):
    conversation_id: str = MAIN


async def check_choices(
    agent: Agent, conversation: Conversation, mode: str | None, model: str | None, who: Principal
) -> None:
    if mode is None and model is None:
        return
    if (acp := agent.acp) is None:
        raise SupervisorError("Only an agent of kind acp has modes and models.")
    is_mains = conversation.agent == agent.launcher.main.name
    await agent.wait_until_ready(MAIN if is_mains else conversation.id)
    await acp.learn_choices(conversation)
    acp.choices.check(conversation, mode, model)
    if acp.choices.needs_approver(conversation, mode):
        who.require(Scope.ANSWER, "A mode in which the agent does not ask")


def conversation_tools(
    agent: Agent, interactions: Interactions, checkouts: Checkouts, journal: Journal
) -> list[Tool]:
    conversations, acp = agent.conversations, agent.acp

    async def check(conversation: Conversation, wanted: _Choices, call: Call) -> None:
        await check_choices(agent, conversation, wanted.mode, wanted.model, call.principal)

    async def describe(conversation: Conversation) -> Json:
        ident, lost = conversation.id, conversation.lost_session
        newest = await interactions.newest(1, conversation=ident)
        reported = await journal.actions.last_report(ident) if acp and newest else None
        return {
            "conversationId": ident,
            "title": conversation.title,
            "agent": conversation.agent,
            "awake": acp.is_awake(ident) if acp else agent.actors.is_working(ident),
            "folder": str(agent.launcher.folder_of(ident)),
            "branch": None,
            **checkouts.describe(ident),
            **({"actsUnasked": True} if agent.permissions.acts_unasked(ident) else {}),
            "createdAt": conversation.created and timestamp(conversation.created),
            **({"closedAt": timestamp(conversation.closed)} if conversation.closed else {}),
            "lastInteraction": newest[0] if newest else None,
            **(acp.choices.offer(conversation) if acp else {}),
            **({"reported": reported} if reported else {}),
            **({"lostSessionId": lost} if lost else {}),
        }

    async def conversation_new(arguments: _New, call: Call) -> Json:
        """Open a conversation, which runs beside the others and has a memory of its own. In a
        git repository it works on a branch and in a folder of its own."""
        new = conversations.draft(arguments.agent, title=arguments.title)
        agent.launcher.plan_of(new.agent)
        async with contextlib.AsyncExitStack() as unless_opened:
            unless_opened.push_async_callback(
                lambda: uninterrupted(agent.close_conversation(new.id))
            )
            notes = await checkouts.make(new.id, new.title, arguments.checkout, arguments.base)
            await check(new, arguments, call)  # It may be woken to tell its modes.
            if acp:
                await acp.choose(new, arguments.mode, arguments.model)
            await conversations.add(new._replace(mode=arguments.mode, model=arguments.model))
            unless_opened.pop_all()
        own = checkouts.of(new.id)
        place = {"branch": own.branch, "folder": str(own.folder)} if own else {}
        return success(
            legible({"conversationId": new.id, **place, **({"notes": notes} if notes else {})})
        )

    async def conversation_list(arguments: _Listing, call: Call) -> Json:
        """List the open conversations, with the modes and models that their agents offer."""
        found = await (conversations.last_closed if arguments.closed else conversations.all_open)()
        return success({"conversations": [await describe(each) for each in found]})

    async def conversation_set(arguments: _Change, call: Call) -> Json:
        """Change a conversation's title, mode or model."""
        conversation = await conversations.find_open(arguments.conversation_id)
        await check(conversation, arguments, call)
        changes = arguments.model_dump(exclude_none=True, exclude={"conversation_id"})
        if acp:
            await acp.choose(conversation, arguments.mode, arguments.model)
        await conversations.change(conversation, **changes)
        if acp:  # A session that was opened meanwhile has read the record as it was before.
            await acp.choose(conversation, arguments.mode, arguments.model)
        return success(await describe(await conversations.find(conversation.id)))

    async def command_list(arguments: _Which, call: Call) -> Json:
        """List the agent's slash commands. A prompt that begins with / and a name runs one."""
        conversation = await conversations.find(arguments.conversation_id)
        return success({"commands": acp.choices.commands(conversation) if acp else []})

    async def conversation_close(arguments: _Close, call: Call) -> Json:
        """Cancel a conversation's open interactions, and end it with its agent's background jobs.
        Its history stays. Its own folder is freed, and work that was not kept stays as a branch."""
        if arguments.force:
            call.principal.require(Scope.WORKSPACE, "force")
        conversation = await conversations.find(arguments.conversation_id)
        if conversation.id == MAIN:
            raise SupervisorError(f"The conversation {MAIN} cannot be closed. Open a new one.")
        released = await uninterrupted(close(conversation, arguments.force))
        return success(legible({"closed": True, **released}))

    async def close(conversation: Conversation, force: bool) -> Json:
        if not conversation.closed:
            await conversations.close(conversation)
        await interactions.stop_all(Ending("cancelled"), conversation.id)
        return await agent.close_conversation(conversation.id, force=force)

    return [
        Tool(conversation_new, _New, needs=Scope.RUN, once=journal.requests),
        Tool(conversation_list, _Listing, needs=Scope.READ),
        Tool(conversation_set, _Change, needs=Scope.RUN),
        Tool(conversation_close, _Close, needs=Scope.RUN),
        Tool(command_list, _Which, needs=Scope.READ),
    ]
