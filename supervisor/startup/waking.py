"""Holding the first web requests until there is a page for them.

The request that wakes a Machine arrives before the agent and the services are up. A short wait gets
it the page, where the 503 that asks it to come back would cost a second more.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable

from supervisor.door.access.rules import Grant
from supervisor.door.exchange import Exchange
from supervisor.runtime.keepalive import State
from supervisor.runtime.tasks import unobserved
from supervisor.startup.early import Services

WAKING_SECONDS = 2.0  # No request is held for longer than this after start-up.
_POLL_SECONDS = 0.01


class WakingWeb:
    def __init__(self, services: Services) -> None:
        self._agent = services.agent
        self._manager = services.workspace.services
        self._web = services.web
        self._ends = time.monotonic() + min(WAKING_SECONDS, services.settings.limits.agent_wait)
        self._waking: asyncio.Future[None] | None = None
        self._is_awake = False

    def serve(self, exchange: Exchange, grant: Grant) -> Awaitable[None]:
        if self._is_awake:
            return self._web.serve(exchange, grant)
        return self._hold(exchange, grant)

    async def _hold(self, exchange: Exchange, grant: Grant) -> None:
        self._waking = self._waking or unobserved(asyncio.create_task(self._wake()))
        await asyncio.wait([self._waking])
        await self._web.serve(exchange, grant)

    async def _wake(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._ends - time.monotonic()):
                while await self._is_page_to_come():  # noqa: ASYNC110 (Ports give no notice.)
                    await asyncio.sleep(_POLL_SECONDS)
                self._agent.views.drop()
        self._is_awake = True

    async def _is_page_to_come(self) -> bool:
        agent = self._agent
        has_services = bool(self._manager and self._manager.statuses())
        if has_services and agent.state in (State.LOADING, State.READY):
            return not await agent.has_a_page()
        return agent.state is State.LOADING
