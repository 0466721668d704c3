"""Which conversations are awake. Each has a process from a prompt until it has long been idle."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from supervisor.agent.acp.process import AgentProcess
from supervisor.agent.conversations import Conversation
from supervisor.runtime.errors import Failure, SupervisorError
from supervisor.runtime.tasks import Signal, first_of, uninterrupted, unobserved
from supervisor.settings.model import AgentSettings

log = logging.getLogger(__name__)

Start = Callable[[contextlib.AsyncExitStack, Conversation], Awaitable[AgentProcess]]

_BYTES_EACH = 350 * 1024 * 1024  # Claude Code takes about this much with one session.
_MIN_AWAKE, _MAX_AWAKE = 2, 32
_CURE = "Close one, ask its agent to stop what it runs, or raise the limit."
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_LOOK_AGAIN_SECONDS = 2.0  # A view and a background job end without a word.
_LONGEST_LOOK_SECONDS = 30.0


def default_max_awake() -> int:
    """As many as fit in half of the machine's memory."""
    memory = psutil.virtual_memory().total
    with contextlib.suppress(OSError, ValueError):
        memory = min(memory, int(_CONTAINER_LIMIT.read_text()))
    return min(max(memory // 2 // _BYTES_EACH, _MIN_AWAKE), _MAX_AWAKE)


@dataclass
class _Life:
    started: asyncio.Future[AgentProcess]
    task: asyncio.Task[None]  # It ends when nothing of the process is left.
    process: AgentProcess | None = None  # From when it is ready until it begins to end.
    is_ending: bool = False

    def end(self) -> None:
        if not self.is_ending:  # Cancelling it twice would interrupt its clean-up.
            self.process, self.is_ending = None, True
            self.task.cancel()


class Pool:
    """`on_failure` hears of each process that could not start, or that ended against our will."""

    def __init__(
        self, settings: AgentSettings, start: Start, on_failure: Callable[[str, Exception], None]
    ) -> None:
        self._max_awake = settings.max_awake or default_max_awake()
        self._sleep_after = settings.sleep_after
        self._start = start
        self._on_failure = on_failure
        self._lives: dict[str, _Life] = {}
        self._busy: Counter[str] = Counter()  # These have room, and do not sleep.
        self._line = asyncio.Lock()
        self._freed = Signal()

    def awake(self) -> dict[str, AgentProcess]:
        return {name: life.process for name, life in self._lives.items() if life.process}

    def has_room(self, conversation: str) -> bool:
        return len((self._lives.keys() | self._busy.keys()) - {conversation}) < self._max_awake

    @contextlib.asynccontextmanager
    async def room_for(
        self, conversation: str, on_wait: Callable[[str], None]
    ) -> AsyncIterator[None]:
        """Within the block it may be woken, and stays awake. `on_wait` hears why it must wait."""
        life = self._lives.get(conversation)
        if conversation not in self._busy and (life is None or life.is_ending):
            await self._make_room(conversation, on_wait)
        self._busy[conversation] += 1
        try:
            yield
        finally:
            self._busy -= Counter([conversation])
            if process := self.awake().get(conversation):
                process.touch()
            self._freed.fire()

    async def wake(self, conversation: Conversation) -> AgentProcess:
        """Its process, which is started if it has none. The start goes on if the caller leaves."""
        while life := self._lives.get(conversation.id):
            if not (life.is_ending or (life.process and life.process.connection.failure)):
                return await asyncio.shield(life.started)
            await asyncio.wait([life.task])
        started: asyncio.Future[AgentProcess] = unobserved(
            asyncio.get_running_loop().create_future()
        )
        task = asyncio.create_task(self._live(conversation))
        task.add_done_callback(lambda _: self._forget(conversation.id))
        self._lives[conversation.id] = _Life(started, task)
        return await asyncio.shield(started)

    async def settled(self, conversation: str) -> AgentProcess | None:
        """Its process if it is awake, once any start that is under way is over."""
        if life := self._lives.get(conversation):
            await asyncio.wait([life.started])
        return self.awake().get(conversation)

    async def end(self, conversation: str | None = None) -> None:
        """End one conversation's process, or all, with everything that they have started."""
        lives = [life for name, life in self._lives.items() if conversation in (None, name)]
        for life in lives:
            life.end()
        if lives:
            await uninterrupted(asyncio.wait([life.task for life in lives]))

    async def _live(self, conversation: Conversation) -> None:
        life = self._lives[conversation.id]
        async with contextlib.AsyncExitStack() as stack:
            try:
                life.process = process = await self._start(stack, conversation)
                life.started.set_result(process)
                failure: Exception = await first_of(process.ended(), self._sleep_when_idle(life))
            except Exception as error:
                life.started.set_exception(failure := error)
            life.process, life.is_ending = None, True
            self._on_failure(conversation.id, failure)

    def _forget(self, conversation: str) -> None:
        life = self._lives.pop(conversation)
        if not life.started.done():
            life.started.set_exception(SupervisorError("The agent was stopped while it started."))
        self._freed.fire()

    async def _sleep_when_idle(self, life: _Life) -> Failure:
        """This never returns: a life that falls asleep is cancelled."""
        while (seconds := self._sleep_after) and (process := life.process):
            if (left := process.active_at + seconds - time.monotonic()) <= 0:
                await self._put_to_sleep(life)
            await asyncio.sleep(left if left > 0 else min(seconds, _LONGEST_LOOK_SECONDS))
        return await asyncio.Future[Failure]()

    async def _put_to_sleep(self, life: _Life) -> str | None:
        """Return why it must stay awake, if it must."""
        if (process := life.process) is None or process.conversation in self._busy:
            return "has a task"
        active_at = process.active_at
        if reason := await process.reason_to_stay_awake():
            return reason
        if process.conversation in self._busy or process.active_at != active_at:
            return "has a task"
        log.info("the conversation %s sleeps until its next prompt", process.conversation)
        life.end()
        return None

    async def _make_room(self, conversation: str, on_wait: Callable[[str], None]) -> None:
        full = f"{self._max_awake} conversations are awake, which is the limit ([agent] max_awake)"
        if self._line.locked() and not self._is_one_ending():
            on_wait(f"It is queued behind others, as {full}.")
        async with self._line:
            while not self.has_room(conversation):
                with contextlib.closing(self._freed.next()) as freed:
                    if reasons := await self._put_one_to_sleep():
                        on_wait(f"It is queued, as {full}, and none can sleep: {reasons}. {_CURE}")
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(freed, _LOOK_AGAIN_SECONDS)

    def _is_one_ending(self) -> bool:
        return any(life.is_ending and name not in self._busy for name, life in self._lives.items())

    async def _put_one_to_sleep(self) -> str | None:
        """Begin with the longest idle. Return why none can, if none can."""
        if self._is_one_ending():
            return None
        reasons = dict.fromkeys(self._lives.keys() - self.awake().keys(), "is starting")
        reasons |= dict.fromkeys(self._busy, "has a task")
        for name, process in sorted(self.awake().items(), key=lambda each: each[1].active_at):
            if (life := self._lives.get(name)) is None or life.process is not process:
                return None
            if process.session.works_between_turns:
                reasons.setdefault(name, "is working between two tasks")
            elif reason := await self._put_to_sleep(life):
                reasons[name] = reason
            else:
                return None
        return "; ".join(f"{name} {reason}" for name, reason in sorted(reasons.items())) or None
