"""What each interaction did, for its receipt. Unlike its updates, this is never pruned."""

import asyncio
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from supervisor.journal.events import Origin
from supervisor.journal.log import EventLog
from supervisor.runtime.errors import StorageError
from supervisor.runtime.types import Json

MAX_OF_A_KIND = 1000  # For one interaction.
_MORE = ""  # The name of a row that stands for all those past the limit.


class Action(StrEnum):
    """Each kind has a limit of its own, so that no flood of one can push out another."""

    TOOL_CALL = "tool call"
    GATEWAY_CALL = "gateway call"  # It was a read, or it was never sent.
    GATEWAY_WRITE = "gateway write"
    HOST = "host"
    REFUSED_HOST = "refused host"
    USAGE = "usage"
    REPORT = "report"  # The agent's own figures for its session.
    VIEW = "view"
    QUESTION = "question"  # Its event was pruned.
    FILE = "file"  # Its snapshots went with its checkout.
    RECORDING = "witness"  # A feature that can be turned off was recording its part.


class Entry(NamedTuple):
    interaction: int
    kind: Action
    name: str  # It tells this action from the interaction's others of its kind.
    data: bytes
    amounts: Mapping[str, int] = {}  # These are added to what is stored under that name.


class Recorded(NamedTuple):
    """One interaction's actions, in the order in which they began."""

    rows: list[tuple[str, str, bytes]]  # The kind, the name and the data.

    def of_kind(self, *kinds: Action) -> list[Json]:
        """`{"truncated": true}` stands for any past the limit."""
        return [
            {"truncated": True} if name == _MORE else {"shared": False} | json.loads(data)
            for kind, name, data in self.rows
            if kind in kinds
        ]

    def counted(self, kind: Action) -> list[Json]:
        """A row that has nothing but amounts stands for any past the limit."""
        return [json.loads(data) for each, _, data in self.rows if each == kind]

    def report(self) -> Json | None:
        return next(iter(self.counted(Action.REPORT)), None)

    def hosts(self) -> list[Json]:
        kinds = {Action.HOST.value: True, Action.REFUSED_HOST.value: False}
        return [
            {"host": "*", "port": None, "allowed": kinds[kind], "shared": False} | json.loads(data)
            for kind, _, data in self.rows
            if kind in kinds
        ]

    def outside_effects(self) -> list[Json]:
        """What it did beyond the workspace's files, which no undo can take back."""
        reached = (each for each in self.hosts() if each["allowed"] is not False)
        return [*self.of_kind(Action.GATEWAY_WRITE), *reached]

    def was_recording(self, part: str) -> bool:
        return any(each.get("part") == part for each in self.of_kind(Action.RECORDING))


class Actions:
    """What happens outside any interaction is on no receipt."""

    def __init__(self, events: EventLog) -> None:
        self._events = events
        self._waiting: dict[tuple[int, Action, str], Entry] = {}
        self._writer: asyncio.Task[None] | None = None

    def note(self, origin: Origin, kind: Action, name: str, data: Json, **amounts: int) -> None:
        """Add an action, or replace the one of this name. `amounts` are added to that one's."""
        if origin.interaction is None:
            return
        key, total = (origin.interaction, kind, name), Counter(amounts)
        if earlier := self._waiting.get(key):
            total.update(earlier.amounts)
        self._waiting[key] = Entry(*key, self._events.encode(data), total)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())

    def note_recording(self, origin: Origin, part: str) -> None:
        """Settings change between starts, and a part that was off must not look empty later."""
        self.note(origin, Action.RECORDING, part, {"part": part})

    async def flush(self) -> None:
        if self._writer:
            await asyncio.wait([self._writer])

    async def of_interaction(self, number: int) -> Recorded:
        await self._write()
        query = "SELECT kind, name, data FROM actions WHERE interaction = ? ORDER BY rowid"
        return Recorded(await self._events.database.read(query, number))

    async def last_report(self, conversation: str) -> Json | None:
        """From its last few interactions, as a long conversation may have none at all."""
        await self._write()
        rows = await self._events.database.read(
            "SELECT data FROM actions WHERE kind = 'report' AND interaction IN (SELECT id FROM "
            "interactions WHERE conversation = ? ORDER BY id DESC LIMIT 20) "
            "ORDER BY interaction DESC LIMIT 1",
            conversation,
        )
        return json.loads(rows[0][0]) if rows else None

    async def usage_of_day(self, day: str) -> list[tuple[int, Json]]:
        """Each row of usage whose name begins with `day`, after its interaction."""
        await self._write()
        query = (
            "SELECT interaction, data FROM actions WHERE kind = 'usage' AND name BETWEEN ? AND ?"
        )
        rows = await self._events.database.read(query, f"={day}", f"={day}~")
        return [(number, json.loads(data)) for number, data in rows]

    async def _write_all(self) -> None:
        while self._waiting:
            await self._write()

    async def _write(self) -> None:
        batch, self._waiting = list(self._waiting.values()), {}
        try:
            if batch:
                await self._events.database.write(lambda db: store(db, batch), durable=False)
        except StorageError as error:
            for entry in batch:
                self._events.note_gap(Origin(None, entry.interaction), str(error))


def store(database: sqlite3.Connection, entries: Iterable[Entry]) -> None:
    """Add actions within a transaction."""
    find = "SELECT data FROM actions WHERE interaction = ? AND kind = ? AND name = ?"
    count = "SELECT count(*) FROM actions WHERE interaction = ? AND kind = ?"
    for interaction, kind, name, data, amounts in entries:
        key = (interaction, kind.value, f"={name}")
        known = database.execute(find, key).fetchone()
        if not known and database.execute(count, key[:2]).fetchone()[0] >= MAX_OF_A_KIND:
            key, data = (*key[:2], _MORE), b"{}"
            known = database.execute(find, key).fetchone()
        if amounts:
            before = json.loads(known[0]) if known else {}
            sums = {unit: before.get(unit, 0) + amount for unit, amount in amounts.items()}
            data = json.dumps(json.loads(data) | sums).encode()
        database.execute(
            "INSERT INTO actions VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET data = ?4",
            (*key, data),
        )
