"""Ports that must not be proxied, whoever asks and whatever the agent lists as a view."""

import asyncio
import math
from collections.abc import Container

from supervisor.runtime.errors import Problem
from supervisor.runtime.sockets import listeners
from supervisor.runtime.tasks import in_thread
from supervisor.runtime.types import Clock

_TRUST_SECONDS = 0.5


class PortGuard:
    """Refuses the `reserved` ports of providers and tool servers.

    If `owner` is a user's id, it also refuses each port on which another user listens.
    """

    def __init__(self, reserved: Container[int], owner: int | None, clock: Clock) -> None:
        self._reserved = reserved
        self._owner = owner
        self._clock = clock
        self._owned: set[int] = set()
        self._foreign: set[int] = set()
        self._read_at = -math.inf
        self._reading = asyncio.Lock()

    async def may_dial(self, port: int) -> bool:
        """Raise a `Problem` for a forbidden port. Return False if nothing listens on it."""
        if port in self._reserved:
            raise Problem("port_not_allowed", f"Port {port} is a provider's or a tool server's.")
        if self._owner is None:
            return True
        asked_at = self._clock()
        if port in self._owned and asked_at - self._read_at < _TRUST_SECONDS:
            return True
        async with self._reading:
            # All the requests that queued up during one reading share the next one.
            if self._read_at <= asked_at:
                await self._read_owners(port)
        if port in self._foreign:
            raise Problem("port_not_allowed", f"Port {port} does not belong to the agent's user.")
        return port in self._owned

    async def _read_owners(self, wanted: int) -> None:
        began = self._clock()
        try:
            found = await in_thread(lambda: list(listeners()))
        except OSError as error:
            detail = f"Cannot tell whose port {wanted} is: {error.strerror}."
            raise Problem("overloaded", detail) from None
        self._foreign = {listener.port for listener in found if listener.uid != self._owner}
        self._owned = {listener.port for listener in found} - self._foreign
        self._read_at = began
