"""Keeping updates and output within `[agent] history_mb`. The oldest go first, and visibly."""

import json
import sqlite3

from supervisor.journal.events import Kind, Origin, insert_event, notice, weight

_ROWS_AT_A_TIME = 2000  # Few enough that new events are not held up.
_IS_DETAIL = "kind IN ('update', 'output')"
_TOTAL = "detail bytes"


def count_detail(database: sqlite3.Connection, change: int) -> None:
    database.execute(
        "INSERT INTO notes VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value",
        (_TOTAL, change),
    )


class Pruner:
    """Its methods run in the database's thread."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._floor = 0  # No update or output is older than this.
        self._begun: int | None = None  # An interaction that is pruned in part so far.
        self._told: set[str | None] = set()  # Conversations with a notice of pruning between turns.

    def is_due(self, database: sqlite3.Connection) -> bool:
        total = database.execute("SELECT value FROM notes WHERE name = ?", [_TOTAL]).fetchone()
        return self._begun is not None or bool(total and total[0] > self._limit)

    def prune_some(self, database: sqlite3.Connection, now: float) -> bool:
        """Return False if all that is left belongs to interactions that are still open."""
        if self._begun is not None:
            if not self._delete(database, "interaction = ?", self._begun):
                self._begun = None
            return True
        if (oldest := self._oldest(database)) is None:
            return False
        seq, origin = oldest
        if origin.interaction is not None:
            marked = "UPDATE interactions SET pruned = 1 WHERE id = ? AND NOT pruned"
            if database.execute(marked, [origin.interaction]).rowcount:
                _tell(database, now, origin, "Its updates and output were removed")
            self._begun = origin.interaction
            return True
        if origin.conversation not in self._told:
            self._told.add(origin.conversation)
            _tell(database, now, origin, "The oldest updates from between turns were removed")
        between_turns = "interaction IS NULL AND +conversation IS ? AND seq < ?"
        self._delete(database, between_turns, origin.conversation, seq + _ROWS_AT_A_TIME)
        return True

    def _oldest(self, database: sqlite3.Connection) -> tuple[int, Origin] | None:
        first = f"SELECT seq, conversation, interaction FROM events WHERE seq >= ? AND {_IS_DETAIL}"
        if row := database.execute(f"{first} ORDER BY seq LIMIT 1", [self._floor]).fetchone():
            self._floor = row[0]
        row = database.execute(
            f"{first} AND coalesce(interaction, -1) NOT IN "
            "(SELECT id FROM interactions WHERE state = 'pending') ORDER BY seq LIMIT 1",
            [self._floor],
        ).fetchone()
        return (row[0], Origin(*row[1:])) if row else None

    def _delete(self, database: sqlite3.Connection, condition: str, *values: object) -> int:
        rows = database.execute(
            f"SELECT seq, length(data) FROM events WHERE {condition} AND {_IS_DETAIL} "
            f"ORDER BY seq LIMIT {_ROWS_AT_A_TIME}",
            values,
        ).fetchall()
        database.executemany("DELETE FROM events WHERE seq = ?", (row[:1] for row in rows))
        count_detail(database, -sum(weight(size) for _, size in rows))
        return len(rows)


def _tell(database: sqlite3.Connection, now: float, origin: Origin, what: str) -> None:
    data = notice("pruned", f"{what}, to keep within [agent] history_mb.")
    insert_event(database, now, origin, Kind.NOTICE, json.dumps(data).encode())
