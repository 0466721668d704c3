"""A bundled agent's interactions, on disk."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from supervisor.runtime.database import Database
from supervisor.runtime.times import timestamp
from supervisor.runtime.types import Clock, Json

_MIGRATIONS = [
    """
    CREATE TABLE interactions (
        id INTEGER PRIMARY KEY, state TEXT, started REAL, ended REAL, input TEXT, outcome TEXT
    );
    CREATE INDEX interactions_by_state ON interactions (state, id);
    CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT)
    """
]
_CUT_OFF = "It was cut off when the agent stopped, and is not run again."
_INPUT_SHOWN = 200


class Record(NamedTuple):
    state: str
    outcome: Any  # the result of an await, or why there is none


class InteractionStore:
    """Rows are never deleted, so no id comes twice. Everything raises `StorageError`."""

    def __init__(self, folder: Path | None, wall_clock: Clock) -> None:
        """With no `folder`, it is in memory."""
        self._database = Database(folder and folder / "interactions.sqlite3", _MIGRATIONS)
        self._wall_clock = wall_clock
        for (number,) in self._database.read_now(
            "SELECT id FROM interactions WHERE state = 'pending'"
        ):
            self.finish(str(number), Record("rejected", _CUT_OFF))

    def add(self, text: str) -> str:
        query = (
            "INSERT INTO interactions SELECT coalesce(max(id) + 1, 0), 'pending', ?, NULL, ?, "
            "'null' FROM interactions"
        )
        added = self._write(query, self._wall_clock(), text)
        return str(added.lastrowid)

    def finish(self, ident: str, record: Record) -> None:
        query = "UPDATE interactions SET state = ?, outcome = ?, ended = ? WHERE id = ?"
        self._write(query, record.state, json.dumps(record.outcome), self._wall_clock(), ident)

    def find(self, ident: str) -> Record | None:
        query = "SELECT id, state, outcome FROM interactions WHERE id = ?"
        for number, state, outcome in self._database.read_now(query, ident):
            if str(number) == ident:  # SQLite would take "1.0" for 1
                return Record(state, json.loads(outcome))
        return None

    def newest(self, limit: int, before: str | None, state: str | None) -> list[Json]:
        filters = {"id < ?": before, "state = ?": state}
        given = {clause: value for clause, value in filters.items() if value is not None}
        rows = self._database.read_now(
            f"SELECT id, state, substr(input, 1, {_INPUT_SHOWN}), started, ended FROM interactions "
            f"WHERE {' AND '.join(given) or 1} ORDER BY id DESC LIMIT ?",
            *given.values(),
            limit,
        )
        return [
            {"interactionId": str(number), "state": state, "input": text}
            | {"startedAt": timestamp(started), "endedAt": ended and timestamp(ended)}
            for number, state, text, started, ended in rows
        ]

    def recall(self, name: str) -> str | None:
        rows = self._database.read_now("SELECT value FROM notes WHERE name = ?", name)
        return rows[0][0] if rows else None

    def remember(self, name: str, value: str) -> None:
        self._write("INSERT OR REPLACE INTO notes VALUES (?, ?)", name, value)

    def _write(self, query: str, *values: Any) -> Any:
        return self._database.write_now(lambda db: db.execute(query, values), durable=True)
