"""The record of which two snapshots each interaction and each undo went between."""

import sqlite3
from pathlib import Path
from typing import NamedTuple

from supervisor.runtime.database import Database

_MIGRATIONS = [
    """
    CREATE TABLE changes (
        id TEXT PRIMARY KEY, folder TEXT NOT NULL, started REAL NOT NULL, ended REAL,
        before TEXT, after TEXT, note TEXT, undoes TEXT, who TEXT
    );
    CREATE TABLE origins (folder TEXT PRIMARY KEY, snapshot TEXT NOT NULL)
    """
]


class Change(NamedTuple):
    """An interaction or an undo. It has no `ended` while it is under way."""

    id: str
    started: float
    ended: float | None = None
    before: str | None = None
    after: str | None = None
    note: str | None = None  # Why a snapshot is missing, or was taken late.
    undoes: str | None = None
    who: str | None = None


_COLUMNS = ", ".join(Change._fields)


class ChangeStore:
    """Holds the newest `keep` changes. Only those that were made in `folder` are ever read."""

    def __init__(self, state_dir: Path, folder: str, keep: int) -> None:
        self._database = Database(state_dir / "workspace.sqlite3", _MIGRATIONS)
        self._folder = folder
        self._keep = keep

    async def save(self, change: Change) -> int:
        """Returns how many old changes were dropped for it."""

        def write(database: sqlite3.Connection) -> int:
            database.execute(
                f"REPLACE INTO changes (folder, {_COLUMNS}) VALUES (?{', ?' * len(change)})",
                (self._folder, *change),
            )
            if change.before:
                origin = self._folder, change.before
                database.execute("INSERT OR IGNORE INTO origins VALUES (?, ?)", origin)
            return database.execute(
                "DELETE FROM changes WHERE rowid IN (SELECT rowid FROM changes "
                "WHERE ended IS NOT NULL ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                [self._keep],
            ).rowcount

        return await self._database.write(write, durable=change.undoes is not None)

    async def forget(self, ident: str) -> None:
        await self._database.write(
            lambda database: database.execute("DELETE FROM changes WHERE id = ?", [ident]),
            durable=True,
        )

    async def find(self, ident: str) -> Change | None:
        return next(iter(await self._select("id = ?", ident)), None)

    async def unfinished(self) -> list[Change]:
        return await self._select("ended IS NULL")

    async def latest_undo_of(self, change: Change) -> Change | None:
        # An id is used again if the history was deleted, so an undo counts only if it came later.
        condition = "undoes = ? AND rowid > (SELECT rowid FROM changes WHERE id = ?)"
        return next(reversed(await self._select(condition, change.id, change.id)), None)

    async def overlapping(self, change: Change) -> list[Change]:
        return await self._select(
            "id != ? AND started < ? AND (ended IS NULL OR ended > ?)",
            *(change.id, change.ended or float("inf"), change.started),
        )

    async def origin(self) -> str | None:
        """The first snapshot, which is kept for good."""
        query = "SELECT snapshot FROM origins WHERE folder = ?"
        return next((row[0] for row in await self._database.read(query, self._folder)), None)

    async def is_full(self) -> bool:
        return bool(
            await self._database.read("SELECT 1 FROM changes LIMIT 1 OFFSET ?", self._keep - 1)
        )

    async def snapshots(self) -> list[str]:
        """All that must be kept."""
        rows = await self._database.read(
            "SELECT before FROM changes UNION SELECT after FROM changes "
            "UNION SELECT snapshot FROM origins"
        )
        return [snapshot for (snapshot,) in rows if snapshot]

    def close(self) -> None:
        self._database.close()

    async def _select(self, condition: str, *values: object) -> list[Change]:
        query = f"SELECT {_COLUMNS} FROM changes WHERE folder = ? AND {condition} ORDER BY rowid"
        return [Change(*row) for row in await self._database.read(query, self._folder, *values)]
