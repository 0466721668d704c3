"""The count of connections that each interaction made or was refused, by host."""

import asyncio
import contextlib
import sqlite3
from collections import Counter
from typing import NamedTuple

from supervisor.runtime.database import Database
from supervisor.runtime.errors import StorageError
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.types import Json
from supervisor.settings.network import Host

OTHER_HOSTS = "*"

# Allowed and refused hosts each have this room, so a flood of refusals hides no allowed host.
_MOST_HOSTS = 200
_MOST_ROWS = 100_000
_MOST_UNSTORED = 10_000
_PAUSE_SECONDS = 0.05
_RETRY_SECONDS = 1.0
_KEY = "interaction = ? AND allowed = ? AND host = ? AND port = ? AND shared = ?"


class _Key(NamedTuple):
    interaction: int
    allowed: bool
    host: str
    port: int
    shared: bool

    def among_others(self) -> "_Key":
        return self._replace(host=OTHER_HOSTS, port=0)


class Ledger:
    def __init__(self, file: Database, most_rows: int = _MOST_ROWS) -> None:
        self._file = file
        self._most_rows = most_rows
        self._unstored: Counter[_Key] = Counter()
        self._grew = asyncio.Event()
        self._storing = asyncio.Lock()

    def count(self, interaction: int, target: Host, *, allowed: bool, shared: bool) -> None:
        key = _Key(interaction, allowed, target.name, target.port or 0, shared)
        is_full = len(self._unstored) >= _MOST_UNSTORED and key not in self._unstored
        self._unstored[key.among_others() if is_full else key] += 1
        self._grew.set()

    async def run(self) -> None:
        """Store the counts in batches. Those that the disk will not take wait in memory."""
        while True:
            await self._grew.wait()
            self._grew.clear()
            await asyncio.sleep(_PAUSE_SECONDS if await self.flush() else _RETRY_SECONDS)

    async def flush(self) -> bool:
        """Return whether the disk took the counts."""
        async with self._storing:
            return await self._store()

    async def of_interaction(self, number: int) -> list[Json]:
        """In the order of their first connections. Raises `StorageError`."""
        async with self._storing:
            await self._store()
            query = "SELECT * FROM connections WHERE interaction = ? ORDER BY rowid"
            rows = await self._file.read(query, number)
            was_pruned = await self._file.read("SELECT 1 FROM pruned WHERE through >= ?", number)
            counts = Counter({_Key(*key): count for *key, count in rows})
            counts.update({k: n for k, n in self._unstored.items() if k.interaction == number})
        hosts: list[Json] = [
            {
                **{"host": key.host, "port": key.port or None, "allowed": bool(key.allowed)},
                **{"connections": count, "shared": bool(key.shared)},
            }
            for key, count in counts.items()
        ]
        lost = {"host": OTHER_HOSTS, "port": None, "allowed": None, "connections": None}
        return [{**lost, "shared": False, "pruned": True}, *hosts] if was_pruned else hosts

    async def _store(self) -> bool:
        async def store(batch: Counter[_Key]) -> None:
            await self._file.write(lambda file: _add(file, batch, self._most_rows), durable=False)
            self._unstored -= batch

        with contextlib.suppress(StorageError):
            if self._unstored:
                await uninterrupted(store(self._unstored.copy()))
            return True
        self._grew.set()
        return False


def _add(file: sqlite3.Connection, batch: Counter[_Key], most_rows: int) -> None:
    has_grown = False
    for key, count in batch.items():
        if _raise_count(file, key, count):
            continue
        query = "SELECT count(*) FROM connections WHERE interaction = ? AND allowed = ?"
        if file.execute(query, key[:2]).fetchone()[0] >= _MOST_HOSTS:
            key = key.among_others()
        if not _raise_count(file, key, count):
            file.execute("INSERT INTO connections VALUES (?, ?, ?, ?, ?, ?)", (*key, count))
            has_grown = True
    query = "SELECT interaction FROM connections ORDER BY interaction DESC LIMIT 1 OFFSET ?"
    if has_grown and (newest_to_go := file.execute(query, [most_rows]).fetchone()):
        file.execute("DELETE FROM connections WHERE interaction <= ?", newest_to_go)
        file.execute("UPDATE pruned SET through = max(through, ?)", newest_to_go)


def _raise_count(file: sqlite3.Connection, key: _Key, count: int) -> bool:
    query = f"UPDATE connections SET count = count + ? WHERE {_KEY}"
    return bool(file.execute(query, (count, *key)).rowcount)
