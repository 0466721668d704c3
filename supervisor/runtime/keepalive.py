"""The one keep-alive loop: start something, wait for its end, back off, and start it again."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from enum import Enum, StrEnum, auto
from typing import Generic, NoReturn, Protocol, TypeVar

from supervisor.runtime.errors import Failure
from supervisor.runtime.process import SpawnFailed
from supervisor.runtime.tasks import Signal
from supervisor.runtime.types import Clock

log = logging.getLogger(__name__)

_CRASH_LOOP = 3  # This many short lives in a row are a crash loop.
_STEADY_SECONDS = 10.0  # A longer life clears the count.
_FIRST_DELAY_SECONDS = 0.1
_LONGEST_DELAY_SECONDS = 9.0  # With the clean-up, starts stay under ten seconds apart.
_HISTORY_LINES = 200


class State(StrEnum):
    UNLOADED = "unloaded"
    LOADING = "loading"
    READY = "ready"
    RESTARTING = "restarting"
    FAILED = "failed"
    DRAINING = "draining"  # This is the whole supervisor's state, so no transition leads to it.


class Event(Enum):
    WANTED = auto()
    CAME_UP = auto()
    WENT_DOWN = auto()
    KEEPS_FAILING = auto()  # It cannot be started at all, or is in a crash loop.


_STARTING = {
    Event.CAME_UP: State.READY,
    Event.WENT_DOWN: State.RESTARTING,
    Event.KEEPS_FAILING: State.FAILED,
}
# An event that is not listed for a state leaves that state as it is.
TRANSITIONS: dict[State, dict[Event, State]] = {
    State.UNLOADED: {Event.WANTED: State.LOADING},
    State.LOADING: _STARTING,
    State.READY: {Event.WENT_DOWN: State.RESTARTING, Event.KEEPS_FAILING: State.FAILED},
    State.RESTARTING: _STARTING,
    State.FAILED: {Event.CAME_UP: State.READY},
}


class CannotStart(Failure):
    """A failure that trying again is unlikely to cure, so that the state is `failed` at once."""


class Life(Protocol):
    """One run of a program, or one connection to a server."""

    async def ended(self) -> Failure:
        """Wait until it is of no more use, and return why."""


L = TypeVar("L", bound=Life)


def backoff(failures: int) -> float:
    """How long to wait after this many failures in a row."""
    return min(_FIRST_DELAY_SECONDS * 2.0 ** min(failures - 1, 16), _LONGEST_DELAY_SECONDS)


class KeepAlive(Generic[L]):
    """`start` returns a life that is ready for use, or raises a `Failure`.

    It leaves its clean-up on the stack that it is given, which is unwound after each life.
    """

    def __init__(
        self, name: str, start: Callable[[AsyncExitStack], Awaitable[L]], clock: Clock
    ) -> None:
        self.state = State.UNLOADED
        self.current: L | None = None
        self.failure: Failure | None = None
        self.restarts = 0
        self.history: deque[str] = deque(maxlen=_HISTORY_LINES)  # Its output, and its ends.
        self._name = name
        self._start = start
        self._clock = clock
        self._failures = 0
        self._settled = Signal()
        self._hurried = asyncio.Event()

    def want(self) -> None:
        """Show it as loading from now on, though `run` may come a moment later."""
        self._apply(Event.WANTED)

    async def run(self) -> NoReturn:
        """Keep it running until this is cancelled, and then end it."""
        self.want()
        while True:
            self._hurried.clear()
            async with AsyncExitStack() as stack:
                self._went_down(await self._live(stack))
            with suppress(TimeoutError):
                async with asyncio.timeout(backoff(self._failures)):
                    await self._hurried.wait()
            self.restarts += 1

    def hurry(self) -> None:
        """If it is down, skip the pause before the next start."""
        if self.current is None:
            self._hurried.set()

    async def settled(self) -> None:
        """Wait until it is ready, or until one more start has left it `failed`."""
        if self.current is None:
            await self._settled.next()

    async def _live(self, stack: AsyncExitStack) -> Failure:
        try:
            self.current = life = await self._start(stack)
        except SpawnFailed as error:
            return CannotStart(f"The {self._name} did not start: {error}")
        except Failure as failure:
            return failure
        born, self.failure = self._clock(), None
        self._hurried.clear()
        self._apply(Event.CAME_UP)
        try:
            return await life.ended()
        finally:
            self.current = None
            if self._clock() - born >= _STEADY_SECONDS:
                self._failures = 0

    def _went_down(self, failure: Failure) -> None:
        least = _CRASH_LOOP if isinstance(failure, CannotStart) else 0
        self._failures = max(self._failures + 1, least)
        repeated = self.state is State.FAILED and str(failure) == str(self.failure)
        self.failure = failure
        self._apply(Event.KEEPS_FAILING if self._failures >= _CRASH_LOOP else Event.WENT_DOWN)
        if not repeated:
            self.history.append(f"[supervisor] {failure.public}")
            log.warning("%s (the %s will be tried again)", failure, self._name)

    def _apply(self, event: Event) -> None:
        self.state = TRANSITIONS[self.state].get(event, self.state)
        if event in (Event.CAME_UP, Event.KEEPS_FAILING):
            self._settled.fire()
