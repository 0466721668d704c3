"""Ports that must not be proxied, whoever asks and whatever the agent lists as a view."""

from collections.abc import Container, Iterator
from pathlib import Path

from supervisor.contract import Clock
from supervisor.errors import Problem

_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_LISTENING = "0A"
_TRUST_SECONDS = 0.5


class PortGuard:
    """`reserved` are providers' and servers' ports. With `owner`, a port must be that user's."""

    def __init__(self, reserved: Container[int], owner: int | None, clock: Clock) -> None:
        self._reserved = reserved
        self._owner = owner
        self._clock = clock
        self._trusted: set[int] = set()
        self._read_at = 0.0

    def may_dial(self, port: int) -> bool:
        """Raise a `Problem` for a forbidden port. False means that nothing listens on it."""
        if port in self._reserved:
            raise Problem("port_not_allowed", f"Port {port} is a provider's or a tool server's.")
        if self._owner is None:
            return True
        if port in self._trusted and self._clock() - self._read_at < _TRUST_SECONDS:
            return True
        listeners = list(_listeners())
        foreign = {number for number, user in listeners if user != self._owner}
        self._trusted = {number for number, _ in listeners} - foreign
        self._read_at = self._clock()
        if port in foreign:
            raise Problem("port_not_allowed", f"Port {port} does not belong to the agent's user.")
        return port in self._trusted


def _listeners() -> Iterator[tuple[int, int]]:
    """Each listening socket's port and user. The kernel lists those before all the others."""
    for table in filter(Path.exists, _TABLES):
        with table.open() as lines:
            next(lines)
            for columns in map(str.split, lines):
                if columns[3] != _LISTENING:
                    break
                yield int(columns[1].rpartition(":")[2], 16), int(columns[7])
