"""The gateway's parts, put together."""

import asyncio
import time
from collections.abc import Callable

from supervisor.features.tools.approvals import CallApprovals, FollowUp
from supervisor.features.tools.calls import Calls
from supervisor.features.tools.catalog import Catalog
from supervisor.features.tools.learning import Learning
from supervisor.features.tools.ranking import Embedder
from supervisor.features.tools.remote import Network
from supervisor.features.tools.store import Store
from supervisor.features.tools.trace import Trace
from supervisor.features.tools.validation import Validator
from supervisor.journal.service import Journal
from supervisor.runtime import environment
from supervisor.runtime.redaction import Redactor
from supervisor.runtime.types import Clock
from supervisor.settings.launches import own_secrets
from supervisor.settings.model import Settings


class Gateway:
    def __init__(
        self,
        settings: Settings,
        network: Network,
        embedder: Embedder | None,
        on_verdict: Callable[[str, str], None],
        journal: Journal,
        follow_up: FollowUp,
        clock: Clock = time.monotonic,
        wall_clock: Clock = time.time,
    ) -> None:
        self._store = store = Store(settings.state_dir)
        self._validator = Validator(clock)
        self.trace = trace = Trace(store, settings.gateway.trace_events, wall_clock, on_verdict)
        self.approvals = CallApprovals(journal, trace, settings.approval_wait, follow_up)
        self.learning = Learning(store, _redactor(settings), enabled=settings.gateway.learn)
        self.catalog = Catalog(
            settings,
            store,
            trace,
            network=network,
            validator=self._validator,
            embedder=embedder,
            learning=self.learning,
            clock=clock,
        )
        self.calls = Calls(
            self.catalog, self._validator, self.approvals, store, trace, self.learning
        )
        self.close = store.close

    async def run(self) -> None:
        """Keep the servers running, from when they are first needed until this is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            await self.catalog.needed.wait()
            for upstream in self.catalog.upstreams.values():
                tasks.create_task(upstream.run())
            await self._validator.run()


def _redactor(settings: Settings) -> Redactor:
    """Hides each secret that we hold, or hand to the agent or to a server."""
    passed = (name for child in (settings.agent, *settings.servers) for name in child.pass_env)
    return Redactor([*own_secrets(settings), *environment.variables(passed).values()])
