"""Keeping a child alive: launch, greet, wait for its death, back off, launch again."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from enum import StrEnum
from typing import NoReturn

from supervisor.protocol.mcp.session import Session, open_session
from supervisor.protocol.mcp.stdio_channel import CallFailed, Notify, StdioChannel
from supervisor.runtime.errors import RpcError
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import SpawnFailed
from supervisor.runtime.types import Clock, Json

log = logging.getLogger(__name__)

CRASH_LOOP = 3  # this many short lives in a row
_STEADY_SECONDS = 10.0  # a longer life clears the count
_FIRST_DELAY_SECONDS = 0.1
_LONGEST_DELAY_SECONDS = 9.0  # with the clean-up, launches stay under ten seconds apart


class State(StrEnum):
    UNLOADED = "unloaded"
    LOADING = "loading"
    READY = "ready"
    RESTARTING = "restarting"
    FAILED = "failed"
    DRAINING = "draining"


def backoff(failures: int) -> float:
    """How long to wait after this many failures in a row."""
    return min(_FIRST_DELAY_SECONDS * 2.0 ** min(failures - 1, 16), _LONGEST_DELAY_SECONDS)


def first_sentence(error: str) -> str:
    """Of a `Runner.error`. What the child itself said comes after it."""
    return error.partition(". ")[0].removesuffix(".") + "."


class Runner:
    """`plan` is asked before each launch; `prepare` runs before each session is handed out."""

    def __init__(
        self,
        plan: Callable[[], Launch],
        prepare: Callable[[Session], Awaitable[None]] | None = None,
        on_notification: Notify = lambda method, params: None,
        *,
        start_timeout: float,
        result_limit: int,
        clock: Clock,
        probe: bool = True,
        offers: Json | None = None,
    ) -> None:
        self.state = State.UNLOADED
        self.session: Session | None = None
        self.pid: int | None = None
        self.restarts = 0
        self.error: str | None = None
        self.history: deque[str] = deque(maxlen=200)  # of its stderr, and of its lives
        self._plan = plan
        self._prepare = prepare
        self._on_notification = on_notification
        self._start_timeout = start_timeout
        self._result_limit = result_limit
        self._clock = clock
        self._failures = 0
        self._probe = probe
        self._may_probe = probe
        self._offers = offers
        self._settled = asyncio.Event()

    async def run(self) -> NoReturn:
        """Keep the child running until cancelled, and then end it."""
        while True:
            launch = self._plan()
            try:
                await self._live(launch)
            except (SpawnFailed, OSError) as error:
                self._failures = max(self._failures + 1, CRASH_LOOP)
                self._went_down(f"The {launch.name} did not start: {error}")
            await asyncio.sleep(backoff(self._failures))
            self.restarts += 1

    async def settled(self) -> None:
        """Wait until the child is ready, or until one more launch has left it `failed`."""
        if self.session is None:
            await self._settled.wait()

    async def _live(self, launch: Launch) -> None:
        channel = StdioChannel(launch, self._result_limit, self._on_notification, self.history)
        process = channel.process
        async with process.running(), asyncio.TaskGroup() as tasks:
            self.pid = process.pid
            born = self._clock()
            death = tasks.create_task(self._mourn(launch, channel))
            try:
                try:
                    session = await self._greet(launch, channel)
                except (CallFailed, RpcError, TimeoutError) as error:
                    born = self._clock()
                    cause = death.result() if death.done() else self._refusal(launch, error)
                else:
                    tasks.create_task(session.listen())  # ends with the channel
                    death.add_done_callback(lambda _: session.ended.set())
                    cause = await asyncio.shield(death)
            finally:
                death.cancel()
                channel.fail(f"The {launch.name} was stopped.")
                self.session = self.pid = None
            steady = self._clock() - born >= _STEADY_SECONDS
            self._failures = 1 if steady else self._failures + 1
            tail = process.stderr_tail()
            self._went_down(f"{cause} The end of its stderr:\n{tail}" if tail else cause)

    async def _greet(self, launch: Launch, channel: StdioChannel) -> Session:
        async with asyncio.timeout(self._start_timeout):
            probe = self._probe
            self._probe = self._may_probe and not probe  # if this greeting fails, try the other
            session = await open_session(channel, probe=probe, offers=self._offers)
            self._probe = probe
            if self._prepare:
                await self._prepare(session)
        if channel.failure:  # it died while it was being prepared
            raise CallFailed(channel.failure)
        self.session, self.error = session, None
        self._enter(State.READY)
        log.info("%s is ready, with pid %d", launch.name, self.pid)
        return session

    async def _mourn(self, launch: Launch, channel: StdioChannel) -> str:
        cause = f"The {launch.name} {await channel.process.ended()}."
        self.session = None
        channel.fail(f"{cause} It is being restarted.")
        return cause

    def _refusal(self, launch: Launch, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return (
                f"The {launch.name} did not answer in {self._start_timeout:g} s (`start_timeout`). "
                f"Is {launch.command[0]!r} an MCP server on stdio?"
            )
        said = launch.redact(str(error))[:500]
        return f"The {launch.name} refused the MCP handshake. It said: {said}"

    def _went_down(self, error: str) -> None:
        self.error = error
        self.history.append(f"[supervisor] {first_sentence(error)}")
        self._enter(State.FAILED if self._failures >= CRASH_LOOP else State.RESTARTING)
        log.warning("%s (next launch in %g s)", error, backoff(self._failures))

    def _enter(self, state: State) -> None:
        self.state = state
        if state is not State.RESTARTING:
            self._settled.set()
            self._settled = asyncio.Event()
