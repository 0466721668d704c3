"""A client's connection under `supervisor serve`.

It stands in for uvicorn's own protocol: to save the task and the messages that ASGI costs each
request, to bound a request's head in size and time, and to hand a WebSocket over as raw bytes.
"""

import asyncio
import socket
import struct
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from typing import cast
from urllib.parse import unquote

import httptools

from supervisor.door.caller import head_too_large
from supervisor.door.exchange import Exchange
from supervisor.door.proxy.headers import usual_name
from supervisor.door.server.cycle import DONE, STILL_ARRIVING, Cycle
from supervisor.door.server.uvicorn_internals import Connections
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Headers
from supervisor.settings.model import Limits

Dispatch = Callable[[Exchange], Awaitable[None]]

_LINGER_SECONDS = 10.0
_POLL_SECONDS = 0.5


class HttpProtocol(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, dispatch: Dispatch, limits: Limits, connections: Connections) -> None:
        self.connections = connections
        self.loop = asyncio.get_running_loop()
        self.writable: asyncio.Future[None] | None = None  # It is set while the client lags.
        self.after_handshake = b""  # A WebSocket's client sent this before it was answered.
        self.has_had_a_request = False
        self._dispatch = dispatch
        self._head_limit = limits.request_head
        self._timeout = limits.client_timeout
        self._parser: httptools.HttpRequestParser | None = self._new_parser()
        self._cycles: deque[Cycle] = deque()  # The first one is being answered.
        self._reading: Cycle | None = None  # This one's body is arriving.
        self._next_request: asyncio.Future[None] | None = None
        self._target = b""
        # The headers are kept by name until a name comes again, and from then on in a list.
        self._fields: dict[bytes, bytes] = {}
        self._later_headers: Headers = []
        self._unparsed = 0  # So many bytes have come since the parser last produced anything.
        self._paused = False
        self._idle_since = self.loop.time()
        self._unsent = 0  # So many bytes were waiting to be sent at the last check for idleness.
        self._last_was_proxied = False  # The last finished response was a view's.
        self._polling = False

    async def _answer_requests(self) -> None:
        cycles, transport = self._cycles, self.transport
        try:
            while not transport.is_closing():
                if not cycles:
                    self._idle_since = self.loop.time()
                    self._next_request = self.loop.create_future()
                    await self._next_request
                    continue
                # No variable holds the cycle, which would keep it in memory until the next one.
                await self._dispatch(cycles[0])
                self._last_was_proxied = cycles[0].proxied
                if not (cycles[0].response_state is DONE and cycles[0].keep_alive):
                    break
                cycles.popleft()
                if self._paused:
                    self.resume_reading()
        finally:
            self._close()

    # asyncio calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._client = (transport.get_extra_info("peername") or ("", 0))[:2]
        self._server = (transport.get_extra_info("sockname") or ("", 0))[:2]
        self._timer = self.loop.call_later(self._timeout, self._check_idle)
        self.connections.add(self, self.loop.create_task(self._answer_requests()))

    def connection_lost(self, exc: Exception | None) -> None:
        self.detach()
        self.resume_writing()
        self._wake()
        if self._cycles:
            self._cycles[0].disconnect()

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            if self._cycles and self._cycles[-1].scope["type"] == "websocket":
                self.after_handshake += data
                self.pause_reading()
            return
        while data and self._parser is not None:
            self._unparsed += len(data)
            try:
                self._parser.feed_data(data)
                if self._unparsed > self._head_limit:
                    self.refuse(head_too_large(self._head_limit))
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = self._upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError as error:
                self.refuse(Problem("bad_request", f"The request is not valid HTTP/1.1: {error}."))

    def pause_writing(self) -> None:
        self.writable = self.loop.create_future()

    def resume_writing(self) -> None:
        if self.writable is not None:
            self.writable.set_result(None)
            self.writable = None

    # httptools calls these.

    def on_url(self, url: bytes) -> None:
        self._target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._reading is None:  # Headers that follow the body are trailers, which we drop.
            name = usual_name(name) or name.lower()
            if name in self._fields or self._later_headers:
                self._later_headers.append((name, value.rstrip()))
            else:
                self._fields[name] = value.rstrip()

    def on_headers_complete(self) -> None:
        parser = self._parser
        assert parser is not None
        self._unparsed = 0
        if not parser.should_upgrade():
            method, version = parser.get_method().decode(), parser.get_http_version()
            keep_alive = version == "1.1" and parser.should_keep_alive()
            self._reading = self._begin("http", method, version, keep_alive)

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        if self._reading is not None:
            self._reading.feed(body)

    def on_message_complete(self) -> None:
        if (cycle := self._reading) is not None:
            self._reading = None
            cycle.end_request()

    # uvicorn calls this.

    def shutdown(self) -> None:
        if self._cycles:
            self._cycles[0].keep_alive = False
        else:
            self.transport.close()

    # A cycle calls these.

    def pause_reading(self) -> None:
        if not self._paused:
            self._paused = True
            self.transport.pause_reading()
            if not self._polling:
                self._polling = True
                self.loop.call_later(_POLL_SECONDS, self._poll_for_reset)

    def resume_reading(self) -> None:
        if self._paused and len(self._cycles) <= 1:
            self._paused = False
            self.transport.resume_reading()

    def detach(self) -> None:
        """Stop parsing and timing the socket, which has closed or now belongs to a tunnel."""
        self._parser = None
        self._timer.cancel()
        self.connections.discard(self)

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        # Bytes after a request with `Connection: close` are ignored, and are no error.
        parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return parser

    def _begin(self, kind: str, method: str, version: str, keep_alive: bool) -> Cycle:
        target = self._target
        if target[:1] != b"/":
            target = _origin_form(target)
        raw_path, _, query = target.partition(b"?")
        path = raw_path.decode("latin-1")
        fields = None if self._later_headers else self._fields
        scope = {
            "type": kind,
            "http_version": version,
            "method": method,
            "scheme": "http",
            "path": unquote(path) if "%" in path else path,
            "query_string": query,
            "headers": self._take_headers(),
            "client": self._client,
            "server": self._server,
        }
        self._target, self.has_had_a_request = b"", True
        if self._cycles:
            self.pause_reading()
        self._cycles.append(cycle := Cycle(self, scope, target, fields, keep_alive))
        self._wake()
        return cycle

    def _take_headers(self) -> Collection[tuple[bytes, bytes]]:
        """ASGI allows any iterable here, and a dict's items need no tuple to be kept for each."""
        fields, self._fields = self._fields, {}
        if not self._later_headers:
            return fields.items()
        later, self._later_headers = self._later_headers, []
        return [*fields.items(), *later]

    def _wake(self) -> None:
        if self._next_request is not None and not self._next_request.done():
            self._next_request.set_result(None)

    def _upgrade(self, rest: bytes) -> bytes:
        """Handle a request to switch protocols, and return the bytes that are left to parse."""
        assert self._parser is not None
        method = self._parser.get_method()
        offer = (self._fields | dict(self._later_headers)).get(b"upgrade", b"")
        if method == b"CONNECT":
            self.refuse(Problem("method_not_allowed", "This is not a forward proxy."))
        elif method == b"GET" and offer.lower() == b"websocket":
            self._parser, self.after_handshake = None, rest
            self._begin("websocket", "GET", "1.1", keep_alive=False).end_request()
        else:
            # We ignore an offer of any other protocol, such as HTTP/2. The parser has skipped the
            # body, so a new one reads the request again without the offer.
            lines = [b"%b %b HTTP/1.1" % (method, self._target)]
            lines += (b": ".join(pair) for pair in self._take_headers() if pair[0] != b"upgrade")
            self._parser, self._target = self._new_parser(), b""
            return b"\r\n".join([*lines, b"", rest])
        return b""

    def refuse(self, problem: Problem) -> None:
        """Dispatch a request that cannot be read, so that its answer is stamped and logged."""
        self._parser = None
        cycle = self._reading or self._begin("http", "GET", "1.1", keep_alive=False)
        cycle.refusal = problem
        cycle.wake()

    def _close(self) -> None:
        transport, last = self.transport, self._cycles[0] if self._cycles else None
        unread = last is not None and (
            len(self._cycles) > 1 or last.request_state in STILL_ARRIVING
        )
        self._parser = self._reading = None
        self._cycles.clear()
        if transport.is_closing():
            return
        if last and last.ends_by_close and last.response_state is not DONE:
            # Only a reset tells this client that its body is incomplete.
            linger = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, linger
            )
            transport.abort()
        elif unread:
            # Closing on unread input resets the connection, and the response may be lost with it.
            self.resume_reading()
            transport.write_eof()
            self.loop.call_later(_LINGER_SECONDS, transport.close)
        else:
            transport.close()

    def _poll_for_reset(self) -> None:
        """Notice a client that gives up while reading is paused, when no event would tell us."""
        self._polling = self._paused and not self._timer.cancelled()
        if not self._polling:
            return
        if self.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.transport.abort()
        self.loop.call_later(_POLL_SECONDS, self._poll_for_reset)

    def _check_idle(self) -> None:
        timeout = self._timeout
        unsent = self.transport.get_write_buffer_size()
        stalled, self._unsent = 0 < unsent == self._unsent, unsent
        left = timeout if self._cycles or unsent else self._idle_since + timeout - self.loop.time()
        self._timer = self.loop.call_later(left + 0.001 if left > 0 else timeout, self._check_idle)
        if stalled and not (self._cycles[0].proxied if self._cycles else self._last_was_proxied):
            # Anyone may ask for our own answers and never read them. A view's may take any time.
            self.transport.abort()
        elif left > 0:
            return
        elif self._target:
            detail = f"The request's head took over {timeout:g} s ([limits] client_timeout)."
            self.refuse(Problem("request_timeout", detail))
        else:
            self.transport.close()


def _origin_form(target: bytes) -> bytes:
    """Return the path and query of a target like `http://host/path` (RFC 9112 section 3.2.2)."""
    if target == b"*":
        return target
    after_scheme = target.partition(b"://")[2]
    host_end = min((at for at in map(after_scheme.find, b"/?") if at >= 0), default=None)
    rest = b"" if host_end is None else after_scheme[host_end:]
    return rest if rest.startswith(b"/") else b"/" + rest
