"""The interaction tools, around whatever does the work."""

import asyncio
import sys
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from supervisor.bundled.output import Output
from supervisor.bundled.stdio import Tool, ToolError, report_progress
from supervisor.bundled.store import InteractionStore, Record
from supervisor.protocol.interactions import AWAIT, CANCEL, LIST, START, STATUS, VIEWS
from supervisor.runtime.errors import StorageError
from supervisor.runtime.types import Json

# Returns the value, or None if the output is the value. Raises `ToolError` to reject.
Work = Callable[[str, Output], Awaitable[Any]]

_STATES = ("pending", "completed", "cancelled", "rejected")
_ID = {"interactionId": f"The id that {START} returned."}
_PAGE: dict[str, Json] = {
    "limit": {"type": "integer", "description": "How many, from 1 to 1000. By default 50."},
    "before": {"type": "string", "description": "Only those older than this id."},
    "state": {"type": "string", "enum": list(_STATES)},
}
_STREAM_PAUSE_SECONDS = 0.05
_STORE_PAUSE_SECONDS = 0.5


@dataclass
class _Run:
    output: Output
    work: asyncio.Task[Any]
    stored: asyncio.Task[None]


class Host:
    def __init__(
        self,
        work: Work,
        store: InteractionStore,
        views: Callable[[], Awaitable[list[Json]]],
        *,
        concurrency: int,
        queue: int,
        output_limit: int,
    ) -> None:
        self._work = work
        self._store = store
        self._views = views
        self._turns = asyncio.Semaphore(concurrency)
        self._most_open = concurrency + queue
        self._output_limit = output_limit
        self._open: dict[str, _Run] = {}

    def tools(self) -> list[Tool]:
        return [
            Tool(START, "Start an interaction.", self.start, {"input": "What to do."}),
            Tool(
                AWAIT, "Wait for an interaction's value. Output comes as progress.", self.wait, _ID
            ),
            Tool(CANCEL, "Cancel an interaction.", self.cancel, _ID),
            Tool(STATUS, "Tell an interaction's state.", self.status, _ID),
            Tool(LIST, "List interactions, newest first.", self.newest, options=_PAGE),
            Tool(VIEWS, "List the web views. The first is the default.", self.views),
        ]

    async def start(self, text: str) -> Json:
        if len(self._open) >= self._most_open:
            raise ToolError(f"The queue is full: {len(self._open)} are open ([agent] queue).")
        ident, output = self._store.add(text), Output(self._output_limit)
        work = asyncio.create_task(self._take_turn(text, output))
        self._open[ident] = _Run(output, work, asyncio.create_task(self._keep(ident, work)))
        return {"interactionId": ident}

    async def wait(self, ident: str) -> Json:
        if run := self._open.get(ident):
            await _stream(run)
        record = self._find(ident)
        if record.state == "cancelled":
            raise ToolError(f"Interaction {ident} was cancelled.")
        if record.state == "rejected":
            raise ToolError(f"Interaction {ident} was rejected. {record.outcome}")
        return dict(record.outcome)

    async def cancel(self, ident: str) -> Json:
        active = False
        if run := self._open.get(ident):
            # Cancelling it twice would interrupt its clean-up.
            active = not run.work.cancelling() and run.work.cancel()
            await asyncio.wait([run.stored])
        return {"cancelled": self._find(ident).state == "cancelled", "wasActive": active}

    async def status(self, ident: str) -> Json:
        return {"state": self._find(ident).state}

    async def newest(
        self, limit: int = 50, before: str | None = None, state: str | None = None
    ) -> Json:
        if not 1 <= limit <= 1000 or state not in (None, *_STATES):
            raise ToolError(
                f"The limit is from 1 to 1000, and the states are {', '.join(_STATES)}."
            )
        return {"interactions": self._store.newest(limit, before, state)}

    async def views(self) -> Json:
        return {"views": await self._views()}

    def _find(self, ident: str) -> Record:
        if (record := self._store.find(ident)) is None:
            raise ToolError(f"Unknown interaction {ident[:100]!r}. Ids come from {START}.")
        return record

    async def _take_turn(self, text: str, output: Output) -> Json:
        async with self._turns:
            value = await self._work(text, output)
        if value is not None:
            return {"value": value}
        return {"value": output.since(0), **({"truncated": True} if output.truncated else {})}

    async def _keep(self, ident: str, work: asyncio.Task[Any]) -> None:
        """An interaction stays pending until its end is on disk, so no result is seen and lost."""
        await asyncio.wait([work])
        if work.cancelled():
            record = Record("cancelled", None)
        elif error := work.exception():
            if not isinstance(error, ToolError):
                traceback.print_exception(error)
            record = Record("rejected", str(error) or repr(error))
        else:
            record = Record("completed", work.result())
        while ident in self._open:
            try:
                self._store.finish(ident, record)
                del self._open[ident]
            except StorageError as failure:
                print(f"interaction {ident} waits to be stored: {failure}", file=sys.stderr)
                await asyncio.sleep(_STORE_PAUSE_SECONDS)


async def _stream(run: _Run) -> None:
    """Report a run's output until it is over. Giving up on this leaves the run going."""
    output, position = run.output, 0
    while position < output.length or not run.stored.done():
        if position < output.length:
            report_progress(output.length, output.since(position))
            position = output.length
            await asyncio.wait([run.stored], timeout=_STREAM_PAUSE_SECONDS)
        else:
            await asyncio.wait([run.stored, output.news()], return_when=asyncio.FIRST_COMPLETED)
