"""Accepting connections, also when the process has run out of file descriptors.

The event loop's own listener then resets every client that waits, a health check among them. This
one keeps a few descriptors spare, and spends them on giving each such client a short answer.
"""

import asyncio
import contextlib
import errno
import os
import socket
from collections.abc import Callable

from supervisor.door.exchange import Exchange
from supervisor.door.server.protocol import Dispatch, HttpProtocol
from supervisor.door.server.uvicorn_internals import Connections, ProtocolFactory
from supervisor.names import CONTROL_PREFIX
from supervisor.runtime.errors import Problem
from supervisor.settings.model import Limits

_SPARES = 8
_BATCH = 64  # This many clients are accepted in one turn of the loop.
_PAUSE_SECONDS = 0.01
_GRACE_SECONDS = 0.05  # An overflow connection has this long before it must make way for another.
_OVERFLOW_SECONDS = 1.0  # It has this long if no other waits.
_OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)
_HEALTH_PATHS = ("/ping", "/healthz", "/readyz")


class Acceptor:
    """Gives each client a protocol from `make_protocol`, or an `OverflowProtocol` if it must."""

    def __init__(
        self,
        listener: socket.socket,
        make_protocol: ProtocolFactory,
        *,
        dispatch: Dispatch,
        limits: Limits,
        connections: Connections,
    ) -> None:
        self.sockets = [listener]
        self._listener = listener
        self._make_protocol = make_protocol
        self._make_overflow = lambda: OverflowProtocol(
            dispatch, limits, connections, self._overflow, self._take_spares
        )
        self._loop = asyncio.get_running_loop()
        self._spares: list[int] = []
        self._overflow: set[OverflowProtocol] = set()
        self._connecting: set[asyncio.Task[None]] = set()
        listener.setblocking(False)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
        self._resume()

    def close(self) -> None:
        if self.sockets:
            self.sockets = []
            self._loop.remove_reader(self._listener.fileno())
            self._listener.close()
        while self._spares:
            os.close(self._spares.pop())

    async def wait_closed(self) -> None:
        """Return at once, since `close` leaves nothing to wait for."""

    def _resume(self) -> None:
        if self.sockets:
            self._take_spares()
            self._loop.add_reader(self._listener.fileno(), self._accept_waiting)

    def _accept_waiting(self) -> None:
        self._take_spares()
        for accepted in range(_BATCH):
            try:
                self._accept(self._make_protocol)
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:
                # The kernel reports a shortage even if nobody waits. Only the first try of a batch
                # is sure to be for a client.
                if not accepted:
                    self._handle_shortage(error)
                return

    def _handle_shortage(self, error: OSError) -> None:
        if self._spares and error.errno in _OUT_OF_DESCRIPTORS:
            os.close(self._spares.pop())
            with contextlib.suppress(OSError):
                self._accept(self._make_overflow)
            return
        # Meanwhile the clients wait in the kernel's queue, where they cost no descriptor.
        self._loop.remove_reader(self._listener.fileno())
        self._loop.call_later(_PAUSE_SECONDS, self._resume)
        for connection in list(self._overflow):
            if self._loop.time() - connection.opened_at >= _GRACE_SECONDS:
                connection.turn_away()

    def _accept(self, make_protocol: ProtocolFactory) -> None:
        client, _ = self._listener.accept()
        self._connecting.add(task := self._loop.create_task(self._connect(client, make_protocol)))
        task.add_done_callback(self._connecting.discard)

    async def _connect(self, client: socket.socket, make_protocol: ProtocolFactory) -> None:
        try:
            await self._loop.connect_accepted_socket(make_protocol, client)
        except OSError:
            client.close()

    def _take_spares(self) -> None:
        while self.sockets and len(self._spares) < _SPARES:
            try:
                self._spares.append(os.open(os.devnull, os.O_RDONLY))
            except OSError:
                return


class OverflowProtocol(HttpProtocol):
    """A connection on a spare descriptor. It gets one answer: to a health check, or else a 503."""

    def __init__(
        self,
        dispatch: Dispatch,
        limits: Limits,
        connections: Connections,
        open_ones: "set[OverflowProtocol]",
        on_close: Callable[[], None],
    ) -> None:
        async def answer_once(exchange: Exchange) -> None:
            self.shutdown()
            if exchange.scope["path"].removeprefix(CONTROL_PREFIX) not in _HEALTH_PATHS:
                exchange.refusal = _out_of_descriptors()
            await dispatch(exchange)

        super().__init__(answer_once, limits, connections)
        self.opened_at = self.loop.time()
        self._open_ones = open_ones
        self._on_close = on_close

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._open_ones.add(self)
        self._deadline = self.loop.call_later(_OVERFLOW_SECONDS, self.turn_away)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._open_ones.discard(self)
        self._deadline.cancel()
        self.loop.call_soon(self._on_close)  # The descriptor is closed only after this call.

    def turn_away(self) -> None:
        """Send the 503 even if no request has come, and give the descriptor back."""
        self._open_ones.discard(self)
        if not self.has_had_a_request:
            self.refuse(_out_of_descriptors())
        self.loop.call_later(_PAUSE_SECONDS / 2, self.transport.abort)


def _out_of_descriptors() -> Problem:
    return Problem(
        "overloaded",
        "The supervisor has no file descriptor left for another connection. "
        "Raise its limit on open files (ulimit -n).",
    )
