"""All that we use of uvicorn beyond what it documents.

tests/door/server/test_uvicorn_internals.py names each part, and fails if a new uvicorn moves one.
"""

import asyncio
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any, Protocol

import uvicorn
from uvicorn.server import ServerState

from supervisor.runtime.types import Headers

ProtocolFactory = Callable[[], asyncio.Protocol]

_POLL_SECONDS = 0.001


class Connection(Protocol):
    """What uvicorn asks of an open connection."""

    def shutdown(self) -> None:
        """Close as soon as the current response is complete."""


class Listener(Protocol):
    """What uvicorn asks of a listening server."""

    sockets: list[socket.socket]

    def close(self) -> None: ...

    async def wait_closed(self) -> None: ...


class Connections:
    """The connections and tasks that uvicorn waits for when it shuts down."""

    def __init__(self, state: ServerState) -> None:
        self._state: Any = state

    @property
    def date_header(self) -> Headers:
        """The `Date` header, which uvicorn renews each second."""
        headers: Headers = self._state.default_headers
        return headers

    def add(self, connection: Connection, task: asyncio.Task[None]) -> None:
        self._state.connections.add(connection)
        self._state.tasks.add(task)
        task.add_done_callback(self._state.tasks.discard)

    def discard(self, connection: Connection) -> None:
        self._state.connections.discard(connection)


def as_http_option(make_protocol: Callable[[Connections], asyncio.Protocol]) -> Any:
    """A value for `uvicorn.Config(http=…)` that makes uvicorn use a protocol of ours."""
    return lambda server_state, **_: make_protocol(Connections(server_state))


class RunningServer:
    """The uvicorn that runs the app."""

    def __init__(self, server: uvicorn.Server) -> None:
        self._server: Any = server
        self.connections = Connections(server.server_state)

    async def addresses(self) -> set[tuple[str, int]]:
        """Wait until it listens, which is after the app's start-up, and return where."""
        await self._started()
        names = (sock.getsockname() for sock in self.sockets())
        return {(name[0], name[1]) for name in names if isinstance(name, tuple)}

    def sockets(self) -> list[socket.socket]:
        return [sock for inner in self._server.servers for sock in inner.sockets]

    async def add_listener(self, listener: socket.socket) -> None:
        loop, ssl = asyncio.get_running_loop(), self._server.config.ssl
        added = await loop.create_server(self._make_protocol, sock=listener, ssl=ssl)
        self._server.servers.append(added)

    async def replace_listeners(
        self, listen: Callable[[socket.socket, ProtocolFactory], Listener]
    ) -> None:
        """Have `listen` accept the connections on each socket that carries plain TCP."""
        await self._started()
        server = self._server
        if server.should_exit or server.config.ssl:
            return
        for inner in list(server.servers):
            if all(isinstance(sock.getsockname(), tuple) for sock in inner.sockets):
                copies = [socket.socket(fileno=socket.dup(sock.fileno())) for sock in inner.sockets]
                inner.close()
                server.servers.remove(inner)
                server.servers += (listen(copy, self._make_protocol) for copy in copies)

    def limit_websocket_messages(self, size: int) -> None:
        self._server.config.ws_max_size = size

    def exit(self, *, drain_seconds: float) -> None:
        """Stop listening, give open requests so long to finish, and then end the lifespan."""
        self._server.config.timeout_graceful_shutdown = drain_seconds
        self._server.should_exit = True

    def cancel_requests(self) -> None:
        for task in self._server.server_state.tasks:
            task.cancel()

    async def _started(self) -> None:
        while not self._server.started:  # noqa: ASYNC110 (uvicorn has no event for this.)
            await asyncio.sleep(_POLL_SECONDS)

    def _make_protocol(self) -> asyncio.Protocol:
        server = self._server
        protocol: asyncio.Protocol = server.config.http_protocol_class(
            config=server.config, server_state=server.server_state, app_state=server.lifespan.state
        )
        return protocol


def running_server() -> RunningServer | None:
    """Find the uvicorn that owns this process. ASGI does not tell, but its signal handler does."""
    if threading.current_thread() is not threading.main_thread():
        return None
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return RunningServer(server) if isinstance(server, uvicorn.Server) else None


def is_about_a_request(message: str) -> bool:
    """Whether uvicorn's log message is one of those that it writes for each WebSocket or stream."""
    return '"WebSocket %s"' in message or message.startswith(
        ("connection open", "connection closed", "connection rejected", "ASGI callable returned")
    )
