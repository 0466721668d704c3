"""The gateway's file, and the one thread that touches it, so that no fsync stalls a request."""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from supervisor.runtime.database import Database

T = TypeVar("T")

_MIGRATIONS = [
    """
    CREATE TABLE pinned_servers (name TEXT PRIMARY KEY);
    CREATE TABLE pins (id TEXT PRIMARY KEY, server TEXT, fingerprint TEXT, definition TEXT);
    CREATE TABLE approvals (
        id TEXT PRIMARY KEY, capability TEXT, call TEXT UNIQUE, state TEXT, expires REAL,
        trace TEXT, reason TEXT, arguments TEXT
    );
    CREATE TABLE events (
        number INTEGER PRIMARY KEY AUTOINCREMENT, lasting INTEGER, time REAL,
        trace TEXT, stage TEXT, capability TEXT, outcome TEXT, detail TEXT
    );
    CREATE INDEX events_by_trace ON events (trace, stage);
    CREATE INDEX events_by_age ON events (lasting, number);
    CREATE TABLE vectors (key BLOB PRIMARY KEY, vector BLOB)
    """
]


class Store:
    """Work runs in the order of the calls, and goes on if its caller leaves.

    Everything here raises `StorageError`.
    """

    def __init__(self, state_dir: Path) -> None:
        self._database = Database(state_dir / "gateway.sqlite3", _MIGRATIONS)
        self._database.read("SELECT 1")  # a file that we cannot use stops start-up
        self._thread = ThreadPoolExecutor(1)

    def read(self, query: str, *values: Any) -> Awaitable[list[Any]]:
        return self._run(lambda: self._database.read(query, *values))

    def write(self, work: Callable[[sqlite3.Connection], T], *, durable: bool) -> Awaitable[T]:
        """Do `work` in one transaction."""

        def transaction() -> T:
            with self._database.writing(durable=durable) as connection:
                return work(connection)

        return self._run(transaction)

    async def scrub(self) -> None:
        """Make deleted values unreadable in the write-ahead log too."""
        await self.read("PRAGMA wal_checkpoint(TRUNCATE)")

    async def keep_vectors(self, keys: Collection[bytes]) -> dict[bytes, bytes]:
        """Return the cached ones among `keys`, and forget some of the oldest others."""
        wanted = set(keys)

        def prune(connection: sqlite3.Connection) -> dict[bytes, bytes]:
            cached = dict(connection.execute("SELECT key, vector FROM vectors ORDER BY rowid DESC"))
            spare = 20_000 if keys else 0  # a server that is down now will need its own again
            surplus = [(key,) for key in cached if key not in wanted][spare:]
            connection.executemany("DELETE FROM vectors WHERE key = ?", surplus)
            return {key: cached[key] for key in wanted & cached.keys()}

        return await self.write(prune, durable=False)

    async def add_vectors(self, vectors: Mapping[bytes, bytes]) -> None:
        query = "INSERT OR REPLACE INTO vectors VALUES (?, ?)"
        await self.write(lambda db: db.executemany(query, vectors.items()).rowcount, durable=False)

    def close(self) -> None:
        self._thread.shutdown()
        self._database.close()

    def _run(self, work: Callable[[], T]) -> Awaitable[T]:
        future = asyncio.get_running_loop().run_in_executor(self._thread, work)
        future.add_done_callback(lambda done: done.exception())  # its caller may have left
        return asyncio.shield(future)
