"""The agent of kind `acp`: one process, with a session for each conversation."""

import asyncio
import contextlib
import logging
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Iterable

from supervisor.agent import npx
from supervisor.agent.acp import modes, sign_in
from supervisor.agent.acp.inbound import Inbound
from supervisor.agent.acp.opening import Opener, explain, initialize
from supervisor.agent.acp.session import Session
from supervisor.agent.acp.slash_commands import as_plain_text, is_meant_as_command
from supervisor.agent.conversations import MAIN, Conversation, Conversations
from supervisor.agent.interactions import Interactions
from supervisor.agent.launching import can_sign_in, known_agent
from supervisor.agent.permissions import Permissions
from supervisor.agent.run import Rejected, Run
from supervisor.journal.history import CUT_OFF
from supervisor.journal.service import Journal
from supervisor.protocol.stdio import CallFailed, StdioConnection, connect
from supervisor.runtime.errors import Failure, RpcError, StorageError, SupervisorError
from supervisor.runtime.family import Family
from supervisor.runtime.launch import Launch
from supervisor.runtime.suspension import with_wrapped
from supervisor.runtime.tasks import first_of
from supervisor.runtime.types import Json
from supervisor.settings.model import Settings

log = logging.getLogger(__name__)


class AcpAgent:
    _opener: Opener
    _stuck: asyncio.Event

    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        conversations: Conversations,
        interactions: Interactions,
        permissions: Permissions,
    ) -> None:
        self._settings = settings.agent
        self._line_limit = settings.limits.acp_message
        self._preset = known_agent(settings.agent)
        self._journal = journal
        self._conversations = conversations
        self._interactions = interactions
        self._inbound = Inbound(journal, permissions)
        self._connection: StdioConnection | None = None
        self._sessions: dict[str, Session] = {}  # Those that are ready, by conversation.
        self._opening: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._failed_loads: Counter[str] = Counter()
        self._own_pids: list[int] = []
        self._lacks_key = False

    @property
    def pid(self) -> int | None:
        return self._connection.process.pid if self._connection else None

    async def start(
        self, stack: contextlib.AsyncExitStack, launch: Launch, history: deque[str]
    ) -> "AcpAgent":
        if self._preset:
            await npx.download(self._preset, launch)
            self._lacks_key = not await can_sign_in(self._preset, launch)
        self._stuck, self._inbound.sessions = asyncio.Event(), {}
        self._connection = connection = await stack.enter_async_context(
            connect(launch, self._inbound.receive, line_limit=self._line_limit, history=history)
        )
        self._inbound.attach(connection)
        stack.callback(self._forget_launch)
        try:
            await self._greet(connection)
            await self._session_of(MAIN)
        except Failure:
            raise
        except (SupervisorError, TimeoutError) as error:
            if connection.failure:
                raise await connection.exit() from None
            raise self._explain_start(connection, error) from None
        await stack.enter_async_context(self._interactions.served_by(self))
        stack.callback(self._withdraw_requests)
        log.info("agent is ready, with pid %d", connection.process.pid)
        for warning in self.warnings():
            log.warning("%s", warning)
        return self

    async def ended(self) -> Failure:
        connection = self._connection
        assert connection is not None

        async def stuck() -> Failure:
            await self._stuck.wait()
            return connection.give_up("ignored a cancel")

        return await first_of(connection.ended(), stuck())

    async def work(self, run: Run) -> None:
        conversation = str(run.origin.conversation)
        try:
            async with self._explained():
                session = await self._session_of(conversation)
                record = await self._conversations.find(conversation)
                if self._settings.permissions == "deny":  # It may have changed its mode by itself.
                    await self._apply_choices(session, record)
                if record.session != session.id:  # Agents keep no session that had no prompt.
                    await self._conversations.change(conversation, session=session.id)
                if run.must_ask:  # The mode may have changed while it was queued.
                    self.check_that_it_asks(record)
                await session.prompt(run)
        except SupervisorError as error:
            died = self._connection is None or self._connection.failure
            raise Rejected(f"{error} {CUT_OFF}" if died else str(error)) from None

    def check(self, mode: str | None, model: str | None) -> None:
        """Raise a `SupervisorError` for a mode or a model that the agent does not offer."""
        if (main := self._sessions.get(MAIN)) is None:
            raise SupervisorError("The agent is restarting. Try again in a moment.")
        for choice, value in ((main.mode, mode), (main.model, model)):
            if value is not None:
                choice.check(value)
        if self._is_forbidden(mode):
            raise SupervisorError(
                f'In the mode {mode} the agent asks nothing, and [agent] permissions is "deny".'
            )

    def asks_in(self, mode: str) -> bool:
        return modes.asks(mode, self._preset)

    def check_that_it_asks(self, conversation: Conversation) -> None:
        """Refuse a conversation that has come to a mode that asks less than the settings would."""
        if self._settings.permissions == "allow" or self._always_asks():
            return
        session = self._sessions.get(conversation.id)
        mode = session.mode.current if session else conversation.mode
        is_chosen = self._settings.must_ask or conversation.mode is not None
        if is_chosen and not modes.asks(mode, self._preset):
            raise SupervisorError(
                "That conversation is in a mode in which the agent does not ask, so it needs the "
                "scope answer. Open another with conversation_new."
            )

    def asks_whoever_may_not_answer(self) -> bool:
        """Whether a caller without the scope `answer` can have nothing done unasked."""
        if self._settings.must_ask and self._settings.permissions == "ask":
            return True  # `check_that_it_asks` keeps such a caller from every other mode.
        # Unless the settings choose the mode, only an open session shows what the agent's own is.
        is_known = self._settings.must_ask or bool(self._sessions)
        return is_known and not self.warnings()

    def prompt_that_asks(self, prompt: str) -> str:
        """Return a prompt in a form that cannot get round the agent's asking, or refuse it."""
        if self._settings.permissions == "allow":
            return prompt
        if is_meant_as_command(prompt):
            raise SupervisorError(
                "The agent takes a first word like /init as a command, and asks nothing about it, "
                "so that needs the scope answer. If you meant no command, put a word before it."
            )
        return as_plain_text(prompt)

    async def choose(self, conversation: str, mode: str | None, model: str | None) -> None:
        """Change the mode or the model of a conversation's session, if it has one open."""
        async with self._opening[conversation], self._explained():
            if session := self._sessions.get(conversation):
                async with asyncio.timeout(self._settings.start_timeout):
                    for choice, value in ((session.mode, mode), (session.model, model)):
                        if value is not None:
                            await session.choose(choice, value)

    async def close(self, conversation: str) -> None:
        self._opening.pop(conversation, None)
        if session := self._sessions.pop(conversation, None):
            with contextlib.suppress(RpcError, CallFailed, TimeoutError):
                await asyncio.wait_for(self._opener.close(session), 5)

    def offer(self, conversation: Conversation) -> Json:
        """A conversation's mode and model, and those that it could have."""
        own = self._sessions.get(conversation.id)
        if (session := own or self._sessions.get(MAIN)) is None:
            return {"mode": conversation.mode, "model": conversation.model}
        return {
            "mode": own.mode.current if own else conversation.mode,
            "model": own.model.current if own else conversation.model,
            "modes": [m | {"asks": self.asks_in(m["id"])} for m in session.mode.listing()],
            "models": session.model.listing(),
        }

    def warnings(self) -> list[str]:
        if self._settings.permissions == "allow":
            return ['The agent acts without asking you, as [agent] permissions is "allow".']
        cure = "" if self._settings.must_ask else " To stop that, write out [agent] permissions."
        return [
            f"The agent may act without asking: the conversation {conversation} is in the mode "
            f"{session.mode.current!r:.100}.{cure}"
            for conversation, session in self._sessions.items()
            if not modes.asks(session.mode.current, self._preset)
        ] or self._unconfigured()

    def families(self) -> Iterable[Family]:
        return [self._connection.process.family] if self._connection else []

    def private_pids(self) -> Iterable[int]:
        return self._own_pids

    async def was_working(self) -> bool:
        active, self._inbound.active = self._inbound.active, False
        asking = any(session.requests for session in self._sessions.values())
        return self._interactions.had_work() or active or asking

    async def is_working(self) -> bool:
        return self._interactions.any_open

    def _unconfigured(self) -> list[str]:
        """opencode asks only if its environment says so, whatever its mode."""
        if self._preset and self._preset.name == "opencode" and not self._settings.must_ask:
            return [
                "The agent may act without asking. To stop that, write out [agent] permissions."
            ]
        return []

    async def _greet(self, connection: StdioConnection) -> None:
        settings = self._settings
        attended = settings.permissions == "ask" or settings.preset is not None
        async with asyncio.timeout(settings.start_timeout):
            greeting = await initialize(connection, takes_questions=attended)
        own = await asyncio.to_thread(with_wrapped, connection.process.pid)
        self._own_pids = [process.pid for process in own]
        self._opener = Opener(
            connection,
            greeting,
            preset=self._preset,
            settings=settings,
            conversations=self._conversations,
            events=self._journal.log,
            failed_loads=self._failed_loads,
            on_stuck=self._give_up,
        )
        self._inbound.sessions = self._opener.sessions

    def _is_forbidden(self, mode: str | None) -> bool:
        return self._always_asks() and not modes.asks(mode, self._preset)

    def _always_asks(self) -> bool:
        """Whether each session is put back in an asking mode before every prompt."""
        return self._settings.must_ask and self._settings.permissions == "deny"

    def _give_up(self) -> None:
        if self._connection:
            self._connection.give_up("ignored a cancel")
            self._connection.process.kill()
        self._stuck.set()

    async def _session_of(self, conversation: str) -> Session:
        async with self._opening[conversation]:
            if conversation not in self._sessions:
                record = await self._conversations.find(conversation)
                session = await self._opener.open(record)
                try:
                    async with asyncio.timeout(self._settings.start_timeout):
                        await self._apply_choices(session, record)
                except BaseException:  # It takes no prompt unless it is in the right mode.
                    del self._opener.sessions[session.id]
                    raise
                self._sessions[conversation] = session
            return self._sessions[conversation]

    async def _apply_choices(self, session: Session, record: Conversation) -> None:
        mode = record.mode if record.mode in session.mode.offered else None
        mode = None if self._is_forbidden(mode) else mode
        if mode is None and self._settings.must_ask:
            mode = modes.asking_mode(session.mode, self._preset)
        if mode is not None:
            await session.choose(session.mode, mode)
        if record.model is not None and record.model in session.model.offered:
            await session.choose(session.model, record.model)

    @contextlib.asynccontextmanager
    async def _explained(self) -> AsyncIterator[None]:
        try:
            yield
        except TimeoutError:
            seconds = self._settings.start_timeout
            raise SupervisorError(f"The agent did not answer in {seconds:g} s.") from None
        except RpcError as error:
            # With no key at all, opencode reports only an internal error.
            signed_out = sign_in.is_needed(error) or self._lacks_key
            cure = f" {sign_in.cure(None, self._preset)}" if signed_out else ""
            said = self._journal.log.redactor.text(explain(error))
            raise SupervisorError(f"The agent failed: {said}{cure}") from None

    def _explain_start(self, connection: StdioConnection, error: Exception) -> Failure:
        program = connection.process.launch.command[0]
        if isinstance(error, TimeoutError):
            return connection.explained(
                f"The agent did not answer in {self._settings.start_timeout:g} s "
                f"(`start_timeout`). Is {program!r} an ACP agent?"
            )
        if isinstance(error, StorageError):
            return Failure(f"The agent's conversation cannot be kept. {error}")
        said = explain(error) if isinstance(error, RpcError) else str(error)
        return connection.explained("The agent opened no ACP session.", said)

    def _withdraw_requests(self) -> None:
        for session in self._inbound.sessions.values():
            session.withdraw_requests("The agent stopped while it was open.")

    def _forget_launch(self) -> None:
        self._withdraw_requests()
        self._connection, self._sessions, self._own_pids = None, {}, []
