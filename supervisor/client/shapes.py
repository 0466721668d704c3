"""The types of the JSON objects that a client returns. At run time they are plain dicts."""

from typing import NotRequired, TypedDict

from supervisor.runtime.types import Json


class Event(TypedDict):
    seq: int
    time: str
    conversationId: str | None
    interactionId: str | None
    kind: str
    data: Json


class Option(TypedDict):
    id: str
    label: str


class Question(TypedDict):
    id: str
    kind: str
    title: str
    detail: str
    options: list[Option]
    schema: NotRequired[Json]
    conversationId: str | None
    interactionId: str | None
    expiresAt: str
