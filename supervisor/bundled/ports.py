"""Finding views: the ports on which the agent's processes listen and speak HTTP."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from supervisor.protocol.interactions import view_entry
from supervisor.runtime import family
from supervisor.runtime.environment import variable
from supervisor.runtime.sockets import Listener, listeners
from supervisor.runtime.types import Json

_POLL_SECONDS = 0.4
_FIRST_ANSWER_SECONDS = 0.2
_ANSWER_SECONDS = 60.0
_RETRY_SECONDS = (0.2, 0.5, 1, 2, 5, 10, 30)
# Not `/`, which has a dev server compile its first page before it answers.
_QUESTION = b"HEAD /favicon.ico HTTP/1.1\r\nHost: localhost:%d\r\nConnection: close\r\n\r\n"


class _Port(NamedTuple):
    name: str
    speaks_http: asyncio.Task[bool]


class ViewFinder:
    def __init__(self) -> None:
        self._ports: dict[int, _Port] = {}  # oldest first
        self._known: set[Listener] = set()
        self._scanning = asyncio.Lock()

    async def watch(self) -> None:
        """Look often, as only that tells which port came first."""
        while True:
            await self._scan()
            await asyncio.sleep(_POLL_SECONDS)

    async def views(self) -> list[Json]:
        if new := await self._scan():
            await asyncio.wait(new, timeout=_FIRST_ANSWER_SECONDS)
        return [
            view_entry(name, port)
            for port, (name, probe) in self._ports.items()
            if probe.done() and probe.result()
        ]

    async def _scan(self) -> list[asyncio.Task[bool]]:
        async with self._scanning:
            now = set(listeners())
            if now and now == self._known:
                return []
            found = await asyncio.to_thread(_our_ports)
            reopened = {listener.port for listener in now - self._known}
            self._known = now
        for port, (_, probe) in list(self._ports.items()):
            # A view keeps its place if its server was restarted between two looks.
            if port not in found or (port in reopened and probe.done() and not probe.result()):
                self._ports.pop(port).speaks_http.cancel()
        new = {
            port: _Port(name, asyncio.create_task(_speaks_http(port)))
            for port, name in found.items()
            if port not in self._ports
        }
        self._ports |= new
        return [port.speaks_http for port in new.values()]


def _our_ports() -> dict[int, str]:
    """Each port with its program's name, those of older programs first."""

    def each() -> Iterator[tuple[float, int, int, int, str]]:
        for process in family.Family(variable(family.MARKER) or "none", os.getsid(0)).members():
            with contextlib.suppress(psutil.Error):
                for sock in process.net_connections("tcp"):
                    if sock.status == psutil.CONN_LISTEN:
                        age = process.create_time(), process.pid, sock.fd
                        yield *age, sock.laddr.port, process.name()

    return {port: name for *_, port, name in sorted(each())}


async def _speaks_http(port: int) -> bool:
    for pause in _RETRY_SECONDS:
        for address in ("127.0.0.1", "::1"):
            with contextlib.suppress(OSError, EOFError):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    reader, writer = await asyncio.open_connection(address, port)
                    with contextlib.closing(writer):
                        writer.write(_QUESTION % port)
                        return await reader.readexactly(7) == b"HTTP/1."
        await asyncio.sleep(pause)
    return False
