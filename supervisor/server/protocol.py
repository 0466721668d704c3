"""A client's connection under `supervisor serve`: HTTP/1.1 in, ASGI calls out.

It stands in for uvicorn's own protocol, to send a small response in one write, to bound a
request's head in size and time, and to hand a WebSocket over as raw bytes.
"""

import asyncio
import socket
import struct
from collections import deque
from typing import Any, cast
from urllib.parse import unquote

import httptools
from uvicorn.config import Config
from uvicorn.server import ServerState

from supervisor.caller import head_too_large
from supervisor.contract import REFUSAL, TARGET, Headers
from supervisor.errors import Problem
from supervisor.server.cycle import Cycle
from supervisor.settings.model import Limits

_LINGER_SECONDS = 10.0
_ASGI = {"version": "3.0", "spec_version": "2.3"}


class HttpProtocol(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, limits: Limits, config: Config, server_state: ServerState, **_: Any) -> None:
        self.app = config.loaded_app
        self.state = server_state
        self.loop = asyncio.get_running_loop()
        self.writable: asyncio.Future[None] | None = None  # set while the client is behind
        self.early = b""  # what followed a WebSocket's handshake
        self._limits = limits
        self._parser: httptools.HttpRequestParser | None = self._new_parser()
        self._cycles: deque[Cycle] = deque()  # the first is being answered
        self._reading: Cycle | None = None  # the one whose body is arriving
        self._target = b""
        self._headers: Headers = []
        self._unparsed = 0
        self._paused = False
        self._idle_since = self.loop.time()

    # asyncio's callbacks

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._client = (transport.get_extra_info("peername") or ("", 0))[:2]
        self._server = (transport.get_extra_info("sockname") or ("", 0))[:2]
        self._timer = self.loop.call_later(self._limits.client_timeout, self._check_idle)
        self.state.connections.add(self)  # type: ignore[arg-type]

    def connection_lost(self, exc: Exception | None) -> None:
        self.let_go()
        self.resume_writing()
        for cycle in self._cycles:
            cycle.disconnect()

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            if self._cycles and self._cycles[-1].scope["type"] == "websocket":
                self.early += data
                self.pause_reading()
            return
        self._unparsed += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            self._refuse(Problem("bad_request", f"The request is not valid HTTP/1.1: {error}."))
        else:
            if self._unparsed > self._limits.request_head:
                self._refuse(head_too_large(self._limits.request_head))

    def pause_writing(self) -> None:
        self.writable = self.loop.create_future()

    def resume_writing(self) -> None:
        if self.writable is not None:
            self.writable.set_result(None)
            self.writable = None

    # httptools' callbacks

    def on_url(self, url: bytes) -> None:
        self._target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._reading is None:  # later ones are trailers
            self._headers.append((name.lower(), value.rstrip(b" \t")))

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
        if self._reading is not None:
            self._reading.feed_end()
            self._reading = None

    # uvicorn's calls

    def shutdown(self) -> None:
        if self._cycles:
            self._cycles[0].keep_alive = False
        else:
            self.transport.close()

    # a cycle's calls

    def pause_reading(self) -> None:
        if not self._paused:
            self._paused = True
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        if self._paused and len(self._cycles) <= 1:
            self._paused = False
            self.transport.resume_reading()

    def finish(self, cycle: Cycle) -> None:
        """Go on to the next request, now that `cycle` has its whole response."""
        self._cycles.popleft()
        if not cycle.keep_alive:
            self._close(linger=bool(self._cycles) or not cycle.received)
        elif self._cycles:
            self._cycles[0].start()
        self._idle_since = self.loop.time()
        if self._paused:
            self.resume_reading()

    def reset(self) -> None:
        """Close in a way that no client can take for the end of a body."""
        linger = struct.pack("ii", 1, 0)
        if not self.transport.is_closing():
            sock = self.transport.get_extra_info("socket")
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self.transport.abort()

    def let_go(self) -> None:
        """Stop looking after the socket."""
        self._parser = None
        self._timer.cancel()
        self.state.connections.discard(self)

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # ignored, not an error
        return parser

    def _begin(
        self, kind: str, method: str, version: str, keep_alive: bool, refusal: Problem | None = None
    ) -> Cycle:
        target = self._target
        if not target.startswith(b"/"):
            target = _origin_form(target)
        raw_path, _, query = target.partition(b"?")
        path = raw_path.decode("latin-1")
        scope = {
            "type": kind,
            "asgi": _ASGI,
            "http_version": version,
            "method": method,
            "scheme": "http",
            "path": unquote(path) if "%" in path else path,
            "raw_path": raw_path,
            "query_string": query,
            "headers": self._headers,
            "client": self._client,
            "server": self._server,
            TARGET: target,
            REFUSAL: refusal,
        }
        self._target, self._headers = b"", []
        cycle = Cycle(self, scope, keep_alive)
        self._cycles.append(cycle)
        if len(self._cycles) == 1:
            cycle.start()
        else:
            self.pause_reading()
        return cycle

    def _upgrade(self, rest: bytes) -> None:
        assert self._parser is not None
        method, headers = self._parser.get_method(), self._headers
        if method == b"CONNECT":
            self._refuse(Problem("method_not_allowed", "This is not a forward proxy."))
        elif method == b"GET" and dict(headers).get(b"upgrade", b"").lower() == b"websocket":
            self._parser, self.early = None, rest
            self._begin("websocket", "GET", "1.1", keep_alive=False).feed_end()
        else:
            # An offer that we ignore, as of HTTP/2. The parser has skipped the body, so it reads
            # the request again without the offer.
            lines = [b"%b %b HTTP/1.1" % (method, self._target)]
            lines += (b": ".join(pair) for pair in headers if pair[0] != b"upgrade")
            self._parser, self._target, self._headers = self._new_parser(), b"", []
            self.data_received(b"\r\n".join([*lines, b"", rest]))

    def _refuse(self, problem: Problem) -> None:
        """Have the app answer a request that cannot be read, so that it is stamped and logged."""
        self._parser = None
        if self._reading is None:
            self._begin("http", "GET", "1.1", keep_alive=False, refusal=problem)
        else:
            self._reading.feed_failure(problem)

    def _close(self, *, linger: bool) -> None:
        self._parser = None
        self._cycles.clear()
        if linger and not self.transport.is_closing():
            # Closing on unread input resets the connection, and the response may be lost with it.
            self.transport.write_eof()
            self._timer.cancel()
            self._timer = self.loop.call_later(_LINGER_SECONDS, self.transport.close)
        else:
            self.transport.close()

    def _check_idle(self) -> None:
        timeout = self._limits.client_timeout
        busy = self._cycles or self.transport.get_write_buffer_size()
        left = timeout if busy else self._idle_since + timeout - self.loop.time()
        if left > 0:
            self._timer = self.loop.call_later(left + 0.001, self._check_idle)
        elif self._target:
            detail = f"The request's head took over {timeout:g} s ([limits] client_timeout)."
            self._refuse(Problem("request_timeout", detail))
        else:
            self.transport.close()


def _origin_form(target: bytes) -> bytes:
    """The path and query of a target like `http://host/path` (RFC 9112 section 3.2.2)."""
    if target == b"*":
        return target
    after_scheme = target.partition(b"://")[2]
    host_end = min((at for at in map(after_scheme.find, b"/?") if at >= 0), default=None)
    rest = b"" if host_end is None else after_scheme[host_end:]
    return rest if rest.startswith(b"/") else b"/" + rest
