"""Finding the addresses on which the server that runs the app listens."""

import asyncio
import logging

import psutil

from supervisor.door.caller import is_loopback
from supervisor.door.server.listener import (
    LOOPBACK_OF,
    Address,
    PortInUse,
    held_addresses,
    rest_of_localhost,
)
from supervisor.door.server.uvicorn_internals import RunningServer

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.01
_MAX_POLLS = 200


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
    for _ in range(_MAX_POLLS):
        if new := await asyncio.to_thread(listening) - before:
            return new
        await asyncio.sleep(_POLL_SECONDS)
    return before


async def hold_localhost(server: RunningServer | None, addresses: set[Address]) -> list[Address]:
    """Have a plain uvicorn listen on all of `localhost`. Returns all addresses that reach us."""
    if server is None:
        return sorted((LOOPBACK_OF.get(host, host), port) for host, port in addresses)
    try:
        for listener in rest_of_localhost(server.sockets()):
            await server.add_listener(listener)
    except PortInUse as error:
        log.warning("%s Until then, a browser may send it what is meant for us.", error)
    return held_addresses(server.sockets())


def loopback_url(addresses: set[Address]) -> str | None:
    """The URL at which a program on this machine reaches us, or None if loopback does not."""
    for host, port in sorted(addresses):
        host = LOOPBACK_OF.get(host, host)
        if is_loopback(host):
            return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    return None
