"""Which interactions one connection counts for, and whether it is theirs alone."""

from collections.abc import Callable, Collection

from supervisor.gateway.network.ledger import Ledger
from supervisor.journal.events import NOWHERE, Origin
from supervisor.settings.network import Host


class Tally:
    """A connection is an interaction's own if the agent opened it while only that one ran."""

    def __init__(
        self,
        ledger: Ledger,
        target: Host,
        running: Callable[[], Collection[Origin]],
        *,
        is_shared: bool,
    ) -> None:
        self._ledger = ledger
        self._target = target
        self._running = running
        self._known = set(running())
        is_tied = len(self._known) == 1 and not is_shared
        self.origin = next(iter(self._known)) if is_tied else NOWHERE

    def count(self, *, allowed: bool) -> None:
        """Count it for the interactions that were running when it was opened."""
        for origin in self._known:
            self._count_for(origin, allowed)

    def count_newcomers(self) -> None:
        """Call this when it carries bytes. A kept connection may serve later interactions too."""
        for origin in self._running():
            if origin not in self._known:
                self._known.add(origin)
                self._count_for(origin, allowed=True)

    def _count_for(self, origin: Origin, allowed: bool) -> None:
        assert origin.interaction is not None
        shared = origin != self.origin
        self._ledger.count(origin.interaction, self._target, allowed=allowed, shared=shared)
