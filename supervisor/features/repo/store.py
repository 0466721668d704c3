"""What is known of each checkout, and of what became of its work."""

import dataclasses
import json
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from supervisor.runtime.database import Database

_MIGRATIONS = ["CREATE TABLE checkouts (conversation TEXT PRIMARY KEY, record TEXT NOT NULL)"]
_MAX_GONE = 500


class Stage(StrEnum):
    MAKING = "making"  # It holds no work yet.
    OPEN = "open"
    LEFT = "left"  # Its conversation is closed, and it holds what no branch has.
    REMOVING = "removing"  # Its work is safe.
    GONE = "gone"
    WORKSPACE = "workspace"  # This is no checkout, but the clone in which `main` works.


@dataclass
class Record:
    conversation: str
    stage: Stage
    branch: str = ""
    title: str = ""
    name: str = ""  # Of its work tree's folder.
    prefix: str = ""
    base: str = ""
    target: str | None = None  # The branch that it started from.
    author: list[str] = field(default_factory=list)
    hooks: str | None = None  # The user's core.hooksPath.
    included: dict[str, str] = field(default_factory=dict)  # The ignored files, with their blobs.
    notes: list[str] = field(default_factory=list)  # On how it started.
    is_set_up: bool = False
    has_begun: bool = False
    size: int = 0
    keeping: dict[str, str] | None = None  # A merge that has begun, and must be finished.
    kept_at: float | None = None
    remote_branch: str | None = None
    pushed: list[str] = field(default_factory=list)  # The remote has one of these, if it is ours.
    published_at: float | None = None
    url: str | None = None
    saved_as: str | None = None  # The user's branch that has it since it was dropped.


class Store:
    """Making it blocks. Everything here raises `StorageError`."""

    def __init__(self, state_dir: Path) -> None:
        self._database = Database(state_dir / "checkouts.sqlite3", _MIGRATIONS)
        rows = self._database.read_now("SELECT record FROM checkouts ORDER BY rowid")
        stored = (json.loads(text) for (text,) in rows)
        self.records = {
            each["conversation"]: Record(**each | {"stage": Stage(each["stage"])})
            for each in stored
        }
        self.close = self._database.close

    def at(self, *stages: Stage) -> list[Record]:
        return [record for record in self.records.values() if record.stage in stages]

    async def save(self, record: Record, **changes: Any) -> None:
        vars(record).update(changes)
        self.records[record.conversation] = record
        row = record.conversation, json.dumps(dataclasses.asdict(record))
        await self._database.write(
            lambda database: database.execute("REPLACE INTO checkouts VALUES (?, ?)", row),
            durable=True,
        )
        for old in self.at(Stage.GONE)[:-_MAX_GONE]:
            await self.delete(old)

    async def delete(self, record: Record) -> None:
        self.records.pop(record.conversation, None)
        query = "DELETE FROM checkouts WHERE conversation = ?"
        await self._database.write(
            lambda db: db.execute(query, [record.conversation]), durable=False
        )
