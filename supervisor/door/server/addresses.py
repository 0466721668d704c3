"""Finding the addresses on which the server that runs the app listens."""

import asyncio

import psutil

from supervisor.door.caller import is_loopback
from supervisor.door.server.uvicorn_internals import RunningServer

Address = tuple[str, int]

_POLL_SECONDS = 0.01
_MOST_POLLS = 200
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listening() -> set[Address]:
    """The addresses on which this process listens. It reads /proc, and so it blocks."""
    sockets = psutil.Process().net_connections("tcp")
    return {(s.laddr.ip, s.laddr.port) for s in sockets if s.status == psutil.CONN_LISTEN}


async def find_addresses(server: RunningServer | None, before: set[Address]) -> set[Address]:
    """Wait for the server to listen, which it does after the app's start-up.

    A server other than uvicorn does not tell where it listens. It is taken to own the addresses
    that the process did not listen on `before`.
    """
    if server is not None:
        return await server.addresses()
    for _ in range(_MOST_POLLS):
        if new := await asyncio.to_thread(listening) - before:
            return new
        await asyncio.sleep(_POLL_SECONDS)
    return before


def loopback_url(addresses: set[Address]) -> str | None:
    """The URL at which a program on this machine reaches us, or None if loopback does not."""
    for host, port in sorted(addresses):
        host = _LOOPBACK_OF.get(host, host)
        if is_loopback(host):
            return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    return None
