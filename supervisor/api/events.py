"""The event log, by the page and as a stream."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, model_validator
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from supervisor.agent.lifecycle import Agent
from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.api.routes import Route
from supervisor.door.access.principal import Scope
from supervisor.journal.events import Origin
from supervisor.journal.log import EventLog
from supervisor.journal.reading import MAX_EVENTS, Page, newest_seq, read_back, read_page
from supervisor.protocol import sse
from supervisor.protocol.mcp.shapes import explain
from supervisor.runtime.errors import Problem, StorageError, SupervisorError
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.tasks import first_of
from supervisor.runtime.types import Json

_USUAL_LIMIT = 200
_Cursor = Annotated[int, Field(ge=0, lt=2**63)] | Literal["latest"]


class _Filters(Arguments):
    after: _Cursor = Field(
        0, description="The cursor: an event's seq, the last `next`, or `latest` for from now on."
    )
    before: _Cursor | None = Field(
        None, description="Read backwards: the last events before this seq, `next` or `latest`."
    )
    limit: int | None = Field(None, ge=1, le=MAX_EVENTS, description="How many, at most.")
    wait: float | None = Field(None, ge=0, le=3600, description="Seconds to wait if there is none.")
    conversation_id: str | None = None
    interaction_id: str | None = None

    @model_validator(mode="after")
    def _has_one_direction(self) -> Self:
        if self.before is not None and (self.after or self.wait):
            raise ValueError("before reads backwards, so it goes with neither after nor wait")
        return self


class Events:
    def __init__(self, agent: Agent, log: EventLog, lifetime: Lifetime, heartbeat: float) -> None:
        self._agent = agent
        self._log = log
        self._lifetime = lifetime
        self._heartbeat = heartbeat

    def tool(self) -> Tool:
        async def event_list(arguments: _Filters, call: Call) -> Json:
            """Read what has happened after a cursor: prompts, the agent's steps and output,
            questions, answers and ends. Pass `next` as `after` to go on, or as `before` to go
            further back."""
            after, within = await self._resolve(arguments)
            limit, wait = arguments.limit or _USUAL_LIMIT, arguments.wait or 0
            if arguments.before is not None:
                page = await self._page_before(arguments, within)
            else:
                page = await first_of(
                    read_page(self._log, after, limit=limit, within=within, wait=wait),
                    self._last_page(after, limit, within),
                )
            return success({"events": [e.as_json() for e in page.events], "next": page.next})

        return Tool(event_list, _Filters, needs=Scope.READ)

    def route(self) -> Route:
        return Route("/events", self._respond, needs=Scope.READ, methods=("GET",))

    async def _respond(self, request: Request) -> Response:
        given = dict(request.query_params)
        if last := request.headers.get("last-event-id"):
            given["after"] = last
        try:
            filters = _Filters.model_validate(given)
            after, within = await self._resolve(filters)
            await read_page(self._log, after, limit=1, within=within)  # It checks the cursor.
        except ValidationError as error:
            raise Problem("bad_request", f"Wrong cursor or filter: {explain(error)}") from None
        except StorageError:
            raise
        except SupervisorError as error:
            raise Problem("bad_request", str(error)) from None
        headers = {"content-type": sse.MEDIA_TYPE, **sse.UNBUFFERED}
        if request.method == "HEAD":
            return StreamingResponse((), headers=headers)
        if filters.before is not None:
            return Response(_encode(await self._page_before(filters, within)), headers=headers)
        return StreamingResponse(self._stream(after, within, filters), headers=headers)

    async def _stream(self, after: int, within: Origin, filters: _Filters) -> AsyncIterator[bytes]:
        """It ends after `limit` events, after `wait` seconds without one, or at shutdown."""
        yield sse.HEARTBEAT  # This sends the response's head.
        clock, left = asyncio.get_running_loop().time, filters.limit
        heard_at = clock()
        while left != 0:
            patience = float("inf") if filters.wait is None else heard_at + filters.wait - clock()
            limit, wait = left or MAX_EVENTS, max(min(patience, self._heartbeat), 0)
            events, after = page = await first_of(
                read_page(self._log, after, limit=limit, within=within, wait=wait),
                self._last_page(after, limit, within),
            )
            if events:
                yield _encode(page)
                heard_at, left = clock(), left and left - len(events)
            elif patience <= self._heartbeat or self._lifetime.closing.is_set():
                return
            else:
                yield sse.HEARTBEAT

    async def _page_before(self, filters: _Filters, within: Origin) -> Page:
        before = filters.before if isinstance(filters.before, int) else 2**63 - 1
        limit = filters.limit or _USUAL_LIMIT
        return await read_back(self._log, before, limit=limit, within=within)

    async def _last_page(self, after: int, limit: int, within: Origin) -> Page:
        """At shutdown a reader waits no longer, once the last work has ended."""
        await self._lifetime.closing.wait()
        return await read_page(self._log, after, limit=limit, within=within)

    async def _resolve(self, filters: _Filters) -> tuple[int, Origin]:
        """Raises a `SupervisorError` for an unknown conversation or interaction."""
        interactions, number = self._agent.interactions, None
        if interactions:
            await interactions.opened.wait()
        if filters.conversation_id is not None:
            await self._agent.conversations.find(filters.conversation_id)
        if filters.interaction_id is not None:
            if interactions is None:
                raise SupervisorError("This agent keeps its interactions itself, without events.")
            await interactions.state_of(filters.interaction_id)
            number = int(filters.interaction_id)
        after = await newest_seq(self._log) if filters.after == "latest" else filters.after
        return after, Origin(filters.conversation_id, number)


def _encode(page: Page) -> bytes:
    return b"".join(sse.encode(event.encode(), id=event.seq) for event in page.events)
