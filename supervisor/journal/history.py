"""The record of interactions. Rows are never deleted, so no id comes twice."""

import asyncio
import json
import sqlite3
from collections.abc import Iterable
from typing import Any, NamedTuple

from supervisor.journal.events import Kind, Origin, insert_event
from supervisor.journal.log import EventLog
from supervisor.journal.search import Search
from supervisor.runtime import reserve
from supervisor.runtime.errors import StorageError, SupervisorError
from supervisor.runtime.types import Json, timestamp

CUT_OFF = "It was cut off when the agent stopped, and is not run again."

INPUT_CHARACTERS = 100_000  # The record holds this much, and one more to show that it goes on.

_SUMMARY_CHARACTERS = 200
_PROMPT_CHARACTERS = 1024 * 1024  # An event holds this much of an input, until it is pruned.
_ERROR_CHARACTERS = 4000


class Ending(NamedTuple):
    state: str  # `completed`, `cancelled` or `rejected`.
    outcome: Any = None  # The result of an await, or why there is none.


_ABANDONED = Ending("rejected", CUT_OFF)


class Imported(NamedTuple):
    """An interaction from a release that kept them in a file of the agent's."""

    origin: Origin
    started: float
    ended: float
    input: str
    ending: Ending


class History:
    """Everything here raises `StorageError`, but for `finish`."""

    def __init__(self, log: EventLog) -> None:
        self.search = Search(log)
        self._log = log
        self._database = log.database
        # These have ended, and are still pending on disk.
        query = "SELECT conversation, id FROM interactions WHERE state = 'pending'"
        self._abandoned = {row[1]: Origin(*row) for row in self._database.read_now(query)}

    async def begin(self, conversation: str, text: str, by: str, **more: object) -> Origin:
        """`more` goes into its event."""
        await asyncio.to_thread(reserve.fill, self._log.folder)
        text = self._log.redactor.without_tokens(text)
        now, prompt = self._log.wall_clock(), self._prompt(text, by=by, **more)

        def begin(database: sqlite3.Connection) -> Origin | None:
            closed = "SELECT 1 FROM conversations WHERE id = ? AND closed"
            if database.execute(closed, [conversation]).fetchone():
                return None
            query = "SELECT coalesce(max(id) + 1, 0) FROM interactions"
            origin = Origin(conversation, database.execute(query).fetchone()[0])
            _insert(database, origin, now, text[: INPUT_CHARACTERS + 1], prompt)
            return origin

        if (origin := await self._log.commit(begin)) is None:
            raise SupervisorError(f"The conversation {conversation} is closed.")
        return origin

    async def finish(self, origin: Origin, ending: Ending) -> None:
        """No result is shown that is not on disk. One that does not fit becomes a rejection."""
        assert origin.interaction is not None
        try:
            await self._store(origin, ending)
        except StorageError as error:
            if ending.state == "completed":
                end = str(ending.outcome.get("value"))[-1000:]
                why = f"It finished, but its result could not be stored. {error} It ended:\n{end}"
                await self.finish(origin, Ending("rejected", why))
            else:
                self._abandoned[origin.interaction] = origin

    async def close_abandoned(self) -> None:
        for ident, origin in list(self._abandoned.items()):
            await self._store(origin, _ABANDONED)
            self._abandoned.pop(ident, None)

    async def state_of(self, ident: int) -> str | None:
        if ident in self._abandoned:
            return _ABANDONED.state
        rows = await self._database.read("SELECT state FROM interactions WHERE id = ?", ident)
        return rows[0][0] if rows else None

    async def ending_of(self, ident: int) -> Ending | None:
        """Its state is `pending` if it has not ended. None if there is no such interaction."""
        if ident in self._abandoned:
            return _ABANDONED
        query = (
            "SELECT state, outcome FROM interactions JOIN interaction_texts USING (id) WHERE id = ?"
        )
        rows = await self._database.read(query, ident)
        return Ending(rows[0][0], json.loads(rows[0][1])) if rows else None

    async def conversation_of(self, ident: int) -> str:
        query = "SELECT conversation FROM interactions WHERE id = ?"
        ((conversation,),) = await self._database.read(query, ident)
        return str(conversation)

    async def input_of(self, ident: int, characters: int) -> str:
        query = "SELECT substr(input, 1, ?) FROM interaction_texts WHERE id = ?"
        ((text,),) = await self._database.read(query, characters, ident)
        return str(text)

    async def summary_of(self, ident: int) -> str | None:
        """The start of its input."""
        rows = await self._database.read("SELECT summary FROM interactions WHERE id = ?", ident)
        return rows[0][0] if rows else None

    async def newest(
        self,
        limit: int,
        before: str | None,
        state: str | None,
        conversation: str | None,
        query: str | None = None,
    ) -> list[Json]:
        abandoned = set(self._abandoned)
        states = "state IN (?, 'pending')" if abandoned else "state = ?"
        filters = {"id < ?": before, states: state, "conversation = ?": conversation}
        given = {clause: value for clause, value in filters.items() if value is not None}
        excerpts = None if query is None else await self.search.find(query, given, limit)
        if excerpts is not None:
            given = {"id IN (SELECT value FROM json_each(?))": json.dumps(list(excerpts))}
        rows = await self._database.read(
            "SELECT id, conversation, state, summary, started, ended, pruned FROM interactions "
            f"WHERE {' AND '.join(given) or 1} ORDER BY id DESC LIMIT ?",
            *given.values(),
            limit,
        )
        listed = []
        for ident, conversation, stored, summary, started, ended, pruned in rows:
            if ident in abandoned:
                ended, stored = self._log.wall_clock(), _ABANDONED.state
            row = {"interactionId": str(ident), "state": stored, "input": summary}
            row |= {"startedAt": timestamp(started), "endedAt": ended and timestamp(ended)}
            row |= {"conversationId": conversation, **({"pruned": True} if pruned else {})}
            row |= {"excerpt": excerpts[ident]} if excerpts else {}
            listed += [row] if state in (None, stored) else []
        return listed

    async def add_imported(self, interactions: Iterable[Imported]) -> None:
        """Add them under their own ids. One that is here already is left as it is."""

        def add(database: sqlite3.Connection) -> None:
            for origin, started, ended, text, ending in interactions:
                known = "SELECT 1 FROM interactions WHERE id = ?"
                if not database.execute(known, [origin.interaction]).fetchone():
                    _insert(database, origin, started, text, self._prompt(text))
                    _update(database, origin, ended, ending, self._end(ending, imported=True))

        await self._log.commit(add)
        self.search.is_behind = True

    async def _store(self, origin: Origin, ending: Ending) -> None:
        now, end = self._log.wall_clock(), self._end(ending)
        await self._log.commit(lambda database: _update(database, origin, now, ending, end))
        self.search.is_behind = True

    def _prompt(self, text: str, **more: object) -> bytes:
        cut = {"truncated": True} if len(text) > _PROMPT_CHARACTERS else {}
        return self._log.encode({"text": text[:_PROMPT_CHARACTERS], **more, **cut})

    def _end(self, ending: Ending, **more: bool) -> bytes:
        """The value is not repeated in the event: it is in the updates or the output."""
        data: Json = {"state": ending.state, **more}
        if ending.state == "rejected":
            data["error"] = self._log.redactor.text(ending.outcome)[:_ERROR_CHARACTERS]
        elif ending.state == "completed":
            data |= {k: v for k, v in ending.outcome.items() if k in ("truncated", "stopReason")}
        return self._log.encode(data)


def _insert(
    database: sqlite3.Connection, origin: Origin, time: float, text: str, prompt: bytes
) -> None:
    database.execute(
        "INSERT INTO interactions VALUES (?, ?, 'pending', ?, NULL, 0, ?)",
        (origin.interaction, origin.conversation, time, text[:_SUMMARY_CHARACTERS]),
    )
    row = (origin.interaction, text)
    database.execute("INSERT INTO interaction_texts VALUES (?, 'null', ?)", row)
    insert_event(database, time, origin, Kind.PROMPT, prompt)


def _update(
    database: sqlite3.Connection, origin: Origin, time: float, ending: Ending, end: bytes
) -> None:
    query = "UPDATE interactions SET state = ?, ended = ? WHERE id = ? AND state = 'pending'"
    if database.execute(query, (ending.state, time, origin.interaction)).rowcount:
        row = (json.dumps(ending.outcome), origin.interaction)
        database.execute("UPDATE interaction_texts SET outcome = ? WHERE id = ?", row)
        insert_event(database, time, origin, Kind.END, end)
