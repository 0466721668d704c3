"""The trace: one stored event for each stage of a search or a call.

The events of writes and of the operator's decisions are persistent. They have a limit of their
own, so no flood of searches, reads or refusals can push one out. Their column is named `lasting`.
"""

import json
import logging
import secrets
import sqlite3
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from supervisor.features.tools.store import Store
from supervisor.runtime.errors import StorageError
from supervisor.runtime.types import Clock, Json, timestamp

log = logging.getLogger(__name__)

_NAMES_CAPABILITY = """EXISTS (
    SELECT 1 FROM (SELECT capability AS id
        UNION SELECT value FROM json_each(detail, '$.candidates'))
    WHERE instr(lower(id), lower(?))
)"""


@dataclass
class TraceDraft:
    """The events of one search or call, before they are stored in the trace."""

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

    async def record(self, draft: TraceDraft) -> None:
        """Store the events of a search, a read or a refusal. A failure is only logged."""
        self._on_verdict(*draft.events[-1][:2])
        await _log_failure(self._store.write(lambda db: self.insert(db, draft), durable=False))

    async def keep(self, draft: TraceDraft) -> None:
        """Store events that last as long as those of writes. A failure is only logged."""
        await _log_failure(self._store.write(lambda db: self.insert(db, draft, True), durable=True))

    async def settle(self, number: int, outcome: str) -> None:
        """Replace a write's `sent` with its outcome."""
        statement, values = "UPDATE events SET outcome = ? WHERE number = ?", (outcome, number)
        self._on_verdict("invocation", outcome)
        await _log_failure(
            self._store.write(lambda db: db.execute(statement, values), durable=True)
        )

    def insert(
        self, database: sqlite3.Connection, draft: TraceDraft, persistent: bool = False
    ) -> int:
        """Add `draft` within a transaction, and return the number of its last event."""
        if persistent:  # The search that led to it becomes persistent too.
            database.execute(
                "UPDATE events SET lasting = 1 WHERE number = "
                "(SELECT max(number) FROM events WHERE trace = ? AND stage = 'discovery')",
                [draft.id],
            )
        for stage, outcome, detail in draft.events:
            row = (persistent, self._wall_clock(), draft.id, stage, draft.capability, outcome)
            number = database.execute(
                "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", (*row, json.dumps(detail))
            ).lastrowid
        self._until_trim -= len(draft.events)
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
        """The newest matching events, oldest first. A search matches each tool that it offered.

        Any part of a capability's name will do, as `commit` for `git__git_commit`.
        """
        filters = {
            "trace = ?": trace,
            "stage = ?": stage,
            _NAMES_CAPABILITY: capability,
        }
        given = {clause: value for clause, value in filters.items() if value}
        query = (
            "SELECT time, trace, stage, capability, outcome, detail FROM events "
            f"WHERE {' AND '.join(given) or 1} ORDER BY number DESC LIMIT ?"
        )

        def read(database: sqlite3.Connection) -> list[Json]:
            rows = database.execute(query, (*given.values(), limit)).fetchall()
            return [_event(*row) for row in reversed(rows)]

        return await self._store.inspect(read, [])


def _event(time: float, trace: str, stage: str, capability: str, outcome: str, detail: str) -> Json:
    fields = {"traceId": trace, "stage": stage, "capability": capability, "outcome": outcome}
    return {**fields, "time": timestamp(time), **json.loads(detail)}


async def _log_failure(writing: Awaitable[object]) -> None:
    try:
        await writing
    except StorageError as error:
        log.warning("the trace has a gap: %s", error)
