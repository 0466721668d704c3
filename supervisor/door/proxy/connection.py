"""One connection to a view: a request goes out, and its response is read as it comes."""

import asyncio
import contextlib
import os
from typing import cast

import httptools

from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Headers

_HIGH_WATER = 256 * 1024
_HEAD_LIMIT = 1024 * 1024


class ViewConnection(asyncio.Protocol):
    """Holds at most a read or two of the body: while the client is slow, the view waits."""

    transport: asyncio.Transport

    def __init__(self, port: int, loop: asyncio.AbstractEventLoop) -> None:
        self.port = port
        self.idle_since = 0.0
        self.status = 0  # until the head of the final response is complete
        self.headers: Headers = []
        self.complete = True  # the response has been read to its end
        self.heard = False  # some of a response has arrived
        self.reusable = False
        self._loop = loop
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True)  # as browsers do
        self._bodiless = False
        self._chunks: list[bytes] = []
        self.buffered = 0
        self._unparsed = 0
        self._paused = False
        self._failure: Exception | None = None
        self._arrival: asyncio.Future[None] | None = None
        self._writable: asyncio.Future[None] | None = None

    def request(self, head: bytes, *, bodiless: bool) -> None:
        """Send a request's head. `bodiless` says that the response has no body, as for HEAD."""
        self.status = 0
        self.complete = self.heard = self.reusable = False
        self._bodiless = bodiless
        self.transport.write(head)

    async def write(self, data: bytes) -> bool:
        """Send more, at the view's pace. Returns False once the view takes no more."""
        if self.transport.is_closing():
            return False
        self.transport.write(data)
        if self._writable is not None:
            await asyncio.shield(self._writable)
        return True

    def arrival(self) -> asyncio.Future[None]:
        """Resolves when there is news. Raises what ended the response early."""
        if self._failure is not None:
            raise self._failure
        self._arrival = self._loop.create_future()
        return self._arrival

    def take(self) -> bytes:
        """The part of the body that has arrived since the last call."""
        data = b"".join(self._chunks)
        self._chunks.clear()
        self.buffered = 0
        if self._paused:
            self._paused = False
            self.transport.resume_reading()
        return data

    async def read(self) -> bytes:
        """Wait for more of the body. Returns no bytes only at its end."""
        while not self._chunks and not self.complete:
            await self.arrival()
        return self.take()

    def fail(self, failure: Exception) -> None:
        """Close the connection, and have the reader raise `failure`."""
        self._failure = self._failure or failure
        self.close()
        self._wake()

    def close(self) -> None:
        self.reusable = False
        self.transport.abort()

    # asyncio's callbacks

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._descriptor: int = transport.get_extra_info("socket").fileno()

    def data_received(self, data: bytes) -> None:
        if self.complete:
            self.close()  # nobody asked for this, and the next client must not get it
            return
        self.heard = True
        if self.status == 101:
            self.on_body(data)
        else:
            self._parse(data)
        if self.buffered > _HIGH_WATER and not self._paused:
            self._paused = True
            self.transport.pause_reading()
        if self.status:
            self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        if exc is not None:
            self._salvage()
        self.reusable = False
        self.resume_writing()
        if self.status and exc is None and self._failure is None and self._ends_by_close():
            self.complete = True
        elif not self.complete:
            self._failure = self._failure or self._cut_short()
        self._wake()
        del self._parser  # it refers back to us

    def eof_received(self) -> None:
        self.close()  # unlike the default, this does not wait for an upload that nobody reads

    def pause_writing(self) -> None:
        self._writable = self._loop.create_future()

    def resume_writing(self) -> None:
        if self._writable is not None:
            self._writable.set_result(None)
            self._writable = None

    # httptools' callbacks

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("a second response")
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # later ones are trailers
            self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if not 100 <= status <= 599:
            raise ValueError("not a status")
        if status >= 200 or status == 101:
            self._unparsed = 0
            self.status = status
            self.complete = self._bodiless  # the parser cannot know that, so it is used no more

    def on_body(self, body: bytes) -> None:
        if not self.complete:
            self._unparsed = 0
            self._chunks.append(body)
            self.buffered += len(body)

    def on_message_complete(self) -> None:
        if self.status > 101 and not self.complete:
            self.complete = True
            # A view that sends the body of a 204 or 304 after all would send it to the next client.
            doubtful = self.status in (204, 304) and self._has_framing()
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

    def _salvage(self) -> None:
        """Read what came before a reset: a view may answer 413 and close on a running upload."""
        with contextlib.suppress(OSError):
            while not self.complete and self._failure is None and self.status != 101:
                if not (data := os.read(self._descriptor, _HIGH_WATER)):
                    break
                self.heard = True
                self._parse(data)

    def _has_framing(self) -> bool:
        return any(name in (b"content-length", b"transfer-encoding") for name, _ in self.headers)

    def _ends_by_close(self) -> bool:
        return self.status == 101 or not self._has_framing()

    def _wake(self) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)

    def _not_http(self, why: str) -> Problem:
        return Problem(
            "not_http",
            f"Port {self.port} does not speak HTTP: {why}. A view must serve plain HTTP, not TLS.",
        )

    def _cut_short(self) -> Problem:
        when = "in the middle of its answer" if self.heard else "without an answer"
        return Problem(
            "view_broke",
            f"The program on port {self.port} closed the connection {when}. "
            "It may have crashed, or it does not speak plain HTTP.",
        )
