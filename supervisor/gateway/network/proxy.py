"""The proxy's listener on loopback, and the life of each connection to it."""

import asyncio
import contextlib
import resource
import socket
from collections.abc import Awaitable, Callable

from supervisor.gateway.network.requests import ProxyRequest
from supervisor.gateway.network.rules import Refused
from supervisor.gateway.network.streams import Stream
from supervisor.runtime.errors import SettingsError

Serve = Callable[[ProxyRequest, Stream, bool], Awaitable[None]]  # The flag means `shared_port`.

_MOST_CONNECTIONS = 1024
_BACKLOG = 1024
_LOOPBACK = "localhost,127.0.0.1,::1"


class Proxy:
    """It listens from the moment that it is made. Connections wait until `run` is called.

    `agent_port` is for the agent, and `shared_port` for whatever else runs as its user.
    """

    def __init__(self, serve: Serve) -> None:
        self._serve = serve
        self._connections: set[asyncio.Task[None]] = set()
        with contextlib.ExitStack() as stack:
            self._listeners = [stack.enter_context(_listen()) for _ in range(2)]
            self.close = stack.pop_all().close
        self.agent_port, self.shared_port = (int(s.getsockname()[1]) for s in self._listeners)

    @staticmethod
    def variables(port: int) -> dict[str, str]:
        """What makes a program use the proxy. Some read only one of the two letter cases."""
        url = f"http://127.0.0.1:{port}"
        upper = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": _LOOPBACK}
        lower = {name.lower(): value for name, value in upper.items()}
        return upper | lower | {"NODE_USE_ENV_PROXY": "1"}  # Node's own fetch needs to be told.

    async def run(self) -> None:
        servers = []
        try:
            for listener in self._listeners:
                accept, sock = self._accept, listener.dup()
                servers.append(await asyncio.start_server(accept, sock=sock, backlog=_BACKLOG))
            await asyncio.Event().wait()
        finally:
            for server in servers:
                server.close()
            for connection in self._connections:
                connection.cancel()
            if self._connections:
                await asyncio.wait(self._connections)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._connections) >= most_connections():
            writer.write(b"HTTP/1.1 503 The network guard has too many connections.\r\n\r\n")
            writer.close()
            return
        client = Stream(reader, writer)
        is_shared = writer.get_extra_info("sockname")[1] == self.shared_port
        connection = asyncio.create_task(self._converse(client, is_shared))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: client.abort())

    async def _converse(self, client: Stream, is_shared: bool) -> None:
        request = ProxyRequest(client)
        with contextlib.suppress(OSError):
            try:
                await request.read_head()
                await self._serve(request, client, is_shared)
            except Refused as refusal:
                await request.refuse(refusal)
            await client.finish()


def _listen() -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG)
    except OSError as error:
        raise SettingsError(f"The network guard cannot listen: {error.strerror}.") from None


def most_connections() -> int:
    """Each takes two descriptors, and half of all descriptors are left to the supervisor."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    is_unlimited = files == resource.RLIM_INFINITY
    return _MOST_CONNECTIONS if is_unlimited else min(_MOST_CONNECTIONS, files // 4)
