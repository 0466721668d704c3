"""One request under `supervisor serve`, written straight to its socket."""

import asyncio
from collections.abc import Callable
from enum import Enum, auto
from http import HTTPStatus
from typing import TYPE_CHECKING

from starlette.types import Message, Scope

from supervisor.door.exchange import RawExchange
from supervisor.runtime.errors import ClientGone
from supervisor.runtime.types import Headers

if TYPE_CHECKING:
    from supervisor.door.server.protocol import HttpProtocol

_HIGH_WATER = 256 * 1024
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
_STATUS_LINES = [b"HTTP/1.1 %d %b" % (code, _PHRASES.get(code, b"")) for code in range(600)]
_UPGRADE = [(b"connection", b"Upgrade"), (b"upgrade", b"websocket")]
_LINE_FEED = ord("\n")
_join_field = b": ".join


class State(Enum):
    """How far a cycle has come. As in h11, the request and the response each have their own state,
    because a response may end before its request does.

        request:   HEAD_READ -> READING_BODY -> BODY_READ -> DONE
        response:  WRITING -> DONE

    A request skips READING_BODY if all of its body arrives before the app asks for any.
    """

    HEAD_READ = auto()  # The app has not asked for the body, so the client may be holding it back.
    READING_BODY = auto()
    BODY_READ = auto()  # The whole request has arrived, and the app has not yet taken its end.
    WRITING = auto()
    DONE = auto()


# Looking a member up on its class would cost each request several times as much.
HEAD_READ, READING_BODY, BODY_READ, WRITING, DONE = State
STILL_ARRIVING = (HEAD_READ, READING_BODY)


class Cycle(RawExchange):
    __slots__ = (
        *("_arrival", "_body", "_chunked", "_connection", "_head"),
        *("ends_by_close", "keep_alive", "request_state", "response_state"),
    )

    def __init__(
        self,
        connection: "HttpProtocol",
        scope: Scope,
        target: bytes,
        fields: dict[bytes, bytes] | None,
        keep_alive: bool,
    ) -> None:
        self.scope = scope
        self.target = target
        self.fields = fields
        self.refusal = self.on_leave = self.calling_port = self.template = None
        self.forwarded = self.proxied = False
        self.status = 0
        self.keep_alive = keep_alive
        self.request_state = HEAD_READ
        self.response_state = WRITING
        self.ends_by_close = False  # Only closing the connection can mark the response's end.
        self._connection = connection
        self._body = b""
        self._arrival: asyncio.Future[None] | None = None
        self._head = b""
        self._chunked = False

    def feed(self, data: bytes) -> None:
        self._body += data
        if len(self._body) > _HIGH_WATER:
            self._connection.pause_reading()
        self.wake()

    def end_request(self) -> None:
        self.request_state = BODY_READ
        if self._arrival is not None:
            self.wake()

    def wake(self) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)

    def disconnect(self) -> None:
        self.wake()
        if self.on_leave is not None:
            self.on_leave()

    async def receive(self) -> Message:
        """Return the next ASGI message, or raise a `Problem` if the body is malformed."""
        connection = self._connection
        if self.request_state is HEAD_READ:
            self.request_state = READING_BODY
            self._send_continue()
        while not connection.transport.is_closing():
            if self.refusal is not None:
                raise self.refusal
            last = self.request_state is BODY_READ
            if self._body or last:
                body, self._body = self._body, b""
                if last:
                    self.request_state = DONE
                connection.resume_reading()
                return {"type": "http.request", "body": body, "more_body": not last}
            self._arrival = connection.loop.create_future()
            await self._arrival
        return {"type": "http.disconnect"}

    def take_whole_body(self) -> bytes | None:
        if self.request_state is not BODY_READ:
            return None
        body, self._body = self._body, b""
        self.request_state = DONE
        self._connection.resume_reading()
        return body

    def start(self, status: int, headers: Headers) -> None:
        self.status = status
        fields = dict(headers)
        headers = headers + self.stamp
        if b"date" not in fields:
            headers += self._connection.connections.date_header
        if b"content-length" not in fields and not self._is_bodiless():
            if self.scope["http_version"] == "1.1":
                self._chunked = True
                headers.append((b"transfer-encoding", b"chunked"))
            else:
                self.ends_by_close = True
        if b"connection" in fields:  # A view's own never gets here, and ours only ever says close.
            self.keep_alive = False
        elif not self.keep_alive or self.request_state in STILL_ARRIVING:
            self.keep_alive = False
            headers.append((b"connection", b"close"))
        self._head = _serialize(status, headers)

    async def write(self, body: bytes, more: bool = False) -> None:
        connection = self._connection
        if connection.writable is not None:
            await asyncio.shield(connection.writable)
        if connection.transport.is_closing():
            raise ClientGone
        if self._chunked:
            end = b"" if more else b"0\r\n\r\n"
            body = b"%x\r\n%b\r\n%b" % (len(body), body, end) if body else end
        elif self.scope["method"] == "HEAD":
            body = b""
        connection.transport.write(self._head + body)
        self._head = b""
        if not more:
            self.response_state = DONE

    def hand_over(self, headers: Headers, join: Callable[[asyncio.Transport, bytes], None]) -> None:
        connection = self._connection
        if connection.transport.is_closing():
            raise ClientGone
        self.status = 101
        connection.transport.write(_serialize(101, _UPGRADE + headers + self.stamp))
        connection.detach()
        join(connection.transport, connection.after_handshake)

    def _is_bodiless(self) -> bool:
        return self.status in (204, 304) or self.scope["method"] == "HEAD"

    def _send_continue(self) -> None:
        """Tell a client that waits for leave to send its body that it may."""
        transport = self._connection.transport
        if self.status or transport.is_closing():
            return
        if dict(self.scope["headers"]).get(b"expect", b"").lower() == b"100-continue":
            transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


def _serialize(status: int, headers: Headers) -> bytes:
    lines = b"\r\n".join(map(_join_field, headers))
    if lines.count(_LINE_FEED) >= len(headers):
        raise ValueError("a response header contains a line break")
    return b"%b\r\n%b\r\n\r\n" % (_STATUS_LINES[status], lines)
