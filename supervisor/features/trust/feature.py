"""A settings file that changes during a task must be accepted again before it is obeyed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from supervisor.agent.run import Run
from supervisor.feature import Base, Feature
from supervisor.project import trust
from supervisor.runtime.tasks import uninterrupted
from supervisor.settings.file import DEFAULT_FILE


class SettingsWatch(Feature):
    def __init__(self, base: Base) -> None:
        settings, usual = base.settings, DEFAULT_FILE.absolute()
        # Start-up has shown that an agent with a user of its own cannot write them.
        is_safe = settings.is_trial or settings.agent.user
        self._files = set() if is_safe else {usual, settings.file or usual}
        self._is_sandboxed = settings.is_sandboxed
        self._lifelong = contextlib.AsyncExitStack()
        self._running = set[Run | None]()
        self._turn = asyncio.Lock()
        for file in self._files:
            trust.forget_if_unchanged(file)  # A task that was killed has left its note.

    async def open(self) -> None:
        if self._is_sandboxed:  # A background job could otherwise write its way out.
            await self._lifelong.enter_async_context(self._watching(None))

    def around(self, run: Run) -> contextlib.AbstractAsyncContextManager[object]:
        return contextlib.nullcontext() if self._is_sandboxed else self._watching(run)

    async def finish(self) -> None:
        await self._lifelong.aclose()

    @contextlib.asynccontextmanager
    async def _watching(self, run: Run | None) -> AsyncIterator[None]:
        before: dict[Path, str] = {}
        try:
            async with self._turn:
                self._running.add(run)
                before |= await asyncio.to_thread(lambda: {f: trust.watch(f) for f in self._files})
            yield
        finally:
            await uninterrupted(self._end(run, before))

    async def _end(self, run: Run | None, before: dict[Path, str]) -> None:
        async with self._turn:
            self._running.discard(run)
            await asyncio.to_thread(self._unwatch, before)

    def _unwatch(self, before: dict[Path, str]) -> None:
        for file, digest in before.items():
            trust.suspect_if_changed(file, digest)
            if not self._running:
                trust.forget_if_unchanged(file)
