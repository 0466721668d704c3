"""One request under `supervisor serve`, written straight to its socket."""

import asyncio
from collections.abc import Callable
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
_join_field = b": ".join


class Cycle(RawExchange):
    __slots__ = (
        *("_arrival", "_body", "_chunked", "_connection", "_delivered", "_head"),
        *("ends_by_close", "finished", "keep_alive", "received"),
    )

    def __init__(
        self, connection: "HttpProtocol", scope: Scope, target: bytes, keep_alive: bool
    ) -> None:
        self.scope = scope
        self.target = target
        self.refusal = self.on_leave = None
        self.proxied = False
        self.status = 0
        self.keep_alive = keep_alive
        self.received = False  # the whole request has arrived
        self.finished = False  # the whole response has left
        self.ends_by_close = False
        self._connection = connection
        self._body = b""
        self._delivered: bool | None = None  # the whole body; None until some is asked for
        self._arrival: asyncio.Future[None] | None = None
        self._head = b""
        self._chunked = False

    def feed(self, data: bytes) -> None:
        self._body += data
        if len(self._body) > _HIGH_WATER:
            self._connection.pause_reading()
        self.wake()

    def wake(self) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)

    def disconnect(self) -> None:
        self.wake()
        if self.on_leave is not None:
            self.on_leave()

    async def receive(self) -> Message:
        """Raises a `Problem` if the body turns out to be malformed."""
        connection = self._connection
        if self._delivered is None:
            self._delivered = False
            self._invite_body()
        while not connection.transport.is_closing():
            if self.refusal is not None:
                raise self.refusal
            if self._body or (self.received and not self._delivered):
                body, self._body = self._body, b""
                self._delivered = self.received
                connection.resume_reading()
                return {"type": "http.request", "body": body, "more_body": not self.received}
            self._arrival = connection.loop.create_future()
            await self._arrival
        return {"type": "http.disconnect"}

    def start(self, status: int, headers: Headers) -> None:
        self.status = status
        fields = dict(headers)
        headers = headers + self.stamp
        if b"date" not in fields:
            headers += self._connection.state.default_headers
        if b"content-length" not in fields and not self._is_bodiless():
            if self.scope["http_version"] == "1.1":
                self._chunked = True
                headers.append((b"transfer-encoding", b"chunked"))
            else:
                self.ends_by_close = True
        if not (self.keep_alive and self.received):
            self.keep_alive = False
            headers += [] if b"connection" in fields else [(b"connection", b"close")]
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
        self.finished = not more

    def hand_over(self, headers: Headers, join: Callable[[asyncio.Transport, bytes], None]) -> None:
        connection = self._connection
        if connection.transport.is_closing():
            raise ClientGone
        self.status = 101
        connection.transport.write(_serialize(101, _UPGRADE + headers + self.stamp))
        connection.let_go()
        join(connection.transport, connection.early)

    def _is_bodiless(self) -> bool:
        return self.status in (204, 304) or self.scope["method"] == "HEAD"

    def _invite_body(self) -> None:
        transport = self._connection.transport
        if self.received or self.status or transport.is_closing():
            return
        if dict(self.scope["headers"]).get(b"expect", b"").lower() == b"100-continue":
            transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


def _serialize(status: int, headers: Headers) -> bytes:
    lines = b"\r\n".join(map(_join_field, headers))
    if lines.count(10) >= len(headers):
        raise ValueError("a response header contains a line break")
    return b"%b\r\n%b\r\n\r\n" % (_STATUS_LINES[status], lines)
