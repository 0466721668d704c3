"""The record of which two snapshots each change went between, kept within its limits."""

import asyncio
import contextlib
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from supervisor.features.workspace.layout import Layout
from supervisor.features.workspace.messages import GIT_FAILED, WorkspaceError
from supervisor.features.workspace.workers import Worker, WorkerGone, Workers
from supervisor.runtime.database import Database, amend
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json
from supervisor.settings.workspace import WorkspaceSettings

_MIGRATIONS = [
    """
    CREATE TABLE changes (
        id TEXT PRIMARY KEY, folder TEXT NOT NULL, started REAL NOT NULL, ended REAL,
        before TEXT, after TEXT, note TEXT, undoes TEXT, who TEXT
    );
    CREATE TABLE origins (folder TEXT PRIMARY KEY, snapshot TEXT NOT NULL)
    """,
    # Until now, a change held all that had happened in the folder meanwhile.
    """
    ALTER TABLE changes ADD COLUMN conversation TEXT;
    ALTER TABLE changes ADD COLUMN progress TEXT;
    ALTER TABLE changes ADD COLUMN news TEXT;
    UPDATE changes SET note = ltrim(coalesce(note, '') || ' It shared the folder with other work, '
        || 'so the changes may include some that are not its own.')
    WHERE undoes ISNULL AND EXISTS (
        SELECT 1 FROM changes AS other WHERE other.id != changes.id
        AND other.folder = changes.folder AND other.started < coalesce(changes.ended, 1e99)
        AND coalesce(other.ended, 1e99) > changes.started
    );
    UPDATE changes SET after = before, progress = json_object(
        'snapshot', before, 'since', 0, 'start', before, 'began', CAST(started * 1e9 AS INTEGER),
        'windows', json_array(json_object('task', id, 'began', 0))
    ) WHERE undoes ISNULL AND ended ISNULL AND before NOT NULL
    """,
]
_PRUNE_AFTER = 10  # Space is freed once this many snapshots may have become needless.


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
    conversation: str | None = None
    progress: str | None = None  # How far an interaction had got, for after a crash.
    news: str | None = None  # What the conversation's agent has yet to be told of an undo.


_COLUMNS = ", ".join(Change._fields)
_FINISHED = "SELECT rowid FROM changes WHERE ended NOT NULL ORDER BY rowid DESC LIMIT -1 OFFSET ?"


class ChangeStore:
    """Holds the newest `keep` changes. Only those that were made in `folder` are ever read."""

    def __init__(self, state_dir: Path, folder: str, keep: int) -> None:
        self._database = _open(state_dir)
        self._folder = folder
        self._keep = keep

    async def save(self, change: Change) -> int:
        """Returns how many old changes were dropped for it."""

        def write(database: sqlite3.Connection) -> int:
            database.execute(
                f"REPLACE INTO changes (folder, {_COLUMNS}) VALUES (?{', ?' * len(change)})",
                (self._folder, *change),
            )
            if change.before and change.before == change.after and change.progress:
                origin = self._folder, change.before
                database.execute("INSERT OR IGNORE INTO origins VALUES (?, ?)", origin)
            return _keep_newest(database, self._keep)

        return await self._database.write(write, durable=change.undoes is not None)

    async def drop_oldest(self) -> int:
        """Drop a quarter of those that have ended, but never the newest. Returns how many."""

        def write(database: sqlite3.Connection) -> int:
            count = len(database.execute(_FINISHED, [0]).fetchall())
            return _keep_newest(database, max(count * 3 // 4, 1))

        return await self._database.write(write, durable=False)

    async def news_for(self, conversation: str) -> list[Change]:
        condition = "news NOT NULL AND ended NOT NULL AND coalesce(conversation, ?) = ?"
        return await self._select(condition, conversation, conversation)

    async def mark_as_told(self, undos: list[Change]) -> None:
        statement, rows = "UPDATE changes SET news = NULL WHERE id = ?", [[u.id] for u in undos]
        await self._database.write(lambda db: db.executemany(statement, rows), durable=False)

    async def forget(self, ident: str) -> None:
        await self._database.write(
            lambda database: database.execute("DELETE FROM changes WHERE id = ?", [ident]),
            durable=True,
        )

    async def find(self, ident: str) -> Change | None:
        return next(iter(await self._select("id = ?", ident)), None)

    async def interactions(self) -> list[Change]:
        return await self._select("undoes ISNULL")

    async def unfinished(self) -> list[Change]:
        return await self._select("ended IS NULL")

    async def latest_undo_of(self, change: Change) -> Change | None:
        # An id is used again if the history was deleted, so an undo counts only if it came later.
        condition = "undoes = ? AND rowid > (SELECT rowid FROM changes WHERE id = ?)"
        return next(reversed(await self._select(condition, change.id, change.id)), None)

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
            "UNION SELECT json_extract(progress, '$.snapshot') FROM changes "
            "UNION SELECT snapshot FROM origins"
        )
        return [snapshot for (snapshot,) in rows if snapshot]

    def close(self) -> None:
        self._database.close()

    async def _select(self, condition: str, *values: object) -> list[Change]:
        query = f"SELECT {_COLUMNS} FROM changes WHERE folder = ? AND {condition} ORDER BY rowid"
        return [Change(*row) for row in await self._database.read(query, self._folder, *values)]


def _keep_newest(database: sqlite3.Connection, count: int) -> int:
    return database.execute(f"DELETE FROM changes WHERE rowid IN ({_FINISHED})", [count]).rowcount


def abandon_undos(state_dir: Path) -> None:
    """For state that may be a stranger's, in which an unfinished undo could write any file."""
    statement = (
        "UPDATE changes SET ended = started, note = ? WHERE undoes NOT NULL AND ended ISNULL"
    )
    amend(_open(state_dir), statement, "It was cut off, and was not finished.")


def _open(state_dir: Path) -> Database:
    return Database(state_dir / "workspace.sqlite3", _MIGRATIONS)


class Archive:
    """Hold `turn` to use it. `in_use` gives snapshots that no stored change may name yet."""

    def __init__(
        self,
        layout: Layout,
        settings: WorkspaceSettings,
        state_dir: Path,
        in_use: Callable[[], Iterable[str]],
    ) -> None:
        self.turn = asyncio.Lock()
        self.changes = ChangeStore(state_dir, layout.name, settings.keep)
        self.prune_due = asyncio.Event()
        self._timeout = settings.snapshot_timeout
        self._workers = Workers(layout, settings, most=1)
        self._in_use = in_use
        self._needless = 0

    async def close(self) -> None:
        await self._workers.close()
        self.changes.close()

    async def snapshot(self, *, is_start: bool = False) -> Json:
        """The new `snapshot`, when it `began`, and the `large` folders that it leaves out."""
        try:
            taken = await self.call("record", is_start=is_start)
        except WorkspaceError as error:
            if error.code == GIT_FAILED:  # What it wrote before it failed may have filled the disk.
                with contextlib.suppress(SupervisorError):
                    await self.prune()
            raise
        if taken["full"]:
            self.prune_due.set()
        return taken

    async def save(self, change: Change) -> None:
        self.count_needless(await self.changes.save(change))

    def count_needless(self, count: int) -> None:
        self._needless += count
        if self._needless >= _PRUNE_AFTER:
            self.prune_due.set()

    async def prune(self) -> None:
        """Free what nothing needs, and drop the oldest changes while the rest is over the limit."""
        self.prune_due.clear()
        self._needless = 0
        while True:
            keep = [*await self.changes.snapshots(), *self._in_use()]
            is_full = (await self.call("prune", keep=keep))["full"]
            if not (is_full and await self.changes.drop_oldest()):
                return

    async def call(self, operation: str, **arguments: Any) -> Json:
        async with self.worker() as worker:
            return await worker.call(operation, **arguments)

    @contextlib.asynccontextmanager
    async def worker(self) -> AsyncIterator[Worker]:
        try:
            async with asyncio.timeout(self._timeout), self._workers.borrow() as worker:
                yield worker
        except TimeoutError:
            why = f"It took over {self._timeout:g} s ([workspace] snapshot_timeout)."
            raise WorkerGone(why) from None
