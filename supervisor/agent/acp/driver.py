"""The agent of kind `acp`: a process and a session for each conversation that is awake."""

import asyncio
import contextlib
import logging
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterable, Mapping

from supervisor.agent.acp.choices import Choices
from supervisor.agent.acp.inbound import Inbound
from supervisor.agent.acp.opening import Opener, cure, explain, is_needed
from supervisor.agent.acp.pool import Pool
from supervisor.agent.acp.process import AgentProcess, HasView
from supervisor.agent.actors import Actor
from supervisor.agent.conversations import MAIN, Conversation, Conversations
from supervisor.agent.driver import Driver
from supervisor.agent.interactions import Interactions
from supervisor.agent.launcher import Launcher
from supervisor.agent.permissions import Permissions
from supervisor.agent.plans import Plan, can_sign_in, unmet_needs
from supervisor.agent.prompts import Prompt
from supervisor.agent.run import NOT_RUNNING, Rejected, Run, Worker
from supervisor.journal.events import Kind, Origin, notice
from supervisor.journal.history import CUT_OFF
from supervisor.journal.service import Journal
from supervisor.protocol.stdio import StdioConnection, connect
from supervisor.runtime.errors import Failure, RpcError, StorageError, SupervisorError
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import SpawnFailed, with_wrapped
from supervisor.runtime.process_tree import ProcessTree
from supervisor.settings.model import Settings

log = logging.getLogger(__name__)

_LAST_CANCEL_SECONDS = 5.0  # At our exit, an agent has only this long to end its turn.


class AcpAgent(Driver, Worker):
    """`main` is started at once, and again if it dies. Any other waits for its next prompt."""

    _main_failed: asyncio.Future[Exception]

    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        launcher: Launcher,
        conversations: Conversations,
        interactions: Interactions,
        permissions: Permissions,
        *,
        has_view: HasView,
        history: deque[str],
    ) -> None:
        self.choices = Choices(launcher, settings.agent, permissions)
        self._settings = settings.agent
        self._limits = settings.limits
        self._journal = journal
        self._launcher = launcher
        self._conversations = conversations
        self._interactions = interactions
        self._permissions = permissions
        self._has_view = has_view
        self._history = history
        self._pool = Pool(settings.agent, self._start_process, self._hear_of_failure)
        self._failed_loads: Counter[str] = Counter()
        self._needs: dict[str, list[str]] = {}  # By agent, as of its last check.
        self._has_started: set[str] = set()  # These agents need no check before a start.
        self._checking = {name: asyncio.Lock() for name in launcher.plans}
        self._asked_at = time.monotonic()

    @property
    def pid(self) -> int | None:
        main = self._pool.awake().get(MAIN)
        return main.connection.process.pid if main else None

    def is_awake(self, conversation: str) -> bool:
        return conversation in self._pool.awake()

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._pool.end)
            await stack.enter_async_context(self._interactions.served_by(self))
            loop = asyncio.get_running_loop()
            stack.callback(loop.call_later, _LAST_CANCEL_SECONDS, self._kill_all)
            yield

    async def start(self, stack: contextlib.AsyncExitStack, history: deque[str]) -> "AcpAgent":
        self._main_failed = asyncio.get_running_loop().create_future()
        if self._pool.has_room(MAIN):
            try:
                await self._pool.wake(await self._conversations.find(MAIN))
            except StorageError as error:
                raise Failure(f"The agent's conversation cannot be kept. {error}") from None
            log.info("agent is ready, with pid %s", self.pid)
        return self

    async def ended(self) -> Failure:
        error = await self._main_failed
        return error if isinstance(error, Failure) else Failure(f"The agent did not start: {error}")

    def room_for(self, run: Run) -> contextlib.AbstractAsyncContextManager[object]:
        return self._pool.room_for(str(run.origin.conversation), run.wait_because)

    async def work(self, run: Run) -> None:
        ident, process, agent = str(run.origin.conversation), None, ""
        try:
            record = await self._conversations.find(ident)
            agent = record.agent
            process = await self._pool.wake(record)
            session, record = process.session, await self._conversations.find(ident)
            async with self._explained(process, record):
                await self.choices.before_prompt(session, record)
                if record.session != session.id:  # Agents keep no session that had no prompt.
                    await self._tell_of_other_agents(run, record)
                    await self._conversations.change(record, session=session.id)
                async with self.choices.for_one_task(session, record, run.prompt.mode):
                    if not run.prompt.can_approve:  # The mode may have changed since it was sent.
                        self.choices.check_that_it_asks(record)
                    await session.prompt(run)
        except SpawnFailed as error:
            raise Rejected(f"The agent did not start: {error}") from None
        except SupervisorError as error:
            if process is None:
                raise Rejected(" ".join([str(error), *self._needs.get(agent, [])])) from None
            died = process.connection.failure
            raise Rejected(f"{error} {CUT_OFF}" if died else str(error)) from None

    async def steer(self, run: Run, prompt: Prompt) -> str | None:
        process = self._pool.awake().get(str(run.origin.conversation))
        return await process.session.steer(run, prompt) if process else NOT_RUNNING

    def interject(self, origin: Origin, text: str) -> bool:
        process = self._pool.awake().get(str(origin.conversation))
        return process is not None and process.session.interject(origin, text)

    async def learn_choices(self, conversation: Conversation) -> None:
        """An agent tells its modes and models only in a session, so it may have to be woken."""

        def refuse(why: str) -> None:
            raise SupervisorError(
                f"The modes and models of {conversation.agent} are not known until it has run, and "
                "it cannot be woken now ([agent] max_awake). Choose after its first task."
            )

        if not self.choices.knows(conversation.agent):
            async with self._pool.room_for(conversation.id, refuse):
                await self._pool.wake(conversation)

    async def choose(self, conversation: Conversation, mode: str | None, model: str | None) -> None:
        """Change the mode or the model of its session, whether that is awake or asleep."""
        self.choices.note_choice(conversation, mode)
        if process := await self._pool.settled(conversation.id):
            process.touch()
            async with self._explained(process, conversation):
                await self.choices.choose(process.session, mode, model)
        else:
            self.choices.choose_for_later(conversation.id, mode, model)

    async def close(self, conversation: str) -> None:
        if process := self._pool.awake().get(conversation):
            process.session.withdraw_requests("Its conversation was closed.")
        await self._pool.end(conversation)
        self.choices.forget(conversation)

    def needs(self) -> list[str]:
        return self._needs.get(self._launcher.main.name, [])

    def warnings(self) -> list[str]:
        return self.choices.warnings()

    def process_trees(self) -> Mapping[ProcessTree, Actor]:
        return {each.connection.process.tree: each.actor for each in self._pool.awake().values()}

    def private_pids(self) -> Iterable[int]:
        return [pid for each in self._pool.awake().values() for pid in each.own_pids]

    async def was_working(self) -> bool:
        since, self._asked_at = self._asked_at, time.monotonic()
        awake = self._pool.awake().values()
        is_active = any(each.active_at > since or each.session.requests for each in awake)
        return self._interactions.had_work() or is_active

    async def is_working(self) -> bool:
        return self._interactions.any_open

    async def _start_process(
        self, stack: contextlib.AsyncExitStack, record: Conversation
    ) -> AgentProcess:
        plan = self._launcher.plan_of(record.agent)
        launch, actor = await self._launcher.agent(stack, plan, Origin(record.id))
        await self._check(plan, launch)
        inbound = Inbound(record.id, self._journal, self._permissions, plan.preset)
        limit = self._limits.acp_message
        connection = await stack.enter_async_context(
            connect(launch, inbound.receive, line_limit=limit, history=self._history)
        )
        inbound.attach(connection)
        stack.callback(inbound.withdraw_requests)
        events, failed_loads = self._journal.log, self._failed_loads
        attachments = self._launcher.attachments.folder_of(record.id)
        opener = Opener(
            inbound, plan, self._limits, self._conversations, events, failed_loads, attachments
        )
        try:
            await opener.greet()
            own = await asyncio.to_thread(with_wrapped, connection.process.pid)
            session = await opener.open(record)
            await self.choices.apply(session, record)  # It takes no prompt in a wrong mode.
        except (SupervisorError, TimeoutError) as error:
            raise await self._why_no_session(connection, error, plan) from None
        self._has_started.add(plan.name)
        own_pids, can_load = [process.pid for process in own], bool(opener.ways_to_load)
        return AgentProcess(actor, inbound, session, own_pids, can_load, self._has_view)

    async def _check(self, plan: Plan, launch: Launch) -> None:
        """This runs programs, which a conversation that wakes should not have to wait for."""
        async with self._checking[plan.name]:
            if plan.name not in self._has_started:
                self._needs[plan.name] = await unmet_needs(plan.settings, launch)

    async def _why_no_session(
        self, connection: StdioConnection, error: Exception, plan: Plan
    ) -> Failure:
        self._has_started.discard(plan.name)
        if isinstance(error, Failure):
            return error
        if connection.failure:
            return await connection.exit()
        if isinstance(error, TimeoutError):
            return connection.explained(
                f"The agent did not answer in {self._settings.start_timeout:g} s "
                f"(`start_timeout`). Is {connection.process.launch.command[0]!r} an ACP agent?"
            )
        if isinstance(error, StorageError):
            return Failure(f"The agent's conversation cannot be kept. {error}")
        said = explain(error) if isinstance(error, RpcError) else str(error)
        return connection.explained("The agent opened no ACP session.", said)

    def _hear_of_failure(self, conversation: str, error: Exception) -> None:
        self.choices.forget(conversation)
        if conversation != MAIN:
            log.warning("the conversation %s has no process now: %s", conversation, error)
        elif not self._main_failed.done():
            self._main_failed.set_result(error)

    def _kill_all(self) -> None:
        for process in self._pool.awake().values():
            process.connection.kill("ignored a cancel")

    async def _tell_of_other_agents(self, run: Run, record: Conversation) -> None:
        if not record.lost_session and (
            others := await self._conversations.other_agents_of(record)
        ):
            text = (
                f"This conversation begins anew with {record.agent}. What was said to "
                f"{' and '.join(others)} is kept, for when that is the agent again."
            )
            run.record(Kind.NOTICE, notice("other_agent", text))

    @contextlib.asynccontextmanager
    async def _explained(self, process: AgentProcess, record: Conversation) -> AsyncIterator[None]:
        try:
            yield
        except TimeoutError:
            seconds = self._settings.start_timeout
            raise SupervisorError(f"The agent did not answer in {seconds:g} s.") from None
        except RpcError as error:
            preset, launch = (
                self._launcher.plan_of(record.agent).preset,
                process.connection.process.launch,
            )
            # With no key at all, opencode reports only an internal error.
            signed_out = is_needed(error) or (preset and not await can_sign_in(preset, launch))
            advice = f" {cure(None, preset)}" if signed_out else ""
            said = self._journal.log.redactor.text(explain(error))
            raise SupervisorError(f"The agent failed: {said}{advice}") from None
