"""MCP's streamable HTTP transport, in which each POST has its own answer."""

import asyncio
import contextlib
from collections.abc import Callable

import httpx

from supervisor.protocol import jsonrpc, sse
from supervisor.protocol.jsonrpc import Id, Message, Request, Response
from supervisor.protocol.mcp.channel import Notify, OnSend
from supervisor.protocol.mcp.constants import MCP_PROTOCOL_VERSION_HEADER
from supervisor.protocol.mcp.http_answers import (
    HttpRefusal,
    as_message,
    is_stream,
    message_in_event,
    read_events,
    read_refusal,
)
from supervisor.protocol.mcp.http_channel import HttpChannel, result_of
from supervisor.protocol.mcp.http_endpoint import Endpoint, Interrupted, Purpose
from supervisor.protocol.mcp.http_rules import routing_headers
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.fetch import read_body
from supervisor.runtime.types import Json

_SESSION = "mcp-session-id"
_ACCEPT = {"accept": f"application/json, {sse.MEDIA_TYPE}"}
_REOPEN_SECONDS = 5.0
_RESUME_SECONDS = 0.5  # This is the pause before resuming, unless the stream names one.
_RESUME_BOUNDS = (0.05, 60.0)
_MOST_FAILED_RESUMES = 3
_GOODBYE_SECONDS = 2.0


class StreamableChannel(HttpChannel):
    def __init__(
        self, endpoint: Endpoint, on_notification: Notify, input_schema: Callable[[str], Json]
    ) -> None:
        super().__init__(endpoint, on_notification)
        self._input_schema = input_schema
        self._headers = dict(_ACCEPT)  # The 2025 era's handshake adds to these.

    @property
    def has_session(self) -> bool:
        return _SESSION in self._headers

    async def listen(self) -> None:
        while True:
            with contextlib.suppress(CallFailed, HttpRefusal):
                async with self.endpoint.exchange(Purpose.ASIDE, "GET", self._headers) as response:
                    if not is_stream(response):
                        return
                    await self._answer_in_stream(response, sse.EventParser(self.endpoint.limit))
            await asyncio.sleep(_REOPEN_SECONDS)

    async def aclose(self) -> None:
        await super().aclose()
        if not self.has_session:
            return
        headers, self._headers = self._headers, dict(_ACCEPT)
        with contextlib.suppress(CallFailed, TimeoutError):
            goodbye = self.endpoint.exchange(Purpose.ASIDE, "DELETE", headers)
            async with asyncio.timeout(_GOODBYE_SECONDS), goodbye:
                pass

    async def _ask(self, request: Request, purpose: Purpose, on_send: OnSend | None) -> Json:
        modern = await routing_headers(request.method, request.params, self._input_schema)
        headers = _ACCEPT | modern if modern else self._headers
        parser, answer = sse.EventParser(self.endpoint.limit), None
        try:
            async with self.endpoint.exchange(
                purpose, "POST", headers, jsonrpc.encode(request), on_send=on_send
            ) as response:
                if not response.is_success:
                    raise await read_refusal(response)
                if request.method == "initialize" and _SESSION in response.headers:
                    self._headers[_SESSION] = response.headers[_SESSION]
                if is_stream(response):
                    answer = await self._answer_in_stream(response, parser, request.id)
                elif body := await read_body(response, self.endpoint.limit):
                    answer = _as_answer(await as_message(body), request.id)
        except Interrupted:
            if modern or not parser.last_id:
                raise
        if answer is None and parser.last_id and not modern:  # The 2026 era resumes no stream.
            answer = await self._resume(parser, request.id)
        if answer is None:
            raise CallFailed("It closed the response without an answer.")
        result = result_of(answer)
        if request.method == "initialize":
            self._headers[MCP_PROTOCOL_VERSION_HEADER] = str(result.get("protocolVersion"))
        return result

    async def _resume(self, parser: sse.EventParser, ident: Id) -> Response | None:
        """Ask for the rest of a stream. A server may close it any number of times."""
        failures, (shortest, longest) = 0, _RESUME_BOUNDS
        while failures < _MOST_FAILED_RESUMES and parser.last_id:
            pause = _RESUME_SECONDS if parser.retry is None else parser.retry
            await asyncio.sleep(min(max(pause, shortest), longest))
            parser.restart()
            failures += 1
            headers = {**self._headers, "accept": sse.MEDIA_TYPE, "last-event-id": parser.last_id}
            with contextlib.suppress(Interrupted):
                async with self.endpoint.exchange(Purpose.QUERY, "GET", headers) as response:
                    if is_stream(response):
                        failures = 0
                        if answer := await self._answer_in_stream(response, parser, ident):
                            return answer
        return None

    async def _answer_in_stream(
        self, response: httpx.Response, parser: sse.EventParser, ident: Id | None = None
    ) -> Response | None:
        async with contextlib.aclosing(read_events(response, parser)) as events:
            async for event in events:
                if event.name == "endpoint":
                    raise HttpRefusal(405, "It speaks HTTP+SSE.")
                message = await message_in_event(event)
                if ident is not None and (answer := _as_answer(message, ident)):
                    return answer
                self._receive(message)
        return None

    async def _post(self, message: Message) -> None:
        body = jsonrpc.encode(message)
        async with self.endpoint.exchange(Purpose.ASIDE, "POST", self._headers, body):
            pass


def _as_answer(message: Message | None, ident: Id) -> Response | None:
    """An error may have no id, and some servers give a number back as a string."""
    if isinstance(message, Response) and message.id in (ident, str(ident), None):
        return message
    return None
