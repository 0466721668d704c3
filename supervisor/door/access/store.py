"""The links that this Machine has given out and not revoked.

A link works only while it is listed here. So losing the file ends links, and never revives one.
"""

import asyncio
import contextlib
import json
import os
import secrets
import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from supervisor.door.access.links import Link
from supervisor.door.access.refusals import LinkEnded
from supervisor.runtime.database import Database
from supervisor.runtime.errors import StorageError, SupervisorError
from supervisor.runtime.tasks import in_thread, uninterrupted
from supervisor.runtime.types import Clock

_MIGRATIONS = [
    "CREATE TABLE links (id TEXT PRIMARY KEY, port INTEGER, expires INTEGER)",
    "ALTER TABLE links ADD COLUMN more_ports TEXT NOT NULL DEFAULT '[]'",
]
_MOST_LINKS = 10_000
_SWEEP_SECONDS = 0.25
_TOMBSTONE = ".revoked-link"


class LinkStore:
    """Answers from memory. A change reaches the disk and the memory even if its caller leaves."""

    def __init__(self, state_dir: Path, machine: str, wall_clock: Clock) -> None:
        self._database = Database(state_dir / "links.sqlite3", _MIGRATIONS)
        self._machine = machine
        self._wall_clock = wall_clock
        self._tombstones = _Tombstones(state_dir)
        revoked = self._tombstones.ids()
        rows = self._database.read_now(
            "SELECT id, port, expires, more_ports FROM links ORDER BY rowid"
        )
        self._live = {
            ident: Link(ident, port, expires, machine, tuple(json.loads(more_ports)))
            for ident, port, expires, more_ports in rows
            if ident not in revoked
        }
        self._visits: dict[asyncio.Timeout, Link] = {}
        self._sweep_timer: asyncio.TimerHandle | None = None

    def __contains__(self, ident: object) -> bool:
        return ident in self._live

    def live(self) -> list[Link]:
        now = self._wall_clock()
        return [link for link in self._live.values() if link.expires > now]

    async def issue(self, port: int, seconds: int, more_ports: Sequence[int] = ()) -> Link:
        if len(self.live()) >= _MOST_LINKS:
            raise SupervisorError(f"There are {_MOST_LINKS} live links already. Revoke some.")
        expires = int(self._wall_clock()) + 1 + seconds
        link = Link(secrets.token_hex(8), port, expires, self._machine, tuple(more_ports))
        await uninterrupted(self._add(link))
        return link

    async def revoke(self, ident: str) -> None:
        """End a link and its open streams at once. If that cannot be stored, the error says so."""
        if self._live.pop(ident, None):
            self._cut_off_ended_visits()
        elif not await self._database.read("SELECT 1 FROM links WHERE id = ?", ident):
            raise SupervisorError(
                "No live link has that id. It has ended already, or another Machine made it."
            )
        await uninterrupted(self._delete(ident))

    async def visit(self, link: Link, relay: Callable[[], Awaitable[None]]) -> None:
        """Run `relay`, and cut it short when `link` ends, so that no open stream outlives it."""
        if link.id not in self._live:
            raise LinkEnded
        if self._sweep_timer is None:
            self._sweep_later()
        cut_off = asyncio.timeout(None)
        try:
            async with cut_off:
                self._visits[cut_off] = link
                await relay()
        except TimeoutError:
            raise LinkEnded from None
        finally:
            del self._visits[cut_off]

    def close(self) -> None:
        if self._sweep_timer is not None:
            self._sweep_timer.cancel()
        self._database.close()

    def _sweep_later(self) -> None:
        """One timer serves all visits, and it reads the wall clock, which runs on during sleep."""
        self._sweep_timer = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)

    def _sweep(self) -> None:
        self._sweep_timer = None
        self._cut_off_ended_visits()
        if self._visits:
            self._sweep_later()

    def _cut_off_ended_visits(self) -> None:
        now = self._wall_clock()
        for cut_off, link in self._visits.items():
            if (link.expires <= now or link.id not in self._live) and not cut_off.expired():
                cut_off.reschedule(0)

    async def _add(self, link: Link) -> None:
        """Store `link`, and take the chance to delete the rows of links that have ended."""
        now = self._wall_clock()

        def add(database: sqlite3.Connection) -> list[str]:
            expired = database.execute("SELECT id FROM links WHERE expires < ?", [now])
            ended = [*(ident for (ident,) in expired), *self._tombstones.ids()]
            database.executemany("DELETE FROM links WHERE id = ?", [[ident] for ident in ended])
            row = link.id, link.port, link.expires, json.dumps(link.more_ports)
            database.execute("INSERT INTO links VALUES (?, ?, ?, ?)", row)
            return ended

        ended = await self._database.write(add, durable=True)
        for ident in ended:
            self._live.pop(ident, None)
        self._live[link.id] = link
        if ended:
            await in_thread(lambda: self._tombstones.remove(ended))

    async def _delete(self, ident: str) -> None:
        query = "DELETE FROM links WHERE id = ?"
        try:
            await self._database.write(lambda db: db.execute(query, [ident]).rowcount, durable=True)
        except StorageError as error:
            try:
                await in_thread(lambda: self._tombstones.add(ident))
            except OSError:
                raise StorageError(
                    f"The link has ended for now, but it will work again after a restart. {error} "
                    "Mend that and revoke it again, or change SUPERVISOR_TOKEN to end all links."
                ) from None


class _Tombstones:
    """Empty files that name revoked links whose rows could not be deleted. These calls block.

    An empty file takes no block of the disk, so it can usually be made when the disk is full.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def ids(self) -> list[str]:
        return [file.stem for file in self._folder.glob(f"*{_TOMBSTONE}")]

    def add(self, ident: str) -> None:
        (self._folder / f"{ident}{_TOMBSTONE}").touch(0o600)
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def remove(self, ids: list[str]) -> None:
        for ident in ids:
            with contextlib.suppress(OSError):
                (self._folder / f"{ident}{_TOMBSTONE}").unlink()
