"""The gateway's parts, put together."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from supervisor.gateway.approvals import Approvals
from supervisor.gateway.calls import Calls
from supervisor.gateway.catalog import Catalog
from supervisor.gateway.inbox import ApprovalInbox, FollowUp
from supervisor.gateway.learning import Learning
from supervisor.gateway.ranking import Embedder
from supervisor.gateway.remote import Network
from supervisor.gateway.store import Store
from supervisor.gateway.trace import Trace
from supervisor.gateway.validation import Validator
from supervisor.journal.questions import Questions
from supervisor.runtime import environment
from supervisor.runtime.errors import StorageError
from supervisor.runtime.redaction import Redactor
from supervisor.runtime.types import Clock
from supervisor.settings.launches import own_secrets
from supervisor.settings.model import Settings

_FORGET_SECONDS = 30.0


class Gateway:
    def __init__(
        self,
        settings: Settings,
        network: Network,
        embedder: Embedder | None,
        on_verdict: Callable[[str, str], None],
        questions: Questions,
        follow_up: FollowUp,
        clock: Clock = time.monotonic,
        wall_clock: Clock = time.time,
    ) -> None:
        self._store = store = Store(settings.state_dir)
        self._validator = Validator(clock)
        self._forget_seconds = min(settings.gateway.approval_ttl, _FORGET_SECONDS)
        self.trace = trace = Trace(store, settings.gateway.trace_events, wall_clock, on_verdict)
        self.approvals = Approvals(store, trace, settings.gateway, wall_clock)
        self.inbox = ApprovalInbox(self.approvals, questions, settings.approval_wait, follow_up)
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
            tasks.create_task(self._forget_approvals())
            await self.catalog.needed.wait()
            for upstream in self.catalog.upstreams.values():
                tasks.create_task(upstream.run())
            await self._validator.run()

    async def _forget_approvals(self) -> None:
        while True:
            await asyncio.sleep(self._forget_seconds)
            with contextlib.suppress(StorageError):
                await self.approvals.forget_expired()


def _redactor(settings: Settings) -> Redactor:
    """Hides each secret that we hold, or hand to the agent or to a server."""
    passed = (name for child in (settings.agent, *settings.servers) for name in child.pass_env)
    return Redactor([*own_secrets(settings), *environment.variables(passed).values()])
