"""The links that this Machine has given out and not revoked.

A link works only while it is listed here. So losing the file ends links, and never revives one.
"""

import contextlib
import json
import secrets
import sqlite3
from collections.abc import Awaitable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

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
    """
    ALTER TABLE links ADD COLUMN name TEXT;
    ALTER TABLE links ADD COLUMN made_by TEXT;
    ALTER TABLE links ADD COLUMN is_preview INTEGER NOT NULL DEFAULT 0
    """,
]
_MAX_LINKS = 10_000


class About(NamedTuple):
    """What is known of a link, beside what is signed."""

    maker: str | None = None
    name: str | None = None
    made_by: str | None = None
    is_preview: bool = False  # A console has made it for its own pane, and for nobody else.


_ABOUT = ", ".join(About._fields)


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
        self.about: dict[str, About] = {}
        self._visits = OpenRequests(self._works, LinkEnded)
        revoked = self._revocations.tombstones()
        if tokens:
            revoked |= self._end_those_of_other_issuers(tokens.issuer)
        query = f"SELECT id, port, expires, more_ports, {_ABOUT} FROM links ORDER BY rowid"
        for ident, port, expires, more, *about in self._database.read_now(query):
            if ident not in revoked:
                link = Link(ident, port, expires, machine, tuple(json.loads(more)))
                self._remember(link, About(*about))
        if tokens:
            tokens.on_revoke(self._end_those_made_by)
            tokens.before_sign_out = self._hand_over

    def __contains__(self, ident: object) -> bool:
        return ident in self._live

    def live(self) -> list[Link]:
        now = self._wall_clock()
        return [link for link in self._live.values() if link.expires > now]

    def is_linked(self, port: int) -> bool:
        return any(port in link.ports for link in self.live())

    async def issue(
        self,
        port: int,
        seconds: int,
        more_ports: Sequence[int] = (),
        maker: Principal = OWNER,
        *,
        name: str | None = None,
        is_preview: bool = False,
    ) -> Link:
        """Make a link. Its life is cut to that of its maker's token."""
        if len(self.live()) >= _MAX_LINKS:
            raise SupervisorError(f"There are {_MAX_LINKS} live links already. Revoke some.")
        expires = int(min(int(self._wall_clock()) + 1 + seconds, maker.expires))
        link = Link(secrets.token_hex(8), port, expires, self._machine, tuple(more_ports))
        await uninterrupted(self._add(link, About(maker.token_id, name, maker.name, is_preview)))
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

    def _remember(self, link: Link, about: About) -> None:
        if about.maker is None or (self._tokens and self._tokens.works(about.maker)):
            self._live[link.id], self.about[link.id] = link, about

    async def _hand_over(self, sign_ins: Collection[str], holder: str | None) -> None:
        """What was shared in a browser outlasts its sign-out, as its holder's."""
        ids = [i for i, a in self.about.items() if a.maker in sign_ins and not a.is_preview]
        rows, statement = (
            [(holder, ident) for ident in ids],
            "UPDATE links SET maker = ? WHERE id = ?",
        )
        with contextlib.suppress(StorageError):  # Signing out matters more.
            if rows:
                await self._database.write(
                    lambda db: db.executemany(statement, rows).rowcount, durable=True
                )
            for ident in self.about.keys() & ids:
                self.about[ident] = self.about[ident]._replace(maker=holder)

    def _forget(self, ids: Collection[str]) -> None:
        for ident in ids:
            self._live.pop(ident, None)
            self.about.pop(ident, None)
        self._visits.cut_off_ended()

    def _end_those_made_by(self, tokens: Collection[str]) -> None:
        """Nothing need be written: a row counts only while its maker works."""
        self._forget([ident for ident, about in self.about.items() if about.maker in tokens])

    async def _add(self, link: Link, about: About) -> None:
        """Store `link`, and take the chance to delete the rows of links that have ended."""
        now, issuer = self._wall_clock(), self._tokens and self._tokens.issuer

        def add(database: sqlite3.Connection) -> list[str]:
            expired = database.execute("SELECT id FROM links WHERE expires < ?", [now])
            ended = [*(ident for (ident,) in expired), *self._revocations.tombstones()]
            self._revocations.delete_rows(database, ended)
            row = link.id, link.port, link.expires, json.dumps(link.more_ports), issuer, *about
            columns = f"id, port, expires, more_ports, issuer, {_ABOUT}"
            database.execute(f"INSERT INTO links ({columns}) VALUES (?{', ?' * 8})", row)
            return ended

        ended = await self._database.write(add, durable=True)
        self._forget(ended)
        self._remember(link, about)
        if ended:
            await in_thread(lambda: self._revocations.remove_tombstones(ended))
