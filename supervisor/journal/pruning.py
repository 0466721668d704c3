"""Keeping the event log within `[agent] history_mb`. The oldest go first, and visibly."""

import asyncio
import contextlib
import json
import sqlite3
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from supervisor.journal.actions import Action, Entry, store
from supervisor.journal.events import (
    DETAIL_TOTAL,
    NOWHERE,
    Kind,
    Origin,
    count_detail,
    insert_event,
    notice,
    weight,
)
from supervisor.journal.log import EventLog
from supervisor.runtime.errors import StorageError

_PAUSE_SECONDS = 1.0
_DETAIL_AT_A_TIME, _RECORDS_AT_A_TIME = 2000, 500  # Few enough that new events are not held up.
_IS_DETAIL = "kind IN ('update', 'output', 'steer')"
_SPARED = 20  # The newest always stay, since a reader may not have seen them yet.
_SLACK = 0.1  # A round frees this share of the limit too, so that rounds and notices are rare.
# SQLite uses the index of these events only for a query that repeats its condition.
_RECORDS = "events INDEXED BY records WHERE kind IN ('question', 'answer', 'notice')"
_OPEN = "SELECT id FROM open_questions UNION SELECT id FROM approvals WHERE state = 'open'"
_TEXT = "CAST(data AS TEXT)"
_ID = f"json_extract({_TEXT}, '$.id')"


class Pruning:
    """The pruners' methods run in the database's thread."""

    def __init__(self, events: EventLog, limit: int) -> None:
        self._events = events
        self._pruners: list[_DetailPruner | _RecordPruner] = [
            _DetailPruner(limit),
            *(_RecordPruner(group, limit // 10) for group in (_QUESTIONS, _AUDIT_TRAIL)),
        ]

    async def run(self) -> None:
        while True:
            with contextlib.closing(self._events.grew.next()) as news:
                with contextlib.suppress(StorageError):
                    await self.prune()
                await news
            await asyncio.sleep(_PAUSE_SECONDS)

    async def prune(self) -> None:
        """Bring the log within its limits, as far as that can be done now."""
        database = self._events.database
        for pruner in self._pruners:
            prune_some = partial(pruner.prune_some, now=self._events.wall_clock())
            while await database.inspect(pruner.is_due, False):
                if not await database.write(prune_some, durable=False):
                    break
                self._events.grew.fire()


class _DetailPruner:
    """Updates and output go an interaction at a time."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._floor = 0  # No update or output is older than this.
        self._begun: int | None = None  # An interaction that is pruned in part so far.
        self._told: set[str | None] = set()  # Conversations with a notice of pruning between turns.

    def is_due(self, database: sqlite3.Connection) -> bool:
        total = database.execute(
            "SELECT value FROM notes WHERE name = ?", [DETAIL_TOTAL]
        ).fetchone()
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
        self._delete(database, between_turns, origin.conversation, seq + _DETAIL_AT_A_TIME)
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
            f"ORDER BY seq LIMIT {_DETAIL_AT_A_TIME}",
            values,
        ).fetchall()
        database.executemany("DELETE FROM events WHERE seq = ?", (row[:1] for row in rows))
        count_detail(database, -sum(weight(size) for _, size in rows))
        return len(rows)


def _tell(database: sqlite3.Connection, now: float, origin: Origin, what: str) -> None:
    data = notice("pruned", f"{what}, to keep within [agent] history_mb.")
    insert_event(database, now, origin, Kind.NOTICE, json.dumps(data).encode())


class _Group(NamedTuple):
    """Events that share a limit."""

    name: str
    condition: str
    delete: Callable[[sqlite3.Connection, int], int]  # It takes a seq, and gives the weight freed.


class _RecordPruner:
    """Questions have one limit and the audit trail has another, so that neither a talkative agent
    nor one that asks all the time can push out the record of a command."""

    def __init__(self, group: _Group, limit: int) -> None:
        self._group = group
        self._rows = f"{_RECORDS} AND {group.condition}"
        self._limit = limit
        self._weighed_through = 0  # The events up to this seq are counted in `_weight`.
        self._weight = 0
        self._in_round = False
        self._told = False  # Whether this round has left its notice.

    def is_due(self, database: sqlite3.Connection) -> bool:
        weigh = f"SELECT total(length(data) + {weight(0)}) FROM {self._rows} AND seq > ?"
        self._weight += int(database.execute(weigh, [self._weighed_through]).fetchone()[0])
        self._weighed_through = database.execute("SELECT max(seq) FROM events").fetchone()[0] or 0
        if self._weight > self._limit and not self._in_round:
            self._in_round, self._told = True, False
        elif self._weight <= self._limit * (1 - _SLACK):
            self._in_round = False
        return self._in_round

    def prune_some(self, database: sqlite3.Connection, now: float) -> bool:
        """Return False if nothing more may go."""
        newest = f"SELECT seq FROM {self._rows} ORDER BY seq DESC LIMIT 1 OFFSET {_SPARED}"
        oldest = database.execute(
            f"SELECT seq FROM {self._rows} AND seq <= ({newest}) AND (kind != 'question' OR "
            f"{_ID} NOT IN ({_OPEN})) ORDER BY seq LIMIT {_RECORDS_AT_A_TIME}"
        ).fetchall()
        excess = self._weight - self._limit * (1 - _SLACK)
        for (seq,) in oldest:
            if excess > 0:
                excess -= self._group.delete(database, seq)
        if oldest:
            # This transaction may yet fail, so what is left is weighed anew and not worked out.
            self._weight = self._weighed_through = 0
        if oldest and not self._told:
            self._told = True
            _tell(database, now, NOWHERE, f"The oldest {self._group.name} were removed")
        return bool(oldest)


def _delete_event(database: sqlite3.Connection, seq: int) -> int:
    row = database.execute("SELECT length(data) FROM events WHERE seq = ?", [seq]).fetchone()
    database.execute("DELETE FROM events WHERE seq = ?", [seq])
    return weight(row[0]) if row else 0


def _delete_with_answer(database: sqlite3.Connection, seq: int) -> int:
    """A question goes with its answer, and what the receipt shows of them is kept."""
    question = database.execute(
        f"SELECT interaction, json_extract({_TEXT}, '$.id', '$.kind', '$.title') FROM events "
        "WHERE seq = ? AND kind = 'question'",
        [seq],
    ).fetchone()
    freed = _delete_event(database, seq)
    if question is None:
        return freed
    interaction, (ident, kind, title) = question[0], json.loads(question[1])
    summary = {"id": ident, "kind": kind, "title": title, "state": "closed"}
    if answer := database.execute(
        f"SELECT seq, json_extract({_TEXT}, '$.state', '$.option', '$.by') FROM {_RECORDS} "
        f"AND kind = 'answer' AND seq > ? AND {_ID} = ? ORDER BY seq LIMIT 1",
        [seq, ident],
    ).fetchone():
        outcome = zip(("state", "option", "by"), json.loads(answer[1]), strict=True)
        summary |= {key: value for key, value in outcome if value is not None}
        freed += _delete_event(database, answer[0])
    if interaction is not None:
        store(database, [Entry(interaction, Action.QUESTION, ident, json.dumps(summary).encode())])
    return freed


_QUESTIONS = _Group("questions and answers", "kind != 'notice'", _delete_with_answer)
# The notices that these rounds leave are counted here, or they would grow without end themselves.
_AUDIT_TRAIL = _Group(
    "records of commands and undos",
    "kind = 'notice' AND conversation IS NULL "
    f"AND json_extract({_TEXT}, '$.code') IN ('exec', 'undo', 'pruned')",
    _delete_event,
)
