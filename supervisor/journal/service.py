"""The journal's parts, put together."""

import asyncio
import contextlib
import time
from typing import Any

from supervisor.journal.actions import Actions
from supervisor.journal.approvals import Approvals
from supervisor.journal.file import open_journal
from supervisor.journal.history import History
from supervisor.journal.log import EventLog
from supervisor.journal.pruning import Pruning
from supervisor.journal.questions import Questions
from supervisor.journal.requests import Requests
from supervisor.runtime import reserve
from supervisor.runtime.errors import StorageError
from supervisor.runtime.types import Clock
from supervisor.settings.model import Settings

_RETRY_SECONDS = 1.0
_INDEX_SECONDS = 10.0
_MEGABYTE = 1_000_000


class Journal:
    def __init__(self, settings: Settings, wall_clock: Clock = time.time) -> None:
        self.limit = int(settings.agent.history_mb * _MEGABYTE)
        self.database = open_journal(settings.state_dir)
        self.log = EventLog(self.database, settings.state_dir, wall_clock)
        self.history = History(self.log)
        self.requests = Requests(self.log)
        self.actions = Actions(self.log)
        self.questions = Questions(self.log)
        self.approvals = Approvals(self.log, self.questions, settings.gateway)
        self.pruning = Pruning(self.log, self.limit)
        self.close = self.database.close

    async def run(self) -> None:
        """Look after the file until this is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.approvals.run())
            tasks.create_task(self.pruning.run())
            tasks.create_task(self._keep_index_fresh())
            while True:
                await self.mend()
                await asyncio.sleep(_RETRY_SECONDS)

    async def _keep_index_fresh(self) -> None:
        while True:
            await asyncio.sleep(_INDEX_SECONDS)
            if self.history.search.is_behind:
                await self.history.search.catch_up()

    async def mend(self) -> None:
        """Close what an exit or a failed write has left open, and refill the disk's reserve."""
        with contextlib.suppress(StorageError):
            await self.questions.close_abandoned()
            await self.history.close_abandoned()
            if reserve.is_spent(self.log.folder):
                await asyncio.to_thread(reserve.fill, self.log.folder)

    async def flush(self) -> None:
        """Store all that is still on its way to the file."""
        await self.actions.flush()
        await self.log.flush()
        await self.mend()

    def warnings(self) -> list[str]:
        if reserve.is_spent(self.log.folder):
            return [reserve.advice(self.log.folder)]
        error = self.log.last_error
        return [f"The history is not being stored. {error}"] if error else []

    async def recall(self, name: str) -> Any:
        """A value that `remember` was given, or None."""
        rows = await self.database.read("SELECT value FROM notes WHERE name = ?", name)
        return rows[0][0] if rows else None

    async def remember(self, name: str, value: str | int) -> None:
        query = "INSERT OR REPLACE INTO notes VALUES (?, ?)"
        await self.database.write(
            lambda db: db.execute(query, (name, value)).rowcount, durable=True
        )
