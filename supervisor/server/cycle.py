"""One request under `supervisor serve`: the `receive` and `send` that the app is given."""

import asyncio
import logging
from http import HTTPStatus
from typing import TYPE_CHECKING

from starlette.types import Message, Scope

from supervisor.contract import TAKEOVER, Headers
from supervisor.errors import ClientGone, Problem

if TYPE_CHECKING:
    from supervisor.server.protocol import HttpProtocol

log = logging.getLogger(__name__)

_HIGH_WATER = 256 * 1024
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
_STATUS_LINES = {code: b"HTTP/1.1 %d %b" % (code, _PHRASES.get(code, b"")) for code in range(600)}
_UPGRADE = [(b"connection", b"Upgrade"), (b"upgrade", b"websocket")]


class Cycle:
    # Most requests never change these, so they cost nothing to set up.
    received = False  # the whole request has arrived
    _delivered = False  # and the app has it
    _buffered = 0
    _failure: Problem | None = None
    _gone = False
    _arrival: asyncio.Future[None] | None = None
    _asked_for_body = False
    _head = b""  # held back, to leave in one write with the start of the body
    _started = False
    _finished = False
    _chunked = False
    _ends_by_close = False
    _bodiless = False

    def __init__(self, connection: "HttpProtocol", scope: Scope, keep_alive: bool) -> None:
        self.scope = scope
        self.keep_alive = keep_alive
        self._connection = connection
        self._body: list[bytes] = []

    def start(self) -> None:
        self._task = self._connection.loop.create_task(self._run())
        self._connection.state.tasks.add(self._task)

    def feed(self, data: bytes) -> None:
        if self._finished:
            return
        self._body.append(data)
        self._buffered += len(data)
        if self._buffered > _HIGH_WATER:
            self._connection.pause_reading()
        self._wake()

    def feed_end(self) -> None:
        self.received = True
        if self._arrival is not None:
            self._wake()

    def feed_failure(self, problem: Problem) -> None:
        """The rest of the body is malformed. `receive` raises `problem`."""
        self._failure = problem
        self._wake()

    def disconnect(self) -> None:
        self._gone = True
        self._wake()

    async def receive(self) -> Message:
        if not self._asked_for_body:
            self._asked_for_body = True
            self._invite_body()
        while not self._gone and not self._finished:
            if self._failure is not None:
                raise self._failure
            if self._body or (self.received and not self._delivered):
                body = b"".join(self._body)
                self._body.clear()
                self._buffered = 0
                self._delivered = self.received
                self._connection.resume_reading()
                return {"type": "http.request", "body": body, "more_body": not self.received}
            self._arrival = self._connection.loop.create_future()
            await self._arrival
        return {"type": self.scope["type"] + ".disconnect"}

    async def send(self, message: Message) -> None:
        connection = self._connection
        if connection.writable is not None:
            await asyncio.shield(connection.writable)
        if connection.transport.is_closing():
            raise ClientGone
        if self._started:
            self._write(message["body"], message["more_body"])
        elif message["type"] == TAKEOVER:
            self._finished = True
            connection.transport.write(_serialize(101, _UPGRADE + message["headers"]))
            connection.let_go()
            message["join"](connection.transport, connection.early)
        else:
            self._start(message["status"], message["headers"])

    async def _run(self) -> None:
        connection = self._connection
        try:
            await connection.app(self.scope, self.receive, self.send)
        except Exception:
            log.exception("a request failed")
        finally:
            connection.state.tasks.discard(self._task)
            del self._task
            if self._ends_by_close and not self._finished:
                connection.reset()
            elif not self._finished:
                connection.transport.close()

    def _invite_body(self) -> None:
        expects = dict(self.scope["headers"]).get(b"expect", b"").lower() == b"100-continue"
        if expects and not (self.received or self._started or self._gone):
            self._connection.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _start(self, status: int, headers: Headers) -> None:
        self._started = True
        self._bodiless = status in (204, 304) or self.scope["method"] == "HEAD"
        fields = dict(headers)
        if b"date" not in fields:
            headers += self._connection.state.default_headers
        if b"content-length" not in fields and not self._bodiless:
            self._chunked = self.scope["http_version"] == "1.1"
            self._ends_by_close = not self._chunked
            if self._chunked:
                headers.append((b"transfer-encoding", b"chunked"))
        if not (self.keep_alive and self.received):
            self.keep_alive = False
            headers.append((b"connection", b"close"))
        self._head = _serialize(status, headers)

    def _write(self, body: bytes, more: bool) -> None:
        if self._bodiless:
            body = b""
        elif self._chunked:
            end = b"" if more else b"0\r\n\r\n"
            body = b"%x\r\n%b\r\n%b" % (len(body), body, end) if body else end
        if self._head:
            body, self._head = self._head + body, b""
        self._connection.transport.write(body)
        if not more:
            self._finished = True
            if self._arrival is not None:
                self._wake()
            self._connection.finish(self)

    def _wake(self) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)


def _serialize(status: int, headers: Headers) -> bytes:
    lines = b"\r\n".join(map(b": ".join, headers))
    if lines.count(b"\n") >= len(headers):
        raise ValueError("a response header contains a line break")
    return b"%b\r\n%b\r\n\r\n" % (_STATUS_LINES[status], lines)
