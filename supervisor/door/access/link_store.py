"""The links that this Machine has given out and not revoked.

A link works only while it is listed here. So losing the file ends links, and never revives one.
"""

import contextlib
import json
import secrets
import sqlite3
from collections.abc import Awaitable, Collection, Sequence
from pathlib import Path

from supervisor.door.access.links import Link
from supervisor.door.access.principal import OWNER, LinkEnded, Principal
from supervisor.door.access.revocations import OpenRequests, Revocations, Serve
from supervisor.door.access.token_store import TokenStore
from supervisor.door.access.tokens import replaces
from supervisor.runtime.database import Database
from supervisor.runtime.errors import StorageError, SupervisorError
from supervisor.runtime.tasks import in_thread, uninterrupted
from supervisor.runtime.types import Clock

_MIGRATIONS = [
    "CREATE TABLE links (id TEXT PRIMARY KEY, port INTEGER, expires INTEGER)",
    "ALTER TABLE links ADD COLUMN more_ports TEXT NOT NULL DEFAULT '[]'",
    "ALTER TABLE links ADD COLUMN maker TEXT",  # It is a token's id, or null for the owner.
    "ALTER TABLE links ADD COLUMN issuer TEXT",
]
_MAX_LINKS = 10_000


class LinkStore:
    """Answers from memory. A change reaches the disk and the memory even if its caller leaves.

    A link that one of `tokens` made ends with that token, and all end with their issuer.
    """

    def __init__(
        self, state_dir: Path, machine: str, wall_clock: Clock, tokens: TokenStore | None = None
    ) -> None:
        self._database = Database(state_dir / "links.sqlite3", _MIGRATIONS)
        self._machine = machine
        self._wall_clock = wall_clock
        self._tokens = tokens
        self._revocations = Revocations(self._database, state_dir, "link")
        self._live: dict[str, Link] = {}
        self._makers: dict[str, str | None] = {}
        self._visits = OpenRequests(self._works, LinkEnded)
        revoked = self._revocations.tombstones()
        if tokens:
            revoked |= self._end_those_of_other_issuers(tokens.issuer)
        query = "SELECT id, port, expires, more_ports, maker FROM links ORDER BY rowid"
        for ident, port, expires, more, maker in self._database.read_now(query):
            if ident not in revoked:
                self._remember(Link(ident, port, expires, machine, tuple(json.loads(more))), maker)
        if tokens:
            tokens.on_revoke(self._end_those_made_by)

    def __contains__(self, ident: object) -> bool:
        return ident in self._live

    def live(self) -> list[Link]:
        now = self._wall_clock()
        return [link for link in self._live.values() if link.expires > now]

    def is_linked(self, port: int) -> bool:
        return any(port in link.ports for link in self.live())

    async def issue(
        self, port: int, seconds: int, more_ports: Sequence[int] = (), maker: Principal = OWNER
    ) -> Link:
        """Make a link. Its life is cut to that of its maker's token."""
        if len(self.live()) >= _MAX_LINKS:
            raise SupervisorError(f"There are {_MAX_LINKS} live links already. Revoke some.")
        expires = int(min(int(self._wall_clock()) + 1 + seconds, maker.expires))
        link = Link(secrets.token_hex(8), port, expires, self._machine, tuple(more_ports))
        await uninterrupted(self._add(link, maker.token_id))
        return link

    async def revoke(self, ident: str) -> None:
        """End a link and its open streams at once. If that cannot be stored, the error says so."""
        if ident in self._live:
            self._forget([ident])
        elif not await self._database.read("SELECT 1 FROM links WHERE id = ?", ident):
            raise SupervisorError(
                "No live link has that id. It has ended already, or another Machine made it."
            )
        await uninterrupted(self._revocations.store([ident]))

    def visit(self, link: Link, relay: Serve) -> Awaitable[None]:
        """Run `relay`, and cut it short when `link` ends, so that no open stream outlives it."""
        return self._visits.run(link.id, relay)

    def close(self) -> None:
        self._visits.close()
        self._database.close()

    def _end_those_of_other_issuers(self, issuer: str) -> set[str]:
        """Delete their rows, so that going back to an old SUPERVISOR_TOKEN revives no link.

        A row from an older format names no issuer, and is taken to be this one's. Returns the ids
        that do not count now, with those of an issuer that this one does not replace.
        """
        rows = self._database.read_now("SELECT id, issuer FROM links WHERE issuer IS NOT ?", issuer)
        resting = {ident for ident, other in rows if not replaces(issuer, other)}
        ended = {ident for ident, other in rows if other is not None} - resting
        self._revocations.store_at_start(ended)
        if len(ended) + len(resting) < len(rows):
            adopt = "UPDATE links SET issuer = ? WHERE issuer IS NULL"
            with contextlib.suppress(StorageError):
                self._database.write_now(lambda db: db.execute(adopt, [issuer]), durable=False)
        return ended | resting

    def _works(self, ident: str) -> bool:
        link = self._live.get(ident)
        return link is not None and link.expires > self._wall_clock()

    def _remember(self, link: Link, maker: str | None) -> None:
        if maker is None or (self._tokens and self._tokens.works(maker)):
            self._live[link.id], self._makers[link.id] = link, maker

    def _forget(self, ids: Collection[str]) -> None:
        for ident in ids:
            self._live.pop(ident, None)
            self._makers.pop(ident, None)
        self._visits.cut_off_ended()

    def _end_those_made_by(self, tokens: Collection[str]) -> None:
        """Nothing need be written: a row counts only while its maker works."""
        self._forget([ident for ident, maker in self._makers.items() if maker in tokens])

    async def _add(self, link: Link, maker: str | None) -> None:
        """Store `link`, and take the chance to delete the rows of links that have ended."""
        now, issuer = self._wall_clock(), self._tokens and self._tokens.issuer

        def add(database: sqlite3.Connection) -> list[str]:
            expired = database.execute("SELECT id FROM links WHERE expires < ?", [now])
            ended = [*(ident for (ident,) in expired), *self._revocations.tombstones()]
            self._revocations.delete_rows(database, ended)
            row = link.id, link.port, link.expires, json.dumps(link.more_ports), maker, issuer
            database.execute("INSERT INTO links VALUES (?, ?, ?, ?, ?, ?)", row)
            return ended

        ended = await self._database.write(add, durable=True)
        self._forget(ended)
        self._remember(link, maker)
        if ended:
            await in_thread(lambda: self._revocations.remove_tombstones(ended))
