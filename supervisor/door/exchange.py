"""One request and its response, for HTTP and WebSocket alike, whichever server carries them."""

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from supervisor.door.caller import Caller
from supervisor.door.classify import Route
from supervisor.door.proxy.templates import HeadTemplate
from supervisor.runtime.errors import ClientGone, Problem
from supervisor.runtime.types import Headers

# Plain uvicorn adds its own Date and Server, and raises an error at a length with no body.
_LEFT_TO_UVICORN = (b"date", b"server")
_LEFT_TO_UVICORN_IF_EMPTY = (*_LEFT_TO_UVICORN, b"content-length")


class Exchange:
    __slots__ = (
        "caller",
        "calling_port",
        "fields",
        "forwarded",
        "on_leave",
        "port",
        "proxied",
        "refusal",
        "route",
        "scope",
        "stamp",
        "status",
        "target",
        "template",
    )

    scope: Scope
    target: bytes  # This is the path and the query, as the client sent them.
    fields: dict[bytes, bytes] | None  # These are the headers by name, unless one is repeated.
    refusal: Problem | None  # The server sets this for a request that it cannot take.
    status: int  # It is 0 until the response starts.

    # The dispatcher sets these.
    route: Route
    port: int | None
    stamp: Headers  # These headers of ours go on the response, whoever makes it.
    caller: Caller
    calling_port: int | None  # The request comes from a page on this port of the same link.
    template: HeadTemplate | None  # Requests like this one have come before, and share it.

    # The proxy sets these.
    forwarded: bool  # The view has been sent the request, and may have acted on it.
    proxied: bool  # A view's response is on its way, and no time limit may cut it off.
    on_leave: Callable[[], None] | None  # It is called if the client leaves in mid-upload.

    async def receive(self) -> Message:
        """Wait for the next ASGI message from the client."""
        raise NotImplementedError

    def take_whole_body(self) -> bytes | None:
        """Return the body in place of `receive`, if all of it is known to have arrived."""
        return None

    def start(self, status: int, headers: Headers) -> None:
        """Set the response's head. It leaves with the first `write`."""
        raise NotImplementedError

    async def write(self, body: bytes, more: bool = False) -> None:
        """Send some of the body, at the client's pace."""
        raise NotImplementedError

    async def send_response(self, message: Message) -> None:
        """Act as ASGI's `send`, for an app that answers through this exchange."""
        if message["type"] == "http.response.start":
            self.start(message["status"], list(message["headers"]))
        else:
            await self.write(bytes(message.get("body", b"")), message.get("more_body", False))

    async def respond(self, response: Response) -> None:
        self.start(response.status_code, response.raw_headers)
        await self.write(bytes(response.body))

    async def read(self, limit: int, limit_name: str, patience: float) -> bytes:
        """Read the whole body. Refuse one over `limit` bytes, or silent for `patience` seconds."""
        body = bytearray()
        fits = int(self.caller.fields.get(b"content-length", 0)) <= limit
        while fits:
            message = await receive_body_part(self.receive, patience)
            body += message.get("body", b"")
            fits = len(body) <= limit
            if fits and not message.get("more_body"):
                return bytes(body)
        raise Problem(
            "request_too_large", f"The request is over {limit} bytes ([limits] {limit_name})."
        )

    async def client_gone(self) -> None:
        """Wait until the client leaves. Call it only once the body has been read, if any."""
        while not (await self.receive())["type"].endswith(".disconnect"):
            pass


class RawExchange(Exchange):
    """An exchange on a socket that we own, as under `supervisor serve`."""

    __slots__ = ()

    def hand_over(self, headers: Headers, join: Callable[[Any, bytes], None]) -> None:
        """Accept a WebSocket. `join` gets its transport, and what the client has sent so far."""
        raise NotImplementedError


class AsgiExchange(Exchange):
    """An exchange that any ASGI server carries for us."""

    __slots__ = ("_head", "_prefix", "_receive", "send")

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.target = scope.get("raw_path") or scope["path"].encode()
        if scope["query_string"]:
            self.target += b"?" + scope["query_string"]
        fields = dict(scope["headers"])
        self.fields = fields if len(fields) == len(scope["headers"]) else None
        self.refusal = self.calling_port = self.template = None
        self.forwarded = False
        self.status = 0
        self.send = send
        self._receive = receive
        self._prefix = "" if scope["type"] == "http" else "websocket."
        self._head: Message | None = None

    async def receive(self) -> Message:
        return await self._receive()

    def start(self, status: int, headers: Headers) -> None:
        self.status = status
        kind = self._prefix + "http.response.start"
        self._head = {"type": kind, "status": status, "headers": self._stamped(headers)}

    async def write(self, body: bytes, more: bool = False) -> None:
        try:
            if self._head is not None:
                head, self._head = self._head, None
                await self.send(head)
            kind = self._prefix + "http.response.body"
            await self.send({"type": kind, "body": body, "more_body": more})
        except OSError:
            raise ClientGone from None

    async def accept(self, subprotocol: str | None, headers: Headers) -> None:
        """Accept a WebSocket. Its messages then go through `receive` and `send`."""
        self.status = 101
        message = {"subprotocol": subprotocol, "headers": self._stamped(headers)}
        try:
            await self.send({"type": "websocket.accept", **message})
        except OSError:
            raise ClientGone from None

    def _stamped(self, headers: Headers) -> Headers:
        empty = self.status in (101, 204, 304)
        dropped = _LEFT_TO_UVICORN_IF_EMPTY if empty else _LEFT_TO_UVICORN
        return [pair for pair in headers if pair[0] not in dropped] + self.stamp


async def receive_body_part(receive: Receive, patience: float) -> Message:
    """Raises `Problem` after `patience` seconds of silence, or `ClientGone` if the client left."""
    try:
        async with asyncio.timeout(patience):
            message = await receive()
    except TimeoutError:
        detail = f"The body paused for {patience:g} s ([limits] client_timeout)."
        raise Problem("request_timeout", detail, {"connection": "close"}) from None
    if message["type"] != "http.request":
        raise ClientGone
    return message
