"""The record: one event for each stage of a search or a call.

Events are of two classes, each with a bound of its own. Those of writes and of the operator's
decisions are lasting, so no flood of searches, reads or refusals can push one out.
"""

import json
import logging
import secrets
import sqlite3
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from supervisor.gateway.store import Store
from supervisor.runtime.errors import StorageError
from supervisor.runtime.times import timestamp
from supervisor.runtime.types import Clock, Json

log = logging.getLogger(__name__)


@dataclass
class Trail:
    """The events of one search or call, on their way to the record."""

    capability: str | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    events: list[tuple[str, str, Json]] = field(default_factory=list)

    def add(self, stage: str, outcome: str, **detail: Any) -> None:
        self.events.append((stage, outcome, {k: v for k, v in detail.items() if v is not None}))


class Trace:
    def __init__(
        self, store: Store, size: int, wall_clock: Clock, on_verdict: Callable[[str, str], None]
    ) -> None:
        self._store = store
        self._size = size
        self._wall_clock = wall_clock
        self._on_verdict = on_verdict
        self._until_trim = 0

    async def record(self, trail: Trail) -> None:
        """Record what may be lost: a search, a read or a refusal goes on without its record."""
        self._on_verdict(*trail.events[-1][:2])
        await _unless_broken(self._store.write(lambda db: self.insert(db, trail), durable=False))

    async def settle(self, number: int, outcome: str, **detail: Any) -> None:
        """Give the outcome of a write that was recorded as `sent`."""
        self._on_verdict("invocation", outcome)
        query = "UPDATE events SET outcome = ?, detail = ? WHERE number = ?"
        values = (outcome, json.dumps(detail), number)
        await _unless_broken(
            self._store.write(lambda db: db.execute(query, values).rowcount, durable=True)
        )

    def insert(self, database: sqlite3.Connection, trail: Trail, lasting: bool = False) -> int:
        """Add `trail` within a transaction, and return the number of its last event."""
        if lasting:  # and so is the search that led to it
            database.execute(
                "UPDATE events SET lasting = 1 WHERE number = "
                "(SELECT max(number) FROM events WHERE trace = ? AND stage = 'discovery')",
                [trail.id],
            )
        for stage, outcome, detail in trail.events:
            row = (lasting, self._wall_clock(), trail.id, stage, trail.capability, outcome)
            number = database.execute(
                "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", (*row, json.dumps(detail))
            ).lastrowid
        self._until_trim -= len(trail.events)
        if self._until_trim < 0:
            self._until_trim = self._size // 20
            database.executemany(
                "DELETE FROM events WHERE lasting = :lasting AND number <= (SELECT number FROM "
                "events WHERE lasting = :lasting ORDER BY number DESC LIMIT 1 OFFSET :size)",
                [{"lasting": each, "size": self._size} for each in (0, 1)],
            )
        return number or 0

    async def events(
        self, trace: str | None, capability: str | None, stage: str | None, limit: int
    ) -> list[Json]:
        """The newest that match, oldest first. A search matches each capability that it offered."""
        filters = {
            "trace = ?": trace,
            "stage = ?": stage,
            "? IN (SELECT capability UNION SELECT value FROM json_each(detail, '$.candidates'))": (
                capability
            ),
        }
        given = {clause: value for clause, value in filters.items() if value}
        rows = await self._store.read(
            "SELECT time, trace, stage, capability, outcome, detail FROM events "
            f"WHERE {' AND '.join(given) or 1} ORDER BY number DESC LIMIT ?",
            *given.values(),
            limit,
        )
        keys = ("traceId", "stage", "capability", "outcome")
        return [
            {**dict(zip(keys, fields, strict=True)), "time": timestamp(time), **json.loads(detail)}
            for time, *fields, detail in reversed(rows)
        ]


async def _unless_broken(writing: Awaitable[object]) -> None:
    try:
        await writing
    except StorageError as error:
        log.warning("the trace has a gap: %s", error)
