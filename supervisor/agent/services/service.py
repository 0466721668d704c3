"""One service, kept alive."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import NamedTuple

from supervisor.agent.services.store import Definition
from supervisor.runtime.child_log import ChildLog
from supervisor.runtime.errors import Failure
from supervisor.runtime.family import Family, describe_exit
from supervisor.runtime.keepalive import KeepAlive
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import Process, spawn
from supervisor.runtime.tasks import stop
from supervisor.runtime.types import Json

_LAST_WORDS_SECONDS = 0.2
_POLL_SECONDS = 0.02


class _Run(NamedTuple):
    process: Process
    output: ChildLog
    reading: list[asyncio.Task[None]]

    async def ended(self) -> Failure:
        status = await self.process.wait()
        await asyncio.wait(self.reading, timeout=_LAST_WORDS_SECONDS)
        said = self.output.tail()
        return Failure(
            f"The {self.process.launch.name} {describe_exit(status)}.",
            said and f"Its last lines:\n{said}",
        )


class Service:
    """`plan` gives the launch for each start. It is stopped until `start` is called."""

    def __init__(self, definition: Definition, plan: Callable[[], Launch]) -> None:
        self.definition = definition
        self._plan = plan
        self._keeper = self._new_keeper()
        self._task: asyncio.Task[None] | None = None

    @property
    def family(self) -> Family | None:
        return run.process.family if (run := self._keeper.current) else None

    @property
    def is_wanted(self) -> bool:
        return self._task is not None

    @property
    def lines(self) -> list[str]:
        return list(self._keeper.history)

    def start(self) -> None:
        if self._task:
            return
        self._keeper = self._new_keeper()
        self._keeper.want()
        self._task = asyncio.create_task(self._keeper.run())

    async def stop(self) -> None:
        task, self._task = self._task, None
        if task:
            await stop(task)

    async def early_failure(self, seconds: float) -> Failure | None:
        """Why it went down, if it does within `seconds` of coming up."""
        await self._keeper.settled()
        for _ in range(round(seconds / _POLL_SECONDS)):
            if self._keeper.failure:
                break
            await asyncio.sleep(_POLL_SECONDS)
        return self._keeper.failure

    def status(self) -> Json:
        name, command, cwd, owner = self.definition
        keeper, running = self._keeper, self.is_wanted
        return {
            "name": name,
            "command": list(command),
            "cwd": cwd or ".",
            "owner": owner,
            "state": keeper.state if running else "stopped",
            "pid": keeper.current.process.pid if keeper.current else None,
            "restarts": keeper.restarts,
            "error": keeper.failure.public if running and keeper.failure else None,
        }

    def _new_keeper(self) -> KeepAlive[_Run]:
        return KeepAlive(f"service {self.definition.name}", self._launch, time.monotonic)

    async def _launch(self, stack: AsyncExitStack) -> _Run:
        launch = self._plan()
        # Its stdin stays open, because some dev servers exit when that ends.
        process = await stack.enter_async_context(spawn(launch))
        output = ChildLog(launch, self._keeper.history)
        reading = [asyncio.create_task(output.follow(p)) for p in (process.stdout, process.stderr)]
        for task in reading:
            stack.push_async_callback(stop, task)
        return _Run(process, output, reading)
