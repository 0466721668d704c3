"""Cancelling a coroutine at each of its awaits in turn, to see what it leaves behind.

    async for point in cancellation_points():
        async with nothing_leaks():
            await point.run(gateway.call(...))
        assert point.cancelled or ...

The loop ends after the first run that finishes before its point is reached.
"""

import asyncio
import contextlib
import gc
import itertools
import time
import types
from dataclasses import dataclass

import psutil

from tests.support.running import PATIENCE

_MAX_AWAITS = 500


@dataclass
class CancellationPoint:
    """The `number`-th time that a coroutine suspends, at any depth of its own task.

    If `late`, the cancellation comes when what it waits for has just happened, and before it can
    resume. That is the moment at which a result, such as an open connection, is most easily lost.
    """

    number: int
    late: bool
    reached: bool = False
    cancelled: bool = False  # It stays false if the coroutine swallows the cancellation.

    async def run(self, coroutine):
        """Run `coroutine` in a task of its own. Return its result, or None if it was cancelled."""

        async def counted():
            return await self._count_awaits(coroutine)

        task = asyncio.create_task(counted())
        _, pending = await asyncio.wait([task], timeout=PATIENCE)
        task.cancel()
        assert not pending, f"it hangs at {self}"
        self.cancelled = task.cancelled()
        return None if self.cancelled else task.result()

    @types.coroutine
    def _count_awaits(self, coroutine):
        task, resume, value = asyncio.current_task(), coroutine.send, None
        for number in itertools.count(1):
            try:
                awaited = resume(value)
            except StopIteration as finished:
                return finished.value
            if number == self.number:
                self.reached = True
                if self.late and awaited is not None:
                    # This callback is added before the task's own, so it runs first.
                    awaited.add_done_callback(lambda _: task.cancel())
                else:
                    task.cancel()
            try:
                resume, value = coroutine.send, (yield awaited)
            except BaseException as error:
                resume, value = coroutine.throw, error


async def cancellation_points():
    """Yield each point, early and then late. The caller must `run` a fresh coroutine with each."""
    for number in range(1, _MAX_AWAITS):
        for late in (False, True):
            yield (point := CancellationPoint(number, late))
            if not point.reached:
                assert number > 1, "it never suspended, so nothing was tested"
                return
    raise AssertionError(f"it suspends more than {_MAX_AWAITS} times")


async def settles(check):
    """Let the loop run until `check` returns something true."""
    deadline = time.monotonic() + PATIENCE
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {PATIENCE} s"
        await asyncio.sleep(0.002)


@contextlib.asynccontextmanager
async def nothing_leaks():
    """Fail unless the block's tasks end and its descriptors close, with no garbage collection."""
    process = psutil.Process()
    tasks, descriptors = asyncio.all_tasks(), process.num_fds()
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
        with contextlib.suppress(AssertionError):
            await settles(lambda: asyncio.all_tasks() <= tasks and process.num_fds() <= descriptors)
        assert not asyncio.all_tasks() - tasks, f"left running: {asyncio.all_tasks() - tasks}"
        assert process.num_fds() <= descriptors, "a descriptor was left open"
    finally:
        if collecting:
            gc.enable()
