"""Ports that must not be proxied, whoever asks and whatever the agent lists as a view."""

from collections.abc import Container

from supervisor.runtime.errors import Problem
from supervisor.runtime.sockets import listeners
from supervisor.runtime.types import Clock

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
        try:
            found = list(listeners())
        except OSError as error:
            raise Problem(
                "overloaded", f"Cannot tell whose port {port} is: {error.strerror}."
            ) from None
        foreign = {listener.port for listener in found if listener.uid != self._owner}
        self._trusted = {listener.port for listener in found} - foreign
        self._read_at = self._clock()
        if port in foreign:
            raise Problem("port_not_allowed", f"Port {port} does not belong to the agent's user.")
        return port in self._trusted
