"""MCP's streamable HTTP, stateless: one POST, one answer.

An answer is plain JSON unless there is something to send ahead of it. Then it is an event stream,
for clients that take one.
"""

import asyncio
from collections import deque

from mcp.shared.inbound import ERROR_CODE_HTTP_STATUS
from mcp_types import INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR
from pydantic_core import to_json
from starlette.datastructures import Headers
from starlette.responses import Response

from supervisor.access.rules import Grant
from supervisor.contract import Json
from supervisor.errors import ClientGone, Problem, RpcError
from supervisor.exchange import Exchange
from supervisor.settings.model import Settings
from supervisor.surfaces.mcp.kernel import Kernel, Malformed, Service
from supervisor.surfaces.mcp.message import Call, parse, read_call, request_id

_MOST_WAITING = 1000  # notifications for a client that does not read; the oldest give way
_JSON = b"application/json"
_EVENTS = b"text/event-stream"
_UNBUFFERED = [
    (b"cache-control", b"no-cache, no-transform"),
    (b"content-encoding", b"identity"),  # or Fly Proxy holds the stream back to compress it
    (b"x-accel-buffering", b"no"),
]


class McpEndpoint:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._service = service
        self._kernel = Kernel(service)
        self._settings = settings

    async def serve(self, exchange: Exchange, grant: Grant) -> None:
        if exchange.caller.method != "POST":
            detail = "MCP is served by POST. Being stateless, it has no stream or session to open."
            raise Problem("method_not_allowed", detail, {"allow": "POST"})
        body = await exchange.read(self._settings.limits.mcp_request, "mcp_request")
        reply = _Reply(exchange, self._settings.heartbeat)
        message: Json = {}
        try:
            message = parse(body)
            headers = Headers(raw=exchange.scope["headers"])
            schema = self._service.input_schema
            call = read_call(message, headers, exchange.caller, reply.notify, schema)
        except RpcError as error:
            await reply.finish(400, _error(request_id(message), error))
            return
        if call is None:
            await exchange.respond(Response(status_code=202))
        else:
            await reply.follow(asyncio.create_task(self._answer(call)))

    async def _answer(self, call: Call) -> tuple[int, Json]:
        try:
            return 200, {"id": call.id, "result": await self._kernel.answer(call)}
        except RpcError as error:
            return _status(call, error), _error(call.id, error)


class _Reply:
    def __init__(self, exchange: Exchange, heartbeat: float) -> None:
        accept = exchange.caller.fields.get(b"accept", b"")
        self._exchange = exchange
        self._heartbeat = heartbeat
        self._takes_events = _EVENTS in accept
        self._takes_json = not self._takes_events or _JSON in accept or b"*/*" in accept
        self._waiting: deque[Json] = deque(maxlen=_MOST_WAITING)
        self._news = asyncio.Event()

    def notify(self, method: str, params: Json) -> None:
        if self._takes_events:
            self._waiting.append({"method": method, "params": params})
            self._news.set()

    async def follow(self, answer: asyncio.Task[tuple[int, Json]]) -> None:
        """Keep the client informed until `answer` is done. If the client leaves, cancel it."""
        gone = asyncio.create_task(self._exchange.client_gone())
        for task in (answer, gone):
            task.add_done_callback(lambda _: self._news.set())
        try:
            while not answer.done() or self._waiting:
                if gone.done():
                    raise ClientGone
                if self._waiting:
                    await self._stream(_event(self._waiting.popleft()))
                elif not await self._wait_for_news():
                    # JSON may begin with any amount of white space.
                    await self._stream(b": waiting\n\n" if self._takes_events else b"\n")
            await self.finish(*answer.result())
        finally:
            answer.cancel()
            gone.cancel()

    async def finish(self, status: int, message: Json) -> None:
        exchange = self._exchange
        if not exchange.status and (self._takes_json or status != 200):
            await exchange.respond(Response(_dump(message), status, media_type=_JSON.decode()))
        else:
            await self._stream(_event(message) if self._takes_events else _dump(message), False)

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
        await self._exchange.write(data, more)


def _status(call: Call, error: RpcError) -> int:
    """Only the 2026 era mirrors errors in the status, and not a handler's about its arguments."""
    from_handler = not isinstance(error, Malformed)
    if not call.modern or (
        from_handler and error.code in (PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS)
    ):
        return 200
    return ERROR_CODE_HTTP_STATUS.get(error.code, 200)


def _error(ident: int | str | None, error: RpcError) -> Json:
    data = {} if error.data is None else {"data": error.data}
    return {"id": ident, "error": {"code": error.code, "message": str(error), **data}}


def _dump(message: Json) -> bytes:
    return to_json({"jsonrpc": "2.0", **message}, inf_nan_mode="null") + b"\n"


def _event(message: Json) -> bytes:
    return b"event: message\ndata: %b\n" % _dump(message)
