"""Connections to views: dialling them, and keeping idle ones for the next request."""

import asyncio
import errno
import socket
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from supervisor.door.proxy.connection import ViewConnection
from supervisor.door.proxy.ports import PortGuard
from supervisor.runtime.errors import Problem
from supervisor.runtime.sandbox import Sandboxes

# This is under the shortest keep-alive of common servers (2 s), so we close first, and a request
# seldom meets a connection that the view is just closing.
_IDLE_SECONDS = 1.0
_SWEEP_SECONDS = 0.5
_MAX_IDLE_PER_PORT = 256
_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_NO_EPHEMERAL_PORT = (errno.EADDRNOTAVAIL, errno.EADDRINUSE, errno.EAGAIN)


class Pool:
    def __init__(
        self,
        connect_timeout: float,
        guard: PortGuard,
        sandboxes: Sandboxes,
        on_refused: Callable[[], None],
    ) -> None:
        self._sandboxes = sandboxes
        self._guard = guard
        self._on_refused = on_refused
        self._connect_timeout = connect_timeout
        self._idle: dict[int, list[ViewConnection]] = defaultdict(list)
        self._sweep_timer: asyncio.TimerHandle | None = None
        self._sweeps = 0  # Idle time is counted in sweeps, which spares each request a clock.

    def take(self, port: int) -> ViewConnection | None:
        """Take the idle connection that was used last, if there is one."""
        idle = self._idle.get(port)
        while idle:
            if (view := idle.pop()).reusable:
                return view
        return None

    def release(self, view: ViewConnection) -> None:
        """Keep a connection whose response has been passed on whole, if it is fit for more."""
        idle = self._idle[view.port]
        if view.reusable and len(idle) < _MAX_IDLE_PER_PORT:
            view.idle_since = self._sweeps
            idle.append(view)
        else:
            view.close()
        if self._sweep_timer is None:
            self._sweep_timer = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)

    async def dial(self, port: int) -> ViewConnection:
        """A port that nothing has on the machine may still be one of `main`'s, in its sandbox."""
        ways: list[tuple[int, str | None]] = []
        if not self._sandboxes.owns(port) and await self._guard.may_dial(port):
            ways += _LOOPBACKS
        cause = "the connection was refused"
        for family, address in (*ways, (socket.AF_INET, None)):
            try:
                async with asyncio.timeout(self._connect_timeout):
                    return await self._connect(port, family, address)
            except TimeoutError:
                raise Problem(
                    "connect_timeout",
                    f"Port {port} took no connection in {self._connect_timeout:g} s "
                    "([limits] connect_timeout). Its program is stuck or overloaded.",
                ) from None
            except OSError as error:
                if shortage := _shortage(error, family, address or ""):
                    detail = f"Cannot connect to port {port}: {shortage}."
                    raise Problem("overloaded", detail) from None
                # Many machines have no IPv6, so only a failure over IPv4 is worth reporting.
                if family == socket.AF_INET and not isinstance(error, ConnectionRefusedError):
                    cause = f"connecting failed ({error.strerror})"
        self._on_refused()
        raise Problem(
            "port_closed",
            f"Nothing listens on port {port}: {cause}. "
            "Start its server, on 127.0.0.1, ::1 or 0.0.0.0.",
        )

    async def _connect(self, port: int, family: int, address: str | None) -> ViewConnection:
        """With no `address`, it connects to a sandbox."""
        loop = asyncio.get_running_loop()
        view = partial(ViewConnection, port, loop)
        if address:
            return (await loop.create_connection(view, address, port, family=family))[1]
        if (inside := self._sandboxes.behind(port)) is None:
            raise ConnectionRefusedError
        sandbox, inner = inside
        _, connection = await loop.create_connection(view, sock=await sandbox.connect(inner))
        connection.outer_location = partial(self._sandboxes.outer_location, sandbox)
        return connection

    def close(self) -> None:
        if self._sweep_timer is not None:
            self._sweep_timer.cancel()
        self._expire(before=self._sweeps + 1)

    def _sweep(self) -> None:
        self._sweeps += 1
        self._expire(before=self._sweeps - _IDLE_SECONDS / _SWEEP_SECONDS)
        loop = asyncio.get_running_loop()
        self._sweep_timer = loop.call_later(_SWEEP_SECONDS, self._sweep) if self._idle else None

    def _expire(self, before: float) -> None:
        for port, idle in list(self._idle.items()):
            while idle and idle[0].idle_since < before:
                idle.pop(0).close()
            if not idle:
                del self._idle[port]


def _shortage(error: OSError, family: int, address: str) -> str | None:
    """Say what this machine has run out of, if that is why a connection failed."""
    if error.errno in _EXHAUSTED:
        return error.strerror
    # The kernel gives the same error for a loopback address that the machine does not have.
    if error.errno in _NO_EPHEMERAL_PORT and (family == socket.AF_INET or _has_ipv6(address)):
        return (
            "this machine has no ephemeral port free to connect from. "
            "Wait for old connections to time out, or widen net.ipv4.ip_local_port_range"
        )
    return None


def _has_ipv6(address: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
    except OSError:
        return False
    return True
