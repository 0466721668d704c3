"""Opening the listening sockets. This comes before all other loading, so it imports little."""

import errno
import socket
from collections.abc import Iterable

from supervisor.runtime.errors import SettingsError

Address = tuple[str, int]

LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}

_LOOPBACKS = ("127.0.0.1", "::1")
_TRIES_FOR_ANY_PORT = 5


class PortInUse(SettingsError):
    pass


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port), family=family, backlog=4096, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        refusal = f"Cannot listen on port {port} of {host}"
        if error.errno == errno.EADDRINUSE:
            cure = "Stop the program that has it, or choose another with --port"
            raise PortInUse(f"{refusal}: it is in use. {cure}.") from None
        raise SettingsError(f"{refusal}: {str(error.strerror).partition(' (while')[0]}.") from None
    # Connections inherit this. It ends the streams of a client that vanished without a word.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener


def listen_on_all_of_localhost(host: str, port: int) -> list[socket.socket]:
    """Listen on `host`, and on `localhost`, where the agent reaches the gateway and the relay."""
    tries = 1 if port else _TRIES_FOR_ANY_PORT
    while True:
        first = listen(host, port)
        try:
            return [first, *rest_of_localhost([first], {first.getsockname()[1]})]
        except PortInUse:
            first.close()
            if not (tries := tries - 1):
                raise


def rest_of_localhost(
    listeners: list[socket.socket], more_ports: Iterable[int] = ()
) -> list[socket.socket]:
    """Listen on each loopback address that `listeners` leave free. Raises `PortInUse`.

    `localhost` means both, so a program that held the other would be sent our clients' tokens.
    """
    held, opened = held_addresses(listeners), []
    ports = {port for host, port in held if host in _LOOPBACKS}.union(more_ports)
    for address in {(host, port) for host in _LOOPBACKS for port in ports}.difference(held):
        try:
            opened.append(listen(*address))
        except PortInUse:
            raise
        except SettingsError:
            continue  # This machine has no such address.
    return opened


def held_addresses(listeners: Iterable[socket.socket]) -> list[Address]:
    """Where a program on this machine reaches `listeners`."""
    held = set()
    for listener in listeners:
        if listener.family in (socket.AF_INET, socket.AF_INET6):
            host, port = listener.getsockname()[:2]
            held.add((LOOPBACK_OF.get(host, host), port))
            if host == "::" and not listener.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY):
                held.add(("127.0.0.1", port))
    return sorted(held)
