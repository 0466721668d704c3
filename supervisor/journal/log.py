"""Appending to the event log.

Events that come while a write is under way go into the next one together. So one event is stored
at once, and thousands a second cost only a few transactions.
"""

import asyncio
import contextlib
import logging
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from supervisor.journal.events import (
    DETAIL,
    Kind,
    Origin,
    count_detail,
    insert_event,
    notice,
    weight,
)
from supervisor.runtime import jsontext, reserve
from supervisor.runtime.database import Database
from supervisor.runtime.errors import StorageError
from supervisor.runtime.redaction import Redactor
from supervisor.runtime.tasks import Signal, unobserved
from supervisor.runtime.types import Clock, Json

log = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_WAITING_BYTES = 256 * 1024
_MAX_GAPS = 1000


class _Event(NamedTuple):
    time: float
    origin: Origin
    kind: Kind
    data: bytes


class _Change(NamedTuple):
    work: Callable[[sqlite3.Connection], Any]
    outcome: asyncio.Future[Any]


class EventLog:
    """Whatever is given to `add` and `commit` is stored in the order of those calls."""

    def __init__(self, database: Database, folder: Path, wall_clock: Clock) -> None:
        self.database = database
        self.folder = folder
        self.wall_clock = wall_clock
        self.grew = Signal()  # Fires after events have been stored.
        self.redactor = Redactor(())
        self.last_error: str | None = None  # Why the last write failed, if it did.
        self._secrets: Counter[str] = Counter()
        self._waiting: list[_Event | _Change] = []
        self._waiting_bytes = 0
        self._gaps: Counter[Origin] = Counter()  # Events that were lost, and not yet reported.
        self._writer: asyncio.Task[None] | None = None
        self._wrote = Signal()

    def add(self, origin: Origin, kind: Kind, data: Json) -> int:
        """Queue an event, and return its weight. If it cannot be stored, a later notice says so."""
        encoded = self.encode(data)
        if kind in DETAIL and reserve.is_spent(self.folder):
            self.note_gap(origin, "The disk is full.")
            return 0
        self._waiting_bytes += weight(len(encoded))
        self._queue(_Event(self.wall_clock(), origin, kind, encoded))
        return weight(len(encoded))

    def note_gap(self, origin: Origin, why: str) -> None:
        """Something could not be stored. The next write that succeeds says so."""
        if self.last_error is None:
            log.warning("the history has a gap: %s", why)
        self.last_error = why
        if origin in self._gaps or len(self._gaps) < _MAX_GAPS:
            self._gaps[origin] += 1

    def hide(self, secrets: Iterable[str]) -> None:
        """Keep these out of all that is stored from now on."""
        self._secrets.update(secrets)
        self.redactor = Redactor(self._secrets)

    @contextlib.contextmanager
    def hiding(self, secrets: list[str]) -> Iterator[None]:
        """For secrets that are of no use after the block."""
        self.hide(secrets)
        try:
            yield
        finally:
            self._secrets -= Counter(secrets)
            self.hide(())

    async def room(self) -> None:
        """Wait until the disk has caught up. Whoever adds many events calls this between them."""
        while self.is_behind:
            await self._wrote.next()

    @property
    def is_behind(self) -> bool:
        return self._waiting_bytes > _MAX_WAITING_BYTES

    def commit(self, work: Callable[[sqlite3.Connection], T]) -> asyncio.Future[T]:
        """Do `work`, which may insert events, durably. The future raises `StorageError`.

        The work is done even if the future is cancelled.
        """
        outcome = unobserved(asyncio.get_running_loop().create_future())
        self._queue(_Change(work, outcome))
        return asyncio.shield(outcome)

    async def flush(self) -> None:
        """Wait until all that has been queued is dealt with."""
        while self._writer is not None:
            await self._wrote.next()

    def encode(self, data: Json) -> bytes:
        """An event's data as it is stored: JSON that any reader takes, and without secrets."""
        return self.redactor.encoded(jsontext.encode(data))

    def _queue(self, entry: _Event | _Change) -> None:
        self._waiting.append(entry)
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_all())

    async def _write_all(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting, self._waiting_bytes = self._waiting, [], 0
                try:
                    await self._write(batch, report_gaps=True)
                    self.last_error = self.last_error if self._gaps else None
                except Exception as error:
                    await self._retry_singly(batch, error)
                self._wrote.fire()
        finally:
            self._writer = None
            self._wrote.fire()

    async def _write(self, batch: list[_Event | _Change], *, report_gaps: bool = False) -> None:
        gaps = self._gaps.copy() if report_gaps else Counter()
        entries = [*map(self._gap_notice, gaps.items()), *batch]
        changes = [entry for entry in batch if isinstance(entry, _Change)]
        results = await self.database.write(lambda db: _apply(db, entries), durable=bool(changes))
        self._gaps -= gaps
        for change, result in zip(changes, results, strict=True):
            change.outcome.set_result(result)
        self.grew.fire()

    async def _retry_singly(self, batch: list[_Event | _Change], error: Exception) -> None:
        """Give up a batch's updates and output, and try the rest one by one."""
        with contextlib.suppress(StorageError):
            await self.database.scrub()
        for entry in batch:
            try:
                if isinstance(entry, _Event) and entry.kind in DETAIL:
                    raise error
                await self._write([entry])
            except Exception as failure:  # Whatever it is, only this entry's owner hears of it.
                if isinstance(entry, _Change):
                    self.last_error = str(failure)
                    entry.outcome.set_exception(failure.with_traceback(None))
                else:
                    self.note_gap(entry.origin, str(failure))

    def _gap_notice(self, gap: tuple[Origin, int]) -> _Event:
        origin, count = gap
        data = notice("not_stored", f"{count} events could not be stored. {self.last_error}")
        return _Event(self.wall_clock(), origin, Kind.NOTICE, self.encode(data))


def _apply(database: sqlite3.Connection, entries: list[_Event | _Change]) -> list[Any]:
    """Return what the changes among `entries` returned."""
    results, detail = [], 0
    for entry in entries:
        if isinstance(entry, _Change):
            results.append(entry.work(database))
        else:
            insert_event(database, *entry)
            detail += weight(len(entry.data)) if entry.kind in DETAIL else 0
    if detail:
        count_detail(database, detail)
    return results
