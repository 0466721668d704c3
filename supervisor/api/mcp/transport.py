"""MCP's streamable HTTP, stateless: one POST, one answer.

It is plain JSON unless there is something to send ahead of the answer. Then it is an event stream,
for clients that take one.
"""

import asyncio
import itertools
import secrets
from collections import OrderedDict, deque
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import Response

from supervisor.api.mcp.scopes import Call, Forbidden
from supervisor.api.secrets import Conceal
from supervisor.door.access.principal import no_token
from supervisor.door.access.rules import Grant
from supervisor.door.exchange import Exchange
from supervisor.protocol import jsonrpc, sse, wire
from supervisor.protocol.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    Message,
    Notification,
    Outcome,
    Request,
)
from supervisor.protocol.mcp import http_rules, payloads
from supervisor.protocol.mcp.kernel import ClientRequest, Kernel, Service, read_message
from supervisor.protocol.mcp.shapes import Malformed
from supervisor.runtime import bulk_reader
from supervisor.runtime.errors import ClientGone, Problem, RpcError
from supervisor.runtime.tasks import unobserved
from supervisor.runtime.types import Json
from supervisor.settings.model import Limits, Settings

MAX_BYTES = 8 * 1024 * 1024
# The requests that were put to clients, each by an id that only its client was told.
Questions = dict[str, asyncio.Future[Outcome]]
_EXPENDABLE = ("notifications/progress", "notifications/message")
_SLICE_BYTES = 256 * 1024
_JSON = b"application/json"
_EVENTS = sse.MEDIA_TYPE.encode()
_UNBUFFERED = [(name.encode(), value.encode()) for name, value in sse.UNBUFFERED.items()]


class Outbox:
    """Keeps events in order. Each of its two kinds may take `MAX_BYTES`, and one event more."""

    def __init__(self) -> None:
        self._events: OrderedDict[int, bytes] = OrderedDict()
        self._numbers = itertools.count()
        self._expendable: deque[int] = deque()
        self._expendable_bytes = 0
        self._essential_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._events)

    def add_expendable(self, event: bytes) -> None:
        """Add progress or a log line. The oldest of those give way to it."""
        while self._expendable_bytes > MAX_BYTES:
            self._expendable_bytes -= len(self._events.pop(self._expendable.popleft()))
        self._events[number := next(self._numbers)] = event
        self._expendable.append(number)
        self._expendable_bytes += len(event)

    def add_essential(self, event: bytes) -> bool:
        """Add an event that is never dropped, or return False if there is no room for it."""
        if self._essential_bytes > MAX_BYTES:
            return False
        self._events[next(self._numbers)] = event
        self._essential_bytes += len(event)
        return True

    def take(self) -> bytes:
        number, event = self._events.popitem(last=False)
        if self._expendable and self._expendable[0] == number:
            self._expendable.popleft()
            self._expendable_bytes -= len(event)
        else:
            self._essential_bytes -= len(event)
        return event


class Reply:
    def __init__(
        self, exchange: Exchange, heartbeat: float, questions: Questions, conceal: Conceal
    ) -> None:
        accept = exchange.caller.fields.get(b"accept", b"")
        self._exchange = exchange
        self._heartbeat = heartbeat
        self._questions = questions
        self._conceal = conceal
        self._takes_events = _EVENTS in accept
        self._takes_json = not self._takes_events or _JSON in accept or b"*/*" in accept
        self._outbox = Outbox()
        self._overflowed = False
        self._news = asyncio.Event()

    def notify(self, method: str, params: Json) -> None:
        if not self._takes_events or self._overflowed:
            return
        event = self._event(Notification(method, params))
        if method in _EXPENDABLE:
            self._outbox.add_expendable(event)
        elif not self._outbox.add_essential(event):
            self._overflowed = True  # The stream is ended, so the client knows that it has a gap.
        self._news.set()

    def reveal(self) -> None:
        self._conceal = bytes

    async def ask(self, method: str, params: Json) -> Json:
        """A 2025-era client answers in a POST of its own."""
        if not self._takes_events:
            raise RpcError(
                METHOD_NOT_FOUND, f"The agent needs {method}, and the client takes no events."
            )
        ident = secrets.token_urlsafe(16)
        if not self._outbox.add_essential(self._event(Request(ident, method, params))):
            raise RpcError(INTERNAL_ERROR, "The client does not read its response.")
        self._news.set()
        self._questions[ident] = answer = asyncio.get_running_loop().create_future()
        try:
            outcome: Outcome = await answer
        finally:
            del self._questions[ident]
        if isinstance(outcome, RpcError):
            raise outcome
        return outcome

    async def follow(self, answer: asyncio.Future[tuple[int, jsonrpc.Response]]) -> None:
        """Keep the client informed until `answer` is done. If the client leaves, cancel it."""
        gone = asyncio.create_task(self._exchange.client_gone())
        for task in (answer, gone):
            task.add_done_callback(lambda _: self._news.set())
        try:
            while not answer.done() or self._outbox:
                if gone.done():
                    raise ClientGone
                if self._outbox:
                    await self._stream(self._outbox.take())
                elif self._overflowed:
                    raise ClientGone
                elif not await self._wait_for_news():
                    # JSON may begin with any amount of white space.
                    await self._stream(sse.HEARTBEAT if self._takes_events else b"\n")
            await self.finish(*answer.result())
        finally:
            answer.cancel()
            gone.cancel()

    async def finish(self, status: int, message: Message) -> None:
        as_json = not self._exchange.status and (self._takes_json or status != 200)
        data = self._event(message) if self._takes_events and not as_json else self._json(message)
        if as_json:
            length = b"%d" % len(data)
            self._exchange.start(status, [(b"content-length", length), (b"content-type", _JSON)])
        await self._stream(data, more=False)

    async def _wait_for_news(self) -> bool:
        self._news.clear()
        try:
            async with asyncio.timeout(self._heartbeat):
                return await self._news.wait()
        except TimeoutError:
            return False

    async def _stream(self, data: bytes, more: bool = True) -> None:
        if not self._exchange.status:
            kind = _EVENTS if self._takes_events else _JSON
            self._exchange.start(200, [(b"content-type", kind), *_UNBUFFERED])
        # The server copies what it is given, so a large answer goes out in slices.
        for start in range(0, len(data), _SLICE_BYTES):
            end = start + _SLICE_BYTES
            await self._exchange.write(data[start:end], more or end < len(data))

    def _event(self, message: Message) -> bytes:
        return sse.encode(self._json(message), name="message")

    def _json(self, message: Message) -> bytes:
        return self._conceal(wire.encode(message))


class McpEndpoint:
    def __init__(self, service: Service[Call], settings: Settings) -> None:
        self._service = service
        self._kernel = Kernel(service)
        self._settings = settings
        self._questions: Questions = {}

    async def serve(self, exchange: Exchange, grant: Grant, conceal: Conceal = bytes) -> None:
        if exchange.caller.method != "POST":
            detail = "MCP is served by POST. Being stateless, it has no stream or session to open."
            raise Problem("method_not_allowed", detail, {"allow": "POST"})
        if not grant.principal.scopes:
            raise no_token()
        reply = Reply(exchange, self._settings.heartbeat, self._questions, conceal)
        value = None
        try:
            value = await _read_body(exchange, self._settings.limits)
            headers = Headers(raw=exchange.scope["headers"])
            message = await read_message(value, headers, reply, self._service.input_schema)
        except RpcError as error:
            await reply.finish(400, jsonrpc.Response(jsonrpc.id_of(value), error))
            return
        if isinstance(message, ClientRequest):
            call = Call(
                **vars(message),
                caller=exchange.caller,
                principal=grant.principal,
                reveal=reply.reveal,
            )
            await reply.follow(unobserved(asyncio.create_task(self._answer(call, exchange))))
            return
        # A notification is dropped. So is a cancellation, as nothing tells whose call it means.
        if isinstance(message, jsonrpc.Response):
            question = self._questions.get(str(message.id))
            if question and not question.done():
                question.set_result(message.outcome)
        await exchange.respond(Response(status_code=202))

    async def _answer(self, call: Call, exchange: Exchange) -> tuple[int, jsonrpc.Response]:
        try:
            return 200, jsonrpc.Response(call.id, await self._kernel.answer(call))
        except RpcError as error:
            if isinstance(error, Forbidden) and not exchange.status:
                raise error.problem from None
            return _status(call, error), jsonrpc.Response(call.id, error)


async def _read_body(exchange: Exchange, limits: Limits) -> Any:
    body = await exchange.read(limits.mcp_request, "mcp_request", limits.client_timeout)
    try:
        return await payloads.unpack(await bulk_reader.read(body, limits.json_depth))
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"Cannot read the body as JSON: {error}.") from None


def _status(call: Call, error: RpcError) -> int:
    """The 2026 era shows an error in the HTTP status, unless a handler refused its arguments."""
    from_handler = not isinstance(error, Malformed)
    if not call.modern or (
        from_handler and error.code in (PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS)
    ):
        return 200
    return http_rules.status_of(error)
