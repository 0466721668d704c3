"""One connection to a view: a request goes out, and its response is read as it comes."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import cast

import httptools

from supervisor.door.proxy.headers import usual_name
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Headers

_HIGH_WATER = 256 * 1024
_HEAD_LIMIT = 1024 * 1024


@dataclass(slots=True)
class ViewResponse:
    """The head of a view's final response. Its body is read from the connection."""

    status: int
    headers: Headers


class ViewConnection(asyncio.Protocol):
    """It buffers only a read or two of the body, so a slow client makes the view wait."""

    transport: asyncio.Transport
    outer_location: Callable[[bytes], bytes] | None = None  # A view in a sandbox has this.

    def __init__(self, port: int, loop: asyncio.AbstractEventLoop) -> None:
        self.port = port
        self.idle_since = 0.0
        self.complete = True  # The response has arrived to its end.
        self.answer_began = False  # At least one byte of the response has arrived.
        self.reusable = False
        self._loop = loop
        self._parser = httptools.HttpResponseParser(self)
        # Browsers take a bare line feed for the end of a line, and some servers rely on that.
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True)
        self._status = 0  # It stays 0 until the head of the final response is complete.
        self._headers: Headers = []
        self._bodiless = False
        self._chunks: list[bytes] = []
        self.buffered = 0
        self._unparsed = 0
        self._paused = False
        self._failure: Exception | None = None
        self._response: asyncio.Future[ViewResponse] | None = None
        self._arrival: asyncio.Future[None] | None = None
        self._writable: asyncio.Future[None] | None = None

    def request(self, head: bytes, *, bodiless: bool) -> Awaitable[ViewResponse]:
        """Send a request's head, and wait for the response's. Another task may `write` a body.

        `bodiless` says that the response has no body whatever its headers claim, as for HEAD.
        """
        self._status = 0
        self.complete = self.answer_began = self.reusable = False
        self._bodiless = bodiless
        if self.transport.is_closing():
            raise self._failure or self._cut_short(unread=True)
        self.transport.write(head)
        self._response = self._loop.create_future()
        return self._response

    async def write(self, data: bytes) -> bool:
        """Send more, at the view's pace. Return False once the view takes no more."""
        if self.transport.is_closing():
            return False
        self.transport.write(data)
        if self._writable is not None:
            await asyncio.shield(self._writable)
        return True

    def take(self) -> bytes:
        """Return the part of the body that has arrived since the last call."""
        data = b"".join(self._chunks)
        self._chunks.clear()
        self.buffered = 0
        if self._paused:
            self._paused = False
            self.transport.resume_reading()
        return data

    async def read(self) -> bytes:
        """Wait for more of the body. Return no bytes at its end, and raise if it breaks off."""
        while not self._chunks and not self.complete:
            if self._failure is not None:
                raise self._failure
            self._arrival = self._loop.create_future()
            await self._arrival
        return self.take()

    def fail(self, failure: Exception) -> None:
        """Close the connection, and have the reader raise `failure`."""
        self._failure = self._failure or failure
        self.close()
        self._wake()

    def close(self) -> None:
        self.reusable = False
        self.transport.abort()

    # asyncio calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.complete:
            self.close()  # Nobody asked for these bytes, and the next client must not get them.
            return
        self.answer_began = True
        if self._status == 101:
            self.on_body(data)
        else:
            self._parse(data)
        if self.buffered > _HIGH_WATER and not self._paused:
            self._paused = True
            self.transport.pause_reading()
        if self._status:
            self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        if exc is not None:
            self._read_despite_reset()
        self.reusable = False
        self.resume_writing()
        if not self.complete:
            if self._status and exc is None and self._failure is None and self._ends_by_close():
                self.complete = True
            else:
                unread = exc is not None and not self.answer_began
                self._failure = self._failure or self._cut_short(unread=unread)
        self._wake()
        del self._parser  # The parser refers back to us, and the cycle would outlive the socket.

    def eof_received(self) -> None:
        self.close()  # The default would wait to finish an upload that nobody reads.

    def pause_writing(self) -> None:
        self._writable = self._loop.create_future()

    def resume_writing(self) -> None:
        if self._writable is not None:
            self._writable.set_result(None)
            self._writable = None

    # httptools calls these.

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("a second response")
        self._headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:  # Headers that follow the body are trailers, which we drop.
            self._headers.append((usual_name(name) or name.lower(), value))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if not 100 <= status <= 599:
            raise ValueError("not a status")
        if status >= 200 or status == 101:
            self._unparsed = 0
            self._status = status
            # The parser would wait for the body that a HEAD's response announces. So that
            # response ends here, and its connection never becomes reusable.
            self.complete = self._bodiless

    def on_body(self, body: bytes) -> None:
        if not self.complete:
            self._unparsed = 0
            self._chunks.append(body)
            self.buffered += len(body)

    def on_message_complete(self) -> None:
        if self._status > 101 and not self.complete:
            self.complete = True
            # A view that sends the body of a 204 or 304 after all would send it to the next client.
            doubtful = self._status in (204, 304) and self._has_framing()
            self.reusable = self._parser.should_keep_alive() and not doubtful

    def _parse(self, data: bytes) -> None:
        self._unparsed += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if rest := data[upgrade.args[0] :]:
                self.on_body(rest)
        except httptools.HttpParserError:
            self.fail(self._not_http("its answer is not valid HTTP/1.1"))
        if self._unparsed > _HEAD_LIMIT:
            self.fail(self._not_http(f"its headers are over {_HEAD_LIMIT} bytes"))

    def _read_despite_reset(self) -> None:
        """Read what came before a reset: a view may answer 413 and close on a running upload."""
        with contextlib.suppress(OSError):
            descriptor = self.transport.get_extra_info("socket").fileno()
            while not self.complete and self._failure is None and self._status != 101:
                if not (data := os.read(descriptor, _HIGH_WATER)):
                    break
                self.answer_began = True
                self._parse(data)

    def _has_framing(self) -> bool:
        return any(name in (b"content-length", b"transfer-encoding") for name, _ in self._headers)

    def _ends_by_close(self) -> bool:
        return self._status == 101 or not self._has_framing()

    def _wake(self) -> None:
        if (response := self._response) is not None:
            self._response = None
            if response.cancelled():
                return
            if self._status:
                response.set_result(ViewResponse(self._status, self._headers))
            else:
                response.set_exception(self._failure or self._cut_short())
        elif self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)

    def _not_http(self, why: str) -> Problem:
        return Problem(
            "not_http",
            f"Port {self.port} does not speak HTTP: {why}. A view must serve plain HTTP, not TLS.",
        )

    def _cut_short(self, *, unread: bool = False) -> Problem:
        """`unread` says that the view went away before it read the request, as a reset shows."""
        when = "in the middle of its answer" if self.answer_began else "without an answer"
        problem = Problem(
            "view_broke",
            f"The program on port {self.port} closed the connection {when}. "
            "It may have crashed, or it does not speak plain HTTP.",
        )
        # A starting server may listen for a moment to see if its port is free, as Vite does. A
        # waiting page that meets that moment must go on reloading.
        problem.kind = problem.kind._replace(retryable=unread)
        return problem
