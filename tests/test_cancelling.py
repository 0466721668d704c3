"""The driver that other tests rely on does find what a cancellation can lose."""

import asyncio

import pytest

from tests.support import cancelling
from tests.support.cancelling import cancellation_points, nothing_leaks

pytestmark = pytest.mark.anyio


async def test_each_await_is_cancelled_before_and_after_its_result():
    async def two_steps(made):
        for step in (1, 2):
            future = asyncio.get_running_loop().create_future()
            asyncio.get_running_loop().call_soon(
                lambda f=future, step=step: f.done() or (made.append(step), f.set_result(None))
            )
            await future
        return "finished"

    outcomes = []
    async for point in cancellation_points():
        outcomes.append((await point.run(two_steps(made := [])), made))
    assert outcomes == [(None, []), (None, [1]), (None, [1]), (None, [1, 2]), ("finished", [1, 2])]


async def test_a_task_that_is_left_running_is_a_leak(monkeypatch):
    monkeypatch.setattr(cancelling, "PATIENCE", 0.01)
    with pytest.raises(AssertionError, match="left running"):
        async with nothing_leaks():
            task = asyncio.create_task(asyncio.Event().wait())
    task.cancel()
