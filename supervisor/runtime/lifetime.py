"""Whether the supervisor is in use, the decision to shut down, and who must hear of it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05


class Lifetime:
    def __init__(self) -> None:
        self.draining = False
        self.open_requests = 0
        self.open_calls = 0  # The calls to the agent's tools that are under way.
        self.active_at = 0.0  # When a request that counts as use last ended.
        self.closing = asyncio.Event()  # Set when a drain has seen the last work finish.
        self._listeners: list[Callable[[], None]] = []
        self._drain_began = asyncio.Event()
        self._work_checks: list[Callable[[], Awaitable[bool]]] = []

    def on_drain(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def wait_for(self, is_working: Callable[[], Awaitable[bool]]) -> None:
        """Have a drain wait for work that no request stands for, such as an interaction."""
        self._work_checks.append(is_working)

    def drain(self, reason: str) -> None:
        """Take no new work, let open work finish, then exit 0."""
        if self.draining:
            return
        self.draining = True
        self._drain_began.set()
        log.info("shutting down: %s", reason)
        for listener in self._listeners:
            listener()

    async def drain_begins(self) -> None:
        await self._drain_began.wait()

    async def is_working(self) -> bool:
        """Whether a call to the agent or an interaction is under way."""
        return bool(self.open_calls) or any([await check() for check in self._work_checks])

    async def work_finished(self) -> None:
        """In a drain, wait until no call or interaction is under way."""
        while await self.is_working():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        self.closing.set()
