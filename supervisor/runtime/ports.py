"""The ports on this machine that are not the agent's."""

import contextlib
import socket
from collections.abc import Iterator

_BACKLOG = 1024


class Ports:
    def __init__(self) -> None:
        self.own: set[int] = set()  # We listen on these, and dial them for nobody.
        self.reserved: set[int] = set()  # These are never proxied.
        self.origin: str | None = None  # Where a program here reaches us, once we listen.

    @contextlib.contextmanager
    def listening(self) -> Iterator[socket.socket]:
        """A new listener on loopback, for a program that we start. Raises `OSError`."""
        with socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG) as listener:
            port = listener.getsockname()[1]
            self.own.add(port)
            self.reserved.add(port)
            try:
                yield listener
            finally:
                self.own.discard(port)
                self.reserved.discard(port)

    def is_hidden(self, port: int) -> bool:
        """Whether it is never a view, even if an agent lists it."""
        return port in self.own and port in self.reserved
