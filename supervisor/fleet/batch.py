"""Doing one job for many agents, a few at a time, and keeping each one's result."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Protocol, TypeVar

from supervisor.fleet.errors import FleetError, PassedOver
from supervisor.fleet.identity import app_name
from supervisor.runtime.redaction import Redactor
from supervisor.runtime.types import Json

T = TypeVar("T")
Report = Callable[[str], None]  # It is told each step of one agent's job.
Job = Callable[[str, Report], Awaitable[Json]]  # It is given an agent's name.

AT_ONCE = 8

_LONGEST_ERROR = 1000  # An error may quote an agent, which may say anything.


class Progress(Protocol):
    def begin(self, total: int) -> None: ...

    def step(self, name: str, text: str) -> None: ...

    def finish(self, result: Json) -> None: ...


class Batch:
    """A job that fails gives a result with an `error`, and the other jobs go on."""

    def __init__(self, prefix: str, progress: Progress, secrets: Iterable[str]) -> None:
        self.results: dict[str, Json] = {}
        self.failed: list[str] = []  # An agent that was only passed over is not among these.
        self.progress = progress
        self._prefix = prefix
        self._redactor = Redactor(secrets)

    async def run(
        self, names: Iterable[str], job: Job, at_once: int = AT_ONCE, *, halt: bool = False
    ) -> None:
        """With `halt`, no job begins after one has failed. Those under way are finished."""

        async def unless_halted(name: str) -> None:
            if halt and self.failed:
                self._record_error(name, f"It was not tried, because {self.failed[0]} failed.")
            else:
                await self._run_one(name, job)

        await few_at_a_time(names, unless_halted, at_once)

    def _record_error(self, name: str, message: str) -> None:
        error = self._redactor.text(message)[:_LONGEST_ERROR]
        self.results[name] = {"name": name, "app": app_name(self._prefix, name), "error": error}

    async def _run_one(self, name: str, job: Job) -> None:
        try:
            self.results[name] = await job(name, partial(self.progress.step, name))
        except FleetError as error:
            self._record_error(name, str(error))
            if not isinstance(error, PassedOver):
                self.failed.append(name)
        self.progress.finish(self.results[name])


async def few_at_a_time(
    items: Iterable[T], handle: Callable[[T], Awaitable[None]], at_once: int = AT_ONCE
) -> None:
    """Handle each item. The first exception cancels the rest, and is raised without a group."""
    waiting = iter(items)

    async def work() -> None:
        for item in waiting:
            await handle(item)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(at_once):
                workers.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
