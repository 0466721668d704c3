"""Keeping the records of who asked, answered and ran what within limits. The oldest go first.

Questions have one limit and the audit trail has another, so that neither a talkative agent nor one
that asks all the time can push out the record of a command.
"""

import json
import sqlite3
from collections.abc import Callable
from typing import NamedTuple

from supervisor.journal.actions import Action, store_action
from supervisor.journal.events import NOWHERE, Kind, insert_event, notice, weight

_ROWS_AT_A_TIME = 500  # Few enough that new events are not held up.
_SPARED = 20  # The newest always stay, since a reader may not have seen them yet.
_SLACK = 0.1  # A round frees this share of the limit too, so that rounds and notices are rare.
# SQLite uses the index of these events only for a query that repeats its condition.
_RECORDS = "events INDEXED BY records WHERE kind IN ('question', 'answer', 'notice')"
_TEXT = "CAST(data AS TEXT)"
_ID = f"json_extract({_TEXT}, '$.id')"


class Group(NamedTuple):
    """Events that share a limit."""

    name: str
    condition: str
    delete: Callable[[sqlite3.Connection, int], int]  # It takes a seq, and gives the weight freed.


class RecordPruner:
    """Its methods run in the database's thread."""

    def __init__(self, group: Group, limit: int) -> None:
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
            f"{_ID} NOT IN (SELECT id FROM open_questions)) ORDER BY seq LIMIT {_ROWS_AT_A_TIME}"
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
            text = f"The oldest {self._group.name} were removed, to keep within [agent] history_mb."
            data = json.dumps(notice("pruned", text)).encode()
            insert_event(database, now, NOWHERE, Kind.NOTICE, data)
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
    summary = {"id": ident, "kind": kind, "title": title, "state": "closed", "shared": False}
    if answer := database.execute(
        f"SELECT seq, json_extract({_TEXT}, '$.state', '$.option', '$.by') FROM {_RECORDS} "
        f"AND kind = 'answer' AND seq > ? AND {_ID} = ? ORDER BY seq LIMIT 1",
        [seq, ident],
    ).fetchone():
        outcome = zip(("state", "option", "by"), json.loads(answer[1]), strict=True)
        summary |= {key: value for key, value in outcome if value is not None}
        freed += _delete_event(database, answer[0])
    if interaction is not None:
        store_action(database, interaction, Action.QUESTION, ident, summary)
    return freed


QUESTIONS = Group("questions and answers", "kind != 'notice'", _delete_with_answer)
# The notices that these rounds leave are counted here, or they would grow without end themselves.
AUDIT_TRAIL = Group(
    "records of commands and undos",
    "kind = 'notice' AND conversation IS NULL "
    f"AND json_extract({_TEXT}, '$.code') IN ('exec', 'undo', 'pruned')",
    _delete_event,
)
