"""Ways to wait that asyncio lacks: in a thread, past a cancellation, in turns and at a rate."""

import asyncio
import concurrent.futures
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from supervisor.runtime.types import Clock

T = TypeVar("T")
_TURN_SECONDS = 0.002


def in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Run `work` in a new thread. It may block for long, since it takes no place in a pool."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)


async def uninterrupted(work: Awaitable[T]) -> T:
    """Wait for `work` to finish, and only then pass on a cancellation that came meanwhile."""
    task = unobserved(asyncio.ensure_future(work))
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation is not None:
        raise cancellation
    return task.result()


async def first_of(*waits: Coroutine[Any, Any, T]) -> T:
    """The outcome of whichever finishes first. The others are cancelled."""
    tasks = [unobserved(asyncio.create_task(wait)) for wait in waits]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()


def unobserved(future: asyncio.Future[T]) -> asyncio.Future[T]:
    """Keep asyncio from logging a failure of `future` that nobody is left to hear of."""
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return future


async def stop(task: asyncio.Future[Any]) -> None:
    """Cancel `task` and wait for its clean-up. If it had failed, that failure is raised."""
    task.cancel()
    await uninterrupted(asyncio.wait([task]))
    if not task.cancelled():
        task.result()


class TimeSlice:
    """Lets other tasks run during a long loop whose steps never have to wait."""

    def __init__(self) -> None:
        self._ends = time.monotonic() + _TURN_SECONDS

    async def maybe_yield(self) -> None:
        if time.monotonic() >= self._ends:
            await asyncio.sleep(0)
            self._ends = time.monotonic() + _TURN_SECONDS


class Signal:
    """Wakes all who wait now. Unlike an `asyncio.Event`, it does not stay set."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    def next(self) -> Coroutine[Any, Any, object]:
        """Waits for the first `fire` after this call, even if it is awaited only later."""
        return self._event.wait()


class TokenBucket:
    """Allows `burst` at once, and `per_second` in the long run."""

    def __init__(self, per_second: float, burst: float, clock: Clock = time.monotonic) -> None:
        self._per_second = per_second
        self._burst = self._tokens = burst
        self._clock = clock
        self._filled_at = clock()

    def take(self, cost: float = 1) -> bool:
        now = self._clock()
        self._tokens = min(self._tokens + (now - self._filled_at) * self._per_second, self._burst)
        self._filled_at = now
        if self._tokens < cost:
            return False
        self._tokens -= cost
        return True
