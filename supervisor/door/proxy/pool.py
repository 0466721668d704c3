"""Connections to views: dialling them, and keeping idle ones for the next request."""

import asyncio
import errno
import socket
from collections import defaultdict
from collections.abc import Callable

from supervisor.door.proxy.connection import ViewConnection
from supervisor.door.proxy.ports import PortGuard
from supervisor.runtime.errors import Problem

# Under the shortest keep-alive of common servers (2 s), so that we close first and a request
# seldom meets a connection that the view is just closing.
_IDLE_SECONDS = 1.0
_SWEEP_SECONDS = 0.5
_MOST_IDLE = 256  # for each port
_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Pool:
    def __init__(
        self, connect_timeout: float, guard: PortGuard, on_refused: Callable[[], None]
    ) -> None:
        self._guard = guard
        self._on_refused = on_refused
        self._connect_timeout = connect_timeout
        self._idle: dict[int, list[ViewConnection]] = defaultdict(list)
        self._sweep_timer: asyncio.TimerHandle | None = None
        self._sweeps = 0  # the pool's clock

    def take(self, port: int) -> ViewConnection | None:
        """The idle connection that was used last, if there is one."""
        idle = self._idle.get(port)
        while idle:
            if (view := idle.pop()).reusable:
                return view
        return None

    def release(self, view: ViewConnection) -> None:
        """Keep a connection whose response has been passed on whole, if it is fit for more."""
        idle = self._idle[view.port]
        if view.reusable and len(idle) < _MOST_IDLE:
            view.idle_since = self._sweeps
            idle.append(view)
        else:
            view.close()
        if self._sweep_timer is None:
            self._sweep_timer = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)

    async def dial(self, port: int) -> ViewConnection:
        loop = asyncio.get_running_loop()
        for family, address in _LOOPBACKS if self._guard.may_dial(port) else ():
            try:
                async with asyncio.timeout(self._connect_timeout):
                    _, view = await loop.create_connection(
                        lambda: ViewConnection(port, loop), address, port, family=family
                    )
            except TimeoutError:
                raise Problem(
                    "connect_timeout",
                    f"Port {port} took no connection in {self._connect_timeout:g} s "
                    "([limits] connect_timeout). Its program is stuck or overloaded.",
                ) from None
            except OSError as error:
                if error.errno in _EXHAUSTED:
                    raise Problem(
                        "overloaded", f"Cannot connect to port {port}: {error.strerror}."
                    ) from None
            else:
                return view
        self._on_refused()
        raise Problem(
            "port_closed",
            f"Nothing listens on port {port}: the connection was refused. "
            "Start its server, on 127.0.0.1, ::1 or 0.0.0.0.",
        )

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
