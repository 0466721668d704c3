"""The tools that keep and publish a conversation's work."""

import contextlib
from collections.abc import AsyncIterator

from pydantic import Field

from supervisor.agent.conversations import MAIN
from supervisor.api.mcp.agent_side import origin_of
from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Tool, legible, success
from supervisor.door.access.principal import Scope
from supervisor.feature import Api, Core
from supervisor.features.repo import keeping, publishing
from supervisor.features.repo.feature import Repo
from supervisor.features.repo.store import Record
from supervisor.journal.questions import Question
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.types import Json

_ABOUT_CHECKOUTS = (
    "If git shows you on a branch named agent/..., you work in a checkout of your own. Commit "
    "there as you like. The user reviews all that it holds, committed or not, and then keeps, "
    "publishes or drops it. `git fetch` brings their newer commits as origin/BRANCH, and `git "
    "fetch upstream` those of their remote. You have no git credential, so `git push` and `gh` "
    "cannot work. If the user wants a push or a pull request, call the tool repo_publish."
)


class _Keep(Arguments):
    conversation_id: str
    message: str | None = Field(
        None,
        max_length=10_000,
        description="For the commit of what is left. By default, its title.",
    )


class _Text(Arguments):
    title: str | None = Field(None, max_length=200, description="By default, the conversation's.")
    body: str | None = Field(
        None, max_length=30_000, description="The pull request's text, in Markdown."
    )


class _Publish(_Text):
    conversation_id: str


def declare(feature: Repo, core: Core) -> Api:
    if (repository := feature.repository) is None:
        return Api()
    agent = core.agent

    @contextlib.asynccontextmanager
    async def at_rest(conversation: str) -> AsyncIterator[Record]:
        """Within the block, no task of its begins."""
        await agent.conversations.find_open(conversation)
        repository.open_record(conversation)
        if agent.actors.is_working(conversation):
            raise SupervisorError("Its agent is still working. Wait for that, or cancel its task.")
        async with repository.turns[conversation]:
            yield repository.open_record(conversation)

    def check_folder() -> None:
        for origin in agent.actors.working(None):
            if core.checkouts.of(origin.conversation) is None:
                raise SupervisorError(
                    f"Nothing was kept: task {origin.interaction} is working in your folder. Wait "
                    "for it, or cancel it."
                )

    async def keep(arguments: _Keep, by: str) -> Json:
        async with at_rest(arguments.conversation_id) as record:
            check_folder()
            async with repository.turns[MAIN]:  # No task begins in the user's folder either.
                return await keeping.keep(repository, record, arguments.message, by)

    async def publish(arguments: _Publish, by: str) -> Json:
        async with at_rest(arguments.conversation_id) as record:
            wanted = await publishing.prepare(repository, record, arguments.title, arguments.body)
            return await publishing.carry_out(repository, record, wanted, by)

    async def conversation_keep(arguments: _Keep, call: Call) -> Json:
        """Commit what a conversation has left, and merge its branch into the one that the user is
        on. On a conflict, or if that would touch the user's uncommitted files, nothing changes."""
        return success(legible(await uninterrupted(keep(arguments, call.principal.name))))

    async def conversation_publish(arguments: _Publish, call: Call) -> Json:
        """Commit what a conversation has left, push its branch, and open a draft pull request. A
        second call updates the same one."""
        return success(legible(await uninterrupted(publish(arguments, call.principal.name))))

    async def repo_publish(arguments: _Text, call: Call) -> Json:
        """Push your branch, with what you have not yet committed, and open or update its draft pull
        request. The user is asked first, so use it only if they want that."""
        origin = origin_of(call, agent)
        if core.checkouts.of(conversation := str(origin.conversation)) is None:
            raise SupervisorError(
                "You work in the user's own folder, so only they can push from it."
            )
        async with repository.turns[conversation]:
            record = repository.open_record(conversation)
            wanted = await publishing.prepare(repository, record, arguments.title, arguments.body)
        title, detail = f"Publish {wanted.branch}", legible(wanted.describe(record))
        question = Question("publish", title, detail, agent.permissions.deadline(), origin=origin)
        if (answer := await core.journal.questions.ask(question)).state != "allowed":
            raise SupervisorError(
                "The user has not allowed that, and nothing was pushed. Do not try another way."
            )
        async with repository.turns[conversation]:
            record = repository.open_record(conversation)
            pushing = publishing.carry_out(repository, record, wanted, str(answer.by))
            return success(legible(await uninterrupted(pushing)))

    tools = [
        Tool(conversation_keep, _Keep, needs=Scope.WORKSPACE),
        Tool(conversation_publish, _Publish, needs=Scope.WORKSPACE),
    ]
    for_agent = [Tool(repo_publish, _Text, needs=Scope.AGENT)]
    return Api(tools=tools, agent_tools=for_agent, instructions=_ABOUT_CHECKOUTS)
