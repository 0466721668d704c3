"""Reading the event log from a cursor. A reader holds one page at a time, however slow it is."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Collection
from typing import NamedTuple

from supervisor.journal.events import NOWHERE, Event, Origin
from supervisor.journal.log import EventLog
from supervisor.runtime.errors import SupervisorError

MAX_EVENTS = 1000
_PAGE_BYTES = 1024 * 1024  # A page ends with the event that takes it past this.


class UnknownCursor(SupervisorError):
    pass


class Page(NamedTuple):
    events: list[Event]
    next: int  # The cursor from which to go on.


async def read_page(
    log: EventLog,
    after: int,
    *,
    limit: int = MAX_EVENTS,
    within: Origin = NOWHERE,
    kinds: Collection[str] = (),
    wait: float = 0,
) -> Page:
    """The events after `after` that match. If there are none, wait `wait` seconds for one."""
    deadline = asyncio.get_running_loop().time() + wait
    while True:
        with contextlib.closing(log.grew.next()) as news:
            page = await log.database.inspect(
                lambda database: _select(database, after, limit, within, kinds),  # noqa: B023
                Page([], 0),
            )
            if page.next < after:
                raise UnknownCursor(
                    f"The cursor {after} is unknown here: the newest event is {page.next}. "
                    "Start again from 0."
                )
            if page.events or not wait:
                return page
            after = page.next
            try:
                async with asyncio.timeout_at(deadline):
                    await news
            except TimeoutError:
                return page


async def read_back(
    log: EventLog, before: int, *, limit: int = MAX_EVENTS, within: Origin = NOWHERE
) -> Page:
    """The last events before `before` that match, oldest first. `next` is 0 at the log's start."""

    def select(database: sqlite3.Connection) -> Page:
        events, is_full = _take(database, "seq < ?", before, "DESC", limit, within, ())
        return Page(events[::-1], events[-1].seq if is_full else 0)

    return await log.database.inspect(select, Page([], 0))


async def newest_seq(log: EventLog) -> int:
    return await log.database.inspect(_newest, 0)


def _select(
    database: sqlite3.Connection, after: int, limit: int, within: Origin, kinds: Collection[str]
) -> Page:
    events, is_full = _take(database, "seq > ?", after, "ASC", limit, within, kinds)
    return Page(events, events[-1].seq if is_full else _newest(database))


def _take(
    database: sqlite3.Connection,
    bound: str,
    cursor: int,
    order: str,
    limit: int,
    within: Origin,
    kinds: Collection[str],
) -> tuple[list[Event], bool]:
    """Up to a page of events from the cursor on, and whether they fill it."""
    # The + keeps SQLite from the conversation's index when the interaction's is the narrower one.
    narrower = "+" if within.interaction is not None else ""
    filters = {
        bound: cursor,
        f"{narrower}conversation = ?": within.conversation,
        "interaction = ?": within.interaction,
    }
    given = {clause: value for clause, value in filters.items() if value is not None}
    of_kinds = f"AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
    query = f"SELECT * FROM events WHERE {' AND '.join(given)} {of_kinds} ORDER BY seq {order}"
    events, size = [], 0
    with contextlib.closing(database.execute(query, [*given.values(), *kinds])) as rows:
        for event in map(Event._make, rows):
            events.append(event)
            size += len(event.data)
            if len(events) == limit or size > _PAGE_BYTES:
                return events, True
    return events, False


def _newest(database: sqlite3.Connection) -> int:
    row = database.execute("SELECT seq FROM sqlite_sequence WHERE name = 'events'").fetchone()
    return int(row[0]) if row else 0
