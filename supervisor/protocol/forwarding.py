"""A forward proxy for the agent's programs: its HTTP, and the life of each connection.

A connection carries no second request, so no request can reach a host that was not judged.
"""

import asyncio
import base64
import contextlib
import re
import resource
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from functools import partial
from typing import Any
from urllib.parse import unquote_to_bytes

import h11

from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.tasks import uninterrupted, unobserved
from supervisor.runtime.types import Headers
from supervisor.settings.network import Host, parse_host

_CHUNK_BYTES = 64 * 1024
_LINGER_SECONDS = 2.0
_FLUSH_SECONDS = 60.0
_HEAD_BYTES = 64 * 1024
_HEAD_SECONDS = 30.0
_URL = re.compile(r"(https?)://(?:([^/?#]*)@)?([^/?#]*)([^#]*)(?:#.*)?", re.IGNORECASE)
_FRAMING = {b"content-length", b"transfer-encoding"}
_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"te", b"upgrade", b"host"),
    *(b"proxy-connection", b"proxy-authorization", b"proxy-authenticate"),
}
_CLOSE = (b"Connection", b"close")
_MAX_CONNECTIONS = 1024
_BACKLOG = 1024


class Refused(SupervisorError):
    """The proxy's own answer to a request. The message is for the agent to read."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Stream:
    """Reading and writing raise `OSError` once the connection has broken."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.active_at = time.monotonic()  # When bytes last passed, in either direction.
        self.on_read: Callable[[], None] = lambda: None
        self._reader = reader
        self._writer = writer
        self._unread = b""

    async def read(self) -> bytes:
        """Returns no bytes only at the end."""
        data, self._unread = self._unread, b""
        if data := data or await self._reader.read(_CHUNK_BYTES):
            self.active_at = time.monotonic()
            self.on_read()
        return data

    def put_back(self, data: bytes) -> None:
        self._unread = data + self._unread

    async def write(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(data)
        await self._writer.drain()
        self.active_at = time.monotonic()

    def end_writing(self) -> None:
        if not self._writer.is_closing() and self._writer.can_write_eof():
            self._writer.write_eof()

    async def start_tls(self, trust: ssl.SSLContext, host: str) -> None:
        await self._writer.start_tls(trust, server_hostname=host)

    async def hang_up(self) -> None:
        """Wait for the peer to leave. What it sends meanwhile is kept, up to a limit."""
        while len(self._unread) < _CHUNK_BYTES:
            if not (data := await self._reader.read(_CHUNK_BYTES)):
                return
            self._unread += data
        await asyncio.Event().wait()

    async def silence(self, seconds: float) -> None:
        """Wait until no bytes have passed for that long."""
        while (left := self.active_at + seconds - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)

    async def finish(self) -> None:
        """Let all that was written arrive. Closing on unread input would reset the connection."""
        self.end_writing()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self._reader.read(_CHUNK_BYTES):
                    pass
        self._writer.close()
        async with asyncio.timeout(_FLUSH_SECONDS):
            await self._writer.wait_closed()

    def abort(self) -> None:
        self._writer.transport.abort()


async def race(*work: Coroutine[Any, Any, object]) -> None:
    """Like `first_of`, but it waits for the others to stop, as a stream has room for one reader."""
    tasks = [unobserved(asyncio.create_task(each)) for each in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await uninterrupted(asyncio.wait(tasks))


async def splice(one: Stream, other: Stream) -> None:
    """Pass bytes both ways until both peers have finished, or either connection breaks."""

    async def copy(source: Stream, sink: Stream) -> None:
        while data := await source.read():
            await sink.write(data)
        sink.end_writing()
        unfinished.remove(source)
        if unfinished:
            await asyncio.Event().wait()

    unfinished = {one, other}
    await race(copy(one, other), copy(other, one))


class ProxyRequest:
    """One client's request, and the answer to it."""

    target: Host | None = None  # None if the request is for the listener itself.
    scheme: str | None = None  # None for a tunnel.
    path = ""
    headers: Headers  # What the server is to be sent, unless it is a tunnel.

    def __init__(self, client: Stream) -> None:
        self._client = client
        self._http = h11.Connection(h11.SERVER, _HEAD_BYTES)
        self._method = b""

    async def read_head(self) -> None:
        """Learn the `target`. Raises `Refused`."""
        try:
            async with asyncio.timeout(_HEAD_SECONDS):
                head = await _next_event(self._http, self._client)
        except TimeoutError:
            raise Refused(408, f"The request did not come in {_HEAD_SECONDS:g} s.") from None
        except h11.RemoteProtocolError as error:
            raise Refused(error.error_status_hint, "The request is not valid HTTP/1.") from None
        if not isinstance(head, h11.Request):
            raise ConnectionResetError
        self._method = head.method
        self.headers = [*_end_to_end(head.headers.raw_items()), _CLOSE]
        if head.method == b"CONNECT":
            self.target = _target(head.target.decode(), default_port=443)
        elif url := _URL.fullmatch(head.target.decode()):
            self.scheme, login, authority, path = url[1].lower(), url[2], url[3], url[4]
            self.target = _target(authority, default_port=443 if self.scheme == "https" else 80)
            self.path = path if path.startswith("/") else f"/{path}"
            # The URL decides. A Host header could name another site on the same address.
            self.headers.insert(0, (b"Host", authority.encode()))
            if login and all(name.lower() != b"authorization" for name, _ in self.headers):
                self.headers.append((b"Authorization", basic(login)))
        else:
            self.scheme, self.path = "http", head.target.decode()

    async def carry(self, server: Stream) -> None:
        """Raises `Refused` if either side breaks the rules of HTTP."""
        if self.scheme is None:
            self._client.put_back(self._http.trailing_data[0])
            await self._answer(h11.Response(status_code=200, reason="OK", headers=[]))
            await splice(self._client, server)
            await server.finish()
        else:
            http = h11.Connection(h11.CLIENT, _HEAD_BYTES)
            onward = h11.Request(method=self._method, target=self.path, headers=self.headers)
            await server.write(http.send(onward))
            await race(self._upload(http, server), self._download(http, server))

    async def refuse(self, refusal: Refused) -> None:
        if self._http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            raise ConnectionAbortedError  # The answer has begun, and must not look complete.
        body = f"{refusal}\n".encode()
        headers = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % len(body)), _CLOSE]
        # Most clients show only the status line of a failed CONNECT, so the message is there too.
        reason = str(refusal).encode("ascii", "replace")
        await self._answer(h11.Response(status_code=refusal.status, reason=reason, headers=headers))
        if self._method != b"HEAD":
            await self._answer(h11.Data(body))

    async def _upload(self, http: h11.Connection, server: Stream) -> None:
        """Send the request's body, and then wait for the client to leave."""
        while self._http.their_state is h11.SEND_BODY:
            try:
                event = await _next_event(self._http, self._client)
            except h11.RemoteProtocolError:
                raise Refused(400, "The request's body is cut short or malformed.") from None
            try:
                await server.write(http.send(_without_trailers(event)) or b"")
            except OSError:
                break  # A server may answer and close before it has read the body.
        while await self._client.read():
            pass

    async def _download(self, http: h11.Connection, server: Stream) -> None:
        while self._http.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            try:
                event = await _next_event(http, server)
            except (h11.RemoteProtocolError, OSError):
                raise Refused(502, f"{self.target or 'The server'} gave no valid answer.") from None
            if isinstance(event, h11.Response):
                headers = [*_end_to_end(event.headers.raw_items()), _CLOSE]
                status, reason = event.status_code, event.reason
                await self._answer(h11.Response(status_code=status, reason=reason, headers=headers))
            elif not isinstance(event, h11.InformationalResponse):
                await self._answer(_without_trailers(event))
            elif event.status_code == 100 and self._http.they_are_waiting_for_100_continue:
                await self._answer(h11.InformationalResponse(status_code=100, headers=[]))

    async def _answer(self, event: h11.Event) -> None:
        await self._client.write(self._http.send(event) or b"")


async def _next_event(http: h11.Connection, stream: Stream) -> h11.Event:
    while not isinstance(event := http.next_event(), h11.Event):
        http.receive_data(await stream.read())
    return event


def basic(login: str) -> bytes:
    """The header's value for the `name:password` of a URL."""
    return b"Basic " + base64.b64encode(unquote_to_bytes(login if ":" in login else f"{login}:"))


async def open_tunnel(proxy: Stream, target: Host, headers: Headers) -> None:
    """Have another proxy connect to `target`. Raises `Refused`."""
    http, authority = h11.Connection(h11.CLIENT, _HEAD_BYTES), str(target).encode()
    request = h11.Request(
        method="CONNECT", target=authority, headers=[(b"Host", authority), *headers]
    )
    try:
        await proxy.write(http.send(request) + http.send(h11.EndOfMessage()))
        answer = await _next_event(http, proxy)
    except (h11.RemoteProtocolError, OSError):
        answer = None
    status = answer.status_code if isinstance(answer, h11.Response) else None
    if status != 200:
        raise Refused(502, f"The operator's own proxy answered {status or 'nothing'} for {target}.")
    proxy.put_back(http.trailing_data[0])


def _target(authority: str, default_port: int) -> Host:
    with contextlib.suppress(ValueError):
        host = parse_host(authority)
        return Host(host.name, host.port or default_port)
    raise Refused(400, "The request does not name a valid host and port.")


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    lowered = [(name.lower(), name, value) for name, value in headers]
    options = b",".join(value for key, _, value in lowered if key == b"connection")
    dropped = _HOP_BY_HOP | {word.strip() for word in options.lower().split(b",")} - _FRAMING
    if any(key == b"transfer-encoding" for key, _, _ in lowered):
        dropped.add(b"content-length")  # With both, two readers could differ on the body's end.
    return [(name, value) for key, name, value in lowered if key not in dropped]


def _without_trailers(event: h11.Event) -> h11.Event:
    return h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event


Serve = Callable[[ProxyRequest, Stream], Awaitable[None]]


class Connections:
    """One limit holds for the connections of all its listeners."""

    def __init__(self) -> None:
        self._open = 0

    @contextlib.asynccontextmanager
    async def serving(
        self, listener: socket.socket, serve: Callable[[Stream], Coroutine[Any, Any, None]]
    ) -> AsyncIterator[None]:
        """Leaving the block ends the listener's connections."""
        connections: set[asyncio.Task[None]] = set()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if self._open >= max_connections():
                writer.write(b"HTTP/1.1 503 The supervisor has too many connections.\r\n\r\n")
                writer.close()
                return
            client = Stream(reader, writer)
            self._open += 1
            connections.add(connection := asyncio.create_task(serve(client)))
            connection.add_done_callback(partial(forget, client))

        def forget(client: Stream, connection: asyncio.Task[None]) -> None:
            self._open -= 1
            connections.discard(connection)
            client.abort()

        server = await asyncio.start_server(accept, sock=listener.dup(), backlog=_BACKLOG)
        try:
            yield
        finally:
            server.close()
            for connection in connections:
                connection.cancel()
            if connections:
                await uninterrupted(asyncio.wait(connections))


async def converse(serve: Serve, client: Stream) -> None:
    """Read a connection's one request, and have `serve` carry it or raise `Refused`."""
    request = ProxyRequest(client)
    with contextlib.suppress(OSError):
        try:
            await request.read_head()
            await serve(request, client)
        except Refused as refusal:
            await request.refuse(refusal)
        await client.finish()


def max_connections() -> int:
    """Each takes two descriptors, and half of all descriptors are left to the supervisor."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    is_unlimited = files == resource.RLIM_INFINITY
    return _MAX_CONNECTIONS if is_unlimited else min(_MAX_CONNECTIONS, files // 4)
