"""The demo agent's interaction tools, around whatever does the work. It keeps nothing on disk."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from supervisor.bundled.stdio import Tool, ToolError
from supervisor.protocol.interactions import AWAIT, CANCEL, LIST, START, STATUS, VIEWS
from supervisor.runtime.types import Json, timestamp

_STATES = ("pending", "completed", "cancelled", "rejected")
_ID = {"interactionId": f"The id that {START} returned."}
_PAGE: dict[str, Json] = {
    "limit": {"type": "integer", "description": "How many, from 1 to 1000. By default 50."},
    "before": {"type": "string", "description": "Only those older than this id."},
    "state": {"type": "string", "enum": list(_STATES)},
}
_MAX_KEPT = 100_000
_SUMMARY_CHARACTERS = 200


@dataclass
class _Interaction:
    summary: str
    work: asyncio.Future[Any]
    started: float = field(default_factory=time.time)
    ended: float | None = None

    @property
    def state(self) -> str:
        if not self.work.done():
            return "pending"
        if self.work.cancelled():
            return "cancelled"
        return "rejected" if self.work.exception() else "completed"


class Host:
    """`work` returns an interaction's value, or raises `ToolError` to reject it."""

    def __init__(self, work: Callable[[str], Awaitable[Any]], views: list[Json]) -> None:
        self._work = work
        self._views = views
        self._ids = itertools.count()
        self._kept: dict[str, _Interaction] = {}

    def tools(self) -> list[Tool]:
        return [
            Tool(START, "Start an interaction.", self.start, {"input": "What to do."}),
            Tool(AWAIT, "Wait for an interaction's value.", self.wait, _ID),
            Tool(CANCEL, "Cancel an interaction.", self.cancel, _ID),
            Tool(STATUS, "Tell an interaction's state.", self.status, _ID),
            Tool(LIST, "List interactions, newest first.", self.newest, options=_PAGE),
            Tool(VIEWS, "List the web views. The first is the default.", self.views),
        ]

    async def start(self, text: str) -> Json:
        ident, work = str(next(self._ids)), asyncio.ensure_future(self._work(text))
        self._kept[ident] = interaction = _Interaction(text[:_SUMMARY_CHARACTERS], work)
        work.add_done_callback(lambda _: setattr(interaction, "ended", time.time()))
        work.add_done_callback(lambda _: interaction.state)  # Nobody else may ask for a failure.
        if len(self._kept) > _MAX_KEPT:
            self._kept.pop(next(iter(self._kept))).work.cancel()
        return {"interactionId": ident}

    async def wait(self, ident: str) -> Json:
        work = self._find(ident).work
        await asyncio.wait([work])
        if work.cancelled():
            raise ToolError(f"Interaction {ident} was cancelled.")
        if error := work.exception():
            raise ToolError(f"Interaction {ident} was rejected. {error}")
        return {"value": work.result()}

    async def cancel(self, ident: str) -> Json:
        work = self._find(ident).work
        active = not work.done() and work.cancel()
        await asyncio.wait([work])
        return {"cancelled": work.cancelled(), "wasActive": active}

    async def status(self, ident: str) -> Json:
        return {"state": self._find(ident).state}

    async def newest(
        self, limit: int = 50, before: str | None = None, state: str | None = None
    ) -> Json:
        if not 1 <= limit <= 1000 or state not in (None, *_STATES):
            states = ", ".join(_STATES)
            raise ToolError(f"The limit is from 1 to 1000, and the states are {states}.")
        below = int(before) if before and before.isdecimal() else float("inf")
        rows = (
            {"interactionId": ident, "state": each.state, "input": each.summary}
            | {
                "startedAt": timestamp(each.started),
                "endedAt": each.ended and timestamp(each.ended),
            }
            for ident, each in reversed(self._kept.items())
            if int(ident) < below and state in (None, each.state)
        )
        return {"interactions": list(itertools.islice(rows, limit))}

    async def views(self) -> Json:
        return {"views": self._views}

    def _find(self, ident: str) -> _Interaction:
        if ident not in self._kept:
            raise ToolError(f"Unknown interaction {ident[:100]!r}. Ids come from {START}.")
        return self._kept[ident]
