"""The journal's parts, put together."""

import asyncio
import contextlib
import time
from functools import partial
from typing import Any

from supervisor.journal.actions import Actions
from supervisor.journal.file import open_journal
from supervisor.journal.history import History
from supervisor.journal.log import EventLog
from supervisor.journal.pruning import Pruner
from supervisor.journal.questions import Questions
from supervisor.journal.record_pruning import AUDIT_TRAIL, QUESTIONS, RecordPruner
from supervisor.runtime.errors import StorageError
from supervisor.runtime.types import Clock
from supervisor.settings.model import Settings

_PRUNE_PAUSE_SECONDS = 1.0
_RETRY_SECONDS = 1.0
_MEGABYTE = 1_000_000


class Journal:
    def __init__(self, settings: Settings, wall_clock: Clock = time.time) -> None:
        self.limit = int(settings.agent.history_mb * _MEGABYTE)
        self.database = open_journal(settings.state_dir)
        self.log = EventLog(self.database, wall_clock)
        self.history = History(self.log)
        self.actions = Actions(self.log)
        self.questions = Questions(self.log)
        self.close = self.database.close
        self._conflict: str | None = None  # It is set while another supervisor has the folder.
        self._pruners: list[Pruner | RecordPruner] = [
            Pruner(self.limit),
            *(RecordPruner(group, self.limit // 10) for group in (QUESTIONS, AUDIT_TRAIL)),
        ]

    async def run(self) -> None:
        """Look after the file until this is cancelled."""
        self.questions.close_left_open("permission", "input", "host")
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_catching_up())
            tasks.create_task(self._watch_for_conflict())
            while True:
                with contextlib.closing(self.log.grew.next()) as news:
                    with contextlib.suppress(StorageError):
                        await self.prune()
                    await news
                await asyncio.sleep(_PRUNE_PAUSE_SECONDS)

    async def catch_up(self) -> None:
        """Store the answers and endings that a full disk has refused, as far as it now allows."""
        await self.questions.catch_up()
        await self.history.catch_up()

    async def flush(self) -> None:
        """Store all that is still on its way to the file."""
        await self.catch_up()
        await self.actions.flush()
        await self.log.flush()

    def warnings(self) -> list[str]:
        if self._conflict:
            return [f"Nothing can be stored. {self._conflict}"]
        return [f"The history is not being stored. {self.log.trouble}"] if self.log.trouble else []

    async def recall(self, name: str) -> Any:
        """A value that `remember` was given, or None."""
        rows = await self.database.read("SELECT value FROM notes WHERE name = ?", name)
        return rows[0][0] if rows else None

    async def remember(self, name: str, value: str | int) -> None:
        query = "INSERT OR REPLACE INTO notes VALUES (?, ?)"
        await self.database.write(
            lambda db: db.execute(query, (name, value)).rowcount, durable=True
        )

    async def prune(self) -> None:
        """Bring the log within its limits, as far as that can be done now."""
        for pruner in self._pruners:
            prune_some = partial(pruner.prune_some, now=self.log.wall_clock())
            while await self.database.inspect(pruner.is_due, False):
                if not await self.database.write(prune_some, durable=False):
                    break
                self.log.grew.fire()

    async def _watch_for_conflict(self) -> None:
        """The folder is made on first need, so two supervisors can start before either has it."""
        while True:
            self._conflict = await self.database.conflict()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _keep_catching_up(self) -> None:
        while True:
            await self.catch_up()
            await asyncio.sleep(_RETRY_SECONDS)
