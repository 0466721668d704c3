"""Whether the supervisor is in use, the decision to shut down, and who must hear of it."""

import logging
from collections.abc import Callable

log = logging.getLogger(__name__)


class Lifetime:
    def __init__(self) -> None:
        self.draining = False
        self.open_requests = 0
        self.open_calls = 0  # to the agent's tools
        self.active_at = 0.0  # when a request that counts last ended
        self._listeners: list[Callable[[], None]] = []

    def on_drain(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def drain(self, reason: str) -> None:
        """Take no new work, let open work finish, then exit 0."""
        if self.draining:
            return
        self.draining = True
        log.info("shutting down: %s", reason)
        for listener in self._listeners:
            listener()
