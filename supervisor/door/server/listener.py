"""Opening the listening socket. This comes before all other loading, so it imports little."""

import errno
import socket

from supervisor.runtime.errors import SettingsError


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port), family=family, backlog=4096, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            cause = "it is in use. Stop the program that has it, or choose another with --port"
        else:
            cause = str(error.strerror).partition(" (while")[0]
        raise SettingsError(f"Cannot listen on port {port} of {host}: {cause}.") from None
    # Connections inherit this. It ends the streams of a client that vanished without a word.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener
