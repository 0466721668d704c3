"""What each interaction did, for its receipt. Unlike its updates, this is never pruned."""

import asyncio
import json
import logging
import sqlite3
from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from supervisor.journal.log import EventLog
from supervisor.runtime.errors import StorageError
from supervisor.runtime.types import Json

log = logging.getLogger(__name__)

_MOST_OF_A_KIND = 1000  # For one interaction.
_MOST_UNSTORED = 10_000
_MORE = ""  # The key of a row that stands for all those past the limit.


class Action(StrEnum):
    """Each kind has a limit of its own, so that no flood of other calls can push out a write."""

    TOOL_CALL = "tool call"
    GATEWAY_CALL = "gateway call"  # It was a read, or it was never sent.
    GATEWAY_WRITE = "gateway write"
    VIEW = "view"
    QUESTION = "question"  # Its event is another interaction's or nobody's, or was pruned.
    WITNESS = "witness"  # Something was recording this part of the receipt.


_Key = tuple[int, str, str]  # The interaction, the kind, and the action's own name.


class Recorded(NamedTuple):
    """One interaction's actions, in the order in which they began."""

    rows: list[tuple[str, str, bytes]]  # The kind, the name and the data.

    def of_kind(self, *kinds: Action) -> list[Json]:
        """`{"truncated": true}` stands for any past the limit."""
        return [
            {"truncated": True} if name == _MORE else json.loads(data)
            for kind, name, data in self.rows
            if kind in kinds
        ]


class Actions:
    def __init__(self, events: EventLog) -> None:
        self._events = events
        self._unstored: dict[_Key, bytes] = {}
        self._writer: asyncio.Task[None] | None = None

    def note(self, interactions: Collection[int], kind: Action, name: str, data: Json) -> None:
        """Add an action, or replace the one of this name.

        If several interactions may have been its cause, each gets it, marked as shared.
        """
        encoded = self._events.encode({"shared": len(interactions) > 1, **data})
        for interaction in interactions:
            fits = len(self._unstored) < _MOST_UNSTORED
            self._unstored[interaction, kind.value, f"={name}" if fits else _MORE] = encoded
        if self._unstored and (self._writer is None or self._writer.done()):
            self._writer = asyncio.create_task(self.flush())

    async def flush(self) -> None:
        """What cannot be stored now is kept, and tried again with the next action."""
        while batch := dict(self._unstored):
            try:
                await self._events.database.write(lambda db: _store(db, batch), durable=False)
            except StorageError as error:
                log.warning("a receipt may have a gap: %s", error)
                return
            self._unstored = {k: v for k, v in self._unstored.items() if batch.get(k) != v}

    async def of_interaction(self, number: int) -> Recorded:
        await self.flush()
        query = (
            "SELECT interaction, kind, name, data FROM actions WHERE interaction = ? ORDER BY rowid"
        )
        rows = await self._events.database.read(query, number)
        found = {tuple(key): data for *key, data in rows} | self._unstored
        return Recorded(
            [(kind, name, data) for (owner, kind, name), data in found.items() if owner == number]
        )


def store_action(
    database: sqlite3.Connection, interaction: int, kind: Action, name: str, data: Json
) -> None:
    """Add an action within a transaction. `data` comes from an event, so it holds no secret."""
    _store(database, {(interaction, kind.value, f"={name}"): json.dumps(data).encode()})


def _store(database: sqlite3.Connection, batch: dict[_Key, bytes]) -> None:
    change = "UPDATE actions SET data = ? WHERE interaction = ? AND kind = ? AND name = ?"
    count = "SELECT count(*) FROM actions WHERE interaction = ? AND kind = ?"
    for (interaction, kind, name), data in batch.items():
        if not database.execute(change, (data, interaction, kind, name)).rowcount:
            fits = database.execute(count, (interaction, kind)).fetchone()[0] < _MOST_OF_A_KIND
            row = (interaction, kind, name if fits else _MORE, data)
            database.execute("INSERT OR IGNORE INTO actions VALUES (?, ?, ?, ?)", row)
