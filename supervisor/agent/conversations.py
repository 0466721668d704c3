"""The record of conversations: their titles, their choices, and their sessions at the agent."""

import secrets
import sqlite3
from typing import Any, NamedTuple

from supervisor.journal.log import EventLog
from supervisor.runtime.errors import SupervisorError

MAIN = "main"

_MOST_OPEN = 100


class Conversation(NamedTuple):
    id: str
    title: str | None = None
    created: float | None = None
    closed: float | None = None
    mode: str | None = None  # This and the model are what the user chose, if they did.
    model: str | None = None
    session: str | None = None  # The ACP agent's id for it, once it has had a prompt.
    lost_session: str | None = None  # An earlier one, which the agent could not take up again.


class Conversations:
    """`main` always exists, though it has no row until something about it must be kept."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._database = log.database

    async def find(self, ident: str) -> Conversation:
        """Raises a `SupervisorError` for an unknown one."""
        rows = await self._database.read("SELECT * FROM conversations WHERE id = ?", ident)
        if not rows and ident != MAIN:
            raise SupervisorError(
                f"Unknown conversation {ident[:100]!r}. See `supervisor conversations`."
            )
        return Conversation(*rows[0]) if rows else Conversation(MAIN)

    async def find_open(self, ident: str) -> Conversation:
        if (conversation := await self.find(ident)).closed:
            raise SupervisorError(f"The conversation {ident} is closed. Its history can be read.")
        return conversation

    async def all_open(self) -> list[Conversation]:
        """`main` first, and then the oldest."""
        query = "SELECT * FROM conversations WHERE closed IS NULL AND id != ? ORDER BY rowid"
        others = await self._database.read(query, MAIN)
        return [await self.find(MAIN), *map(Conversation._make, others)]

    async def add(self, title: str | None, mode: str | None, model: str | None) -> Conversation:
        new = Conversation(secrets.token_hex(4), title, self._log.wall_clock(), None, mode, model)

        def add(database: sqlite3.Connection) -> bool:
            query = "SELECT count(*) FROM conversations WHERE closed IS NULL AND id != ?"
            if has_room := database.execute(query, [MAIN]).fetchone()[0] < _MOST_OPEN:
                database.execute("INSERT INTO conversations VALUES (?, ?, ?, ?, ?, ?, ?, ?)", new)
            return bool(has_room)

        if not await self._log.commit(add):
            raise SupervisorError(f"{_MOST_OPEN} conversations are open. Close one first.")
        return new

    async def close(self, ident: str) -> None:
        await self.change(ident, closed=self._log.wall_clock())

    async def change(self, ident: str, **fields: Any) -> None:
        """`fields` are named as in `Conversation`."""
        assignments = ", ".join(f"{name} = ?" for name in fields)

        def change(database: sqlite3.Connection) -> None:
            database.execute("INSERT OR IGNORE INTO conversations (id) VALUES (?)", [ident])
            query = f"UPDATE conversations SET {assignments} WHERE id = ?"
            database.execute(query, [*fields.values(), ident])

        if fields:
            await self._log.commit(change)
