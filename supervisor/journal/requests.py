"""Doing a request once, though its sender repeats it because the reply was lost."""

import asyncio
import contextlib
import json
import sqlite3
from collections.abc import Awaitable, Callable

from supervisor.journal.log import EventLog
from supervisor.runtime.errors import StorageError
from supervisor.runtime.tasks import unobserved
from supervisor.runtime.types import Json

_MAX_REMEMBERED = 10_000


class Requests:
    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._running: dict[str, asyncio.Future[Json]] = {}

    async def once(self, key: str | None, work: Callable[[], Awaitable[Json]]) -> Json:
        """The result of `work`, or of earlier work under this key. Work that raises counts as
        not done. With a key it goes on if its caller leaves."""
        if key is None:
            return await work()
        if key not in self._running:
            self._running[key] = unobserved(asyncio.create_task(self._do(key, work)))
        return await asyncio.shield(self._running[key])

    async def _do(self, key: str, work: Callable[[], Awaitable[Json]]) -> Json:
        def remember(database: sqlite3.Connection) -> None:
            row = database.execute("INSERT INTO requests VALUES (?, ?)", (key, json.dumps(result)))
            oldest = (row.lastrowid or 0) - _MAX_REMEMBERED
            database.execute("DELETE FROM requests WHERE rowid <= ?", [oldest])

        try:
            query = "SELECT result FROM requests WHERE key = ?"
            if known := await self._log.database.read(query, key):
                return dict(json.loads(known[0][0]))
            result = await work()
            with contextlib.suppress(StorageError):
                await self._log.commit(remember)
            return result
        finally:
            del self._running[key]
