"""The links that this Machine has given out and not revoked.

A link works only while it is listed here. So losing the file ends links, and never revives one.
"""

import asyncio
import contextlib
import secrets
import sqlite3
from collections.abc import AsyncIterator
from pathlib import Path

from supervisor.door.access.links import Link
from supervisor.runtime.database import Database
from supervisor.runtime.errors import Problem, SupervisorError
from supervisor.runtime.types import Clock

_MIGRATIONS = ["CREATE TABLE links (id TEXT PRIMARY KEY, port INTEGER, expires INTEGER)"]


class LinkStore:
    def __init__(self, state_dir: Path, machine: str, wall_clock: Clock) -> None:
        self._database = Database(state_dir / "links.sqlite3", _MIGRATIONS)
        self._machine = machine
        self._wall_clock = wall_clock
        self._live = {ident for (ident,) in self._database.read_now("SELECT id FROM links")}
        self._visits: dict[asyncio.Timeout, str] = {}

    def __contains__(self, ident: object) -> bool:
        return ident in self._live

    async def issue(self, port: int, seconds: int) -> Link:
        now = self._wall_clock()
        link = Link(secrets.token_hex(8), port, int(now) + 1 + seconds, self._machine)

        def issue(database: sqlite3.Connection) -> list[tuple[str]]:
            expired = database.execute("SELECT id FROM links WHERE expires < ?", [now]).fetchall()
            database.executemany("DELETE FROM links WHERE id = ?", expired)
            database.execute("INSERT INTO links VALUES (?, ?, ?)", link[:3])
            return expired

        expired = await self._database.write(issue, durable=True)
        self._live.difference_update(ident for (ident,) in expired)
        self._live.add(link.id)
        return link

    async def revoke(self, ident: str) -> None:
        """End a link and its open streams at once, even if the disk then fails to keep that."""
        if not await self._database.read("SELECT 1 FROM links WHERE id = ?", ident):
            raise SupervisorError(
                "No live link has that id. It has ended already, or another Machine made it."
            )
        self._live.discard(ident)
        for deadline, visited in self._visits.items():
            if visited == ident and not deadline.expired():
                deadline.reschedule(0)
        query = "DELETE FROM links WHERE id = ?"
        await self._database.write(lambda db: db.execute(query, [ident]).rowcount, durable=True)

    @contextlib.asynccontextmanager
    async def visiting(self, link: Link) -> AsyncIterator[None]:
        """Cut the block short when `link` ends, so that no open WebSocket outlives it."""
        deadline = asyncio.timeout(link.expires - self._wall_clock() if link.id in self else 0)
        self._visits[deadline] = link.id
        try:
            async with deadline:
                yield
        except TimeoutError:
            raise Problem("link_invalid", "The link has expired or was revoked.") from None
        finally:
            del self._visits[deadline]

    def close(self) -> None:
        self._database.close()
