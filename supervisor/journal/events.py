"""An event: what it is, how it is stored, and how it is written out."""

import json
import sqlite3
from enum import StrEnum
from typing import NamedTuple

from supervisor.runtime.types import Json, timestamp


class Kind(StrEnum):
    PROMPT = "prompt"
    STEER = "steer"
    UPDATE = "update"
    OUTPUT = "output"
    QUESTION = "question"
    ANSWER = "answer"
    NOTICE = "notice"  # The supervisor's own word, as when something could not be kept.
    END = "end"


# These make up the bulk of the log, and count toward `[agent] history_mb`.
DETAIL = (Kind.UPDATE, Kind.OUTPUT, Kind.STEER)
DETAIL_TOTAL = "detail bytes"  # The note that holds their weight.
_ROW_BYTES = 64  # About what a row and its index entries take, besides the data.


class Origin(NamedTuple):
    """Where an event belongs. What an agent does between turns is in no interaction."""

    conversation: str | None = None
    interaction: int | None = None

    def as_json(self) -> Json:
        interaction = None if self.interaction is None else str(self.interaction)
        return {"conversationId": self.conversation, "interactionId": interaction}


NOWHERE = Origin()


class Event(NamedTuple):
    seq: int
    time: float
    conversation: str | None
    interaction: int | None
    kind: str
    data: bytes  # A JSON object, which is passed on without being parsed.

    def encode(self) -> bytes:
        origin = Origin(self.conversation, self.interaction).as_json()
        head = {"seq": self.seq, "time": timestamp(self.time), **origin, "kind": self.kind}
        return b'%b, "data": %b}' % (json.dumps(head).encode()[:-1], self.data)

    def as_json(self) -> Json:
        event: Json = json.loads(self.encode())
        return event


def weight(data_bytes: int) -> int:
    """How much an event counts toward `[agent] history_mb`."""
    return data_bytes + _ROW_BYTES


def insert_event(
    database: sqlite3.Connection, time: float, origin: Origin, kind: Kind, data: bytes
) -> None:
    row = (time, origin.conversation, origin.interaction, kind.value, data)
    database.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", row)


def count_detail(database: sqlite3.Connection, change: int) -> None:
    database.execute(
        "INSERT INTO notes VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value",
        (DETAIL_TOTAL, change),
    )


def notice(code: str, text: str, **more: object) -> Json:
    """The data of a `notice`."""
    return {"code": code, "text": text, **more}
