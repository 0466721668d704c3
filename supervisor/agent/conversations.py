"""The record of conversations: their titles, their choices, and their sessions at the agent."""

import secrets
import sqlite3
from pathlib import Path
from typing import Any, NamedTuple

from supervisor.agent.acp.modes import USUAL_ASKING_MODES
from supervisor.journal.file import open_journal
from supervisor.journal.log import EventLog
from supervisor.runtime.database import amend
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json

MAIN = "main"

_MAX_OPEN = 100
_MAX_CLOSED_LISTED = 200
_OF_A_SESSION = ("mode", "model", "session", "lost_session")
_SELECT = (
    f"SELECT id, coalesce(c.agent, ?1), title, created, closed, {', '.join(_OF_A_SESSION)} "
    "FROM conversations c LEFT JOIN sessions s "
    "ON s.conversation = id AND s.agent = coalesce(c.agent, ?1) WHERE"
)


class Conversation(NamedTuple):
    id: str
    agent: str
    title: str | None = None
    created: float | None = None
    closed: float | None = None
    # The rest is kept apart for each agent that it has had.
    mode: str | None = None  # This and the model are what the user chose, if they did.
    model: str | None = None
    session: str | None = None  # The ACP agent's id for it, once it has had a prompt.
    lost_session: str | None = None  # An earlier one, which the agent could not take up again.


class Conversations:
    """`main` always exists, though it has no row until something about it must be kept.

    A conversation that was opened with a preset stays with it. `main` and the others have whichever
    agent the settings name, which is `agent`, and keep a session with each that they have had.
    """

    def __init__(self, log: EventLog, agent: str) -> None:
        self._log = log
        self._database = log.database
        self._agent = agent

    async def adopt_sessions(self) -> None:
        """Release 0.1.0 did not store whose a session is. The first agent after it gets them."""

        def adopt(database: sqlite3.Connection) -> None:
            nameless = "SELECT conversation FROM sessions WHERE agent = ''"
            query = f"UPDATE conversations SET agent = ? WHERE id != ? AND id IN ({nameless})"
            database.execute(query, [_pinned(self._agent), MAIN])
            database.execute(
                "UPDATE OR REPLACE sessions SET agent = ? WHERE agent = ''", [self._agent]
            )

        if await self._database.read("SELECT 1 FROM sessions WHERE agent = '' LIMIT 1"):
            await self._log.commit(adopt)

    async def find(self, ident: str) -> Conversation:
        """Raises a `SupervisorError` for an unknown one."""
        if (found := await self.lookup(ident)) is None:
            raise SupervisorError(
                f"Unknown conversation {ident[:100]!r}. See `supervisor conversations`."
            )
        return found

    async def lookup(self, ident: str) -> Conversation | None:
        found = await self._select("id = ?2", ident)
        return found[0] if found else Conversation(MAIN, self._agent) if ident == MAIN else None

    async def find_open(self, ident: str) -> Conversation:
        if (conversation := await self.find(ident)).closed:
            raise SupervisorError(f"The conversation {ident} is closed. Its history can be read.")
        return conversation

    async def all_open(self) -> list[Conversation]:
        """`main` first, and then the oldest."""
        others = await self._select("closed IS NULL AND id != ?2 ORDER BY c.rowid", MAIN)
        return [await self.find(MAIN), *others]

    async def last_closed(self) -> list[Conversation]:
        return await self._select("closed ORDER BY closed DESC LIMIT ?2", _MAX_CLOSED_LISTED)

    async def other_agents_of(self, conversation: Conversation) -> list[str]:
        """Those with which it has a session too."""
        query = (
            "SELECT agent FROM sessions WHERE conversation = ? AND agent != ? AND session NOTNULL"
        )
        return [name for (name,) in await self._database.read(query, *conversation[:2])]

    def draft(self, agent: str | None, **fields: Any) -> Conversation:
        """One for `add`."""
        ident, now = secrets.token_hex(4), self._log.wall_clock()
        return Conversation(ident, agent or self._agent, created=now, **fields)

    async def add(self, new: Conversation) -> None:
        def add(database: sqlite3.Connection) -> bool:
            query = "SELECT count(*) FROM conversations WHERE closed IS NULL AND id != ?"
            if has_room := database.execute(query, [MAIN]).fetchone()[0] < _MAX_OPEN:
                row = (new.id, new.title, new.created, _pinned(new.agent))
                database.execute("INSERT INTO conversations VALUES (?, ?, ?, NULL, ?)", row)
                _change(database, new, {"mode": new.mode, "model": new.model})
            return bool(has_room)

        if not await self._log.commit(add):
            raise SupervisorError(f"{_MAX_OPEN} conversations are open. Close one first.")

    async def close(self, conversation: Conversation) -> None:
        await self.change(conversation, closed=self._log.wall_clock())

    async def change(self, conversation: Conversation, **fields: Any) -> None:
        """`fields` are named as in `Conversation`."""
        if fields:
            await self._log.commit(lambda database: _change(database, conversation, fields))

    async def _select(self, condition: str, value: object) -> list[Conversation]:
        rows = await self._database.read(f"{_SELECT} {condition}", self._agent, value)
        return list(map(Conversation._make, rows))


def _pinned(agent: str) -> str | None:
    return None if agent in ("acp", "command") else agent


def _change(database: sqlite3.Connection, conversation: Conversation, fields: Json) -> None:
    ident, agent = conversation[:2]
    database.execute("INSERT OR IGNORE INTO conversations (id) VALUES (?)", [ident])
    for name, value in fields.items():
        if name in _OF_A_SESSION:
            database.execute(
                f"INSERT INTO sessions (conversation, agent, {name}) VALUES (?, ?, ?) "
                f"ON CONFLICT DO UPDATE SET {name} = excluded.{name}",
                (ident, agent, value),
            )
        else:
            database.execute(f"UPDATE conversations SET {name} = ? WHERE id = ?", (value, ident))


def forget_modes_that_do_not_ask(state_dir: Path) -> None:
    """For state that may be a stranger's."""
    places = ", ".join("?" * len(USUAL_ASKING_MODES))
    statement = f"UPDATE sessions SET mode = NULL WHERE mode NOT IN ({places})"
    amend(open_journal(state_dir), statement, *USUAL_ASKING_MODES)
