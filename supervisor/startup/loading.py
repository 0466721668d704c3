"""Loading the API behind the listener, and holding the first web requests until there is a page.

The request that wakes a Machine arrives before the agent and the services are up. A short wait gets
it the page, where the 503 that asks it to come back would cost a second more.
"""

import asyncio
import contextlib
import gc
import sys
import time
from collections.abc import Awaitable
from functools import partial
from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from supervisor.door.access.rules import Grant
from supervisor.door.classify import Flow
from supervisor.door.dispatch import Surface
from supervisor.door.exchange import Exchange
from supervisor.door.server.liveness import sign_of_life
from supervisor.runtime.imports import lean_imports
from supervisor.runtime.keepalive import State
from supervisor.runtime.tasks import in_thread, unobserved
from supervisor.startup.early import Services

if TYPE_CHECKING:
    from supervisor.startup.late import LateServices

WAKING_SECONDS = 2.0  # No request is held for longer than this after start-up.
_POLL_SECONDS = 0.01
# Unless a request needs the API sooner, the agent and its views have the processor for this long.
HEAD_START_SECONDS = 0.3
# After each system call, the loop waits this long for the importing thread to give up the GIL.
_SWITCH_SECONDS = 0.0005


class WakingWeb:
    def __init__(self, services: Services) -> None:
        self._agent = services.agent
        self._has_views_to_come = any(each.has_views_to_come for each in services.features)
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
        if self._has_views_to_come and agent.state in (State.LOADING, State.READY):
            return not await agent.has_a_page()
        return agent.state is State.LOADING


class Loader:
    """Views and signs of life are served from the start. Any other request waits for the API."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._late: LateServices | None = None
        self._wanted = asyncio.Event()
        self._loading: asyncio.Future[LateServices] | None = None
        # `run` holds requests back until the metrics port is open, so that "ready" covers it.
        self._may_answer = asyncio.Event()
        self._may_answer.set()

    def surfaces(self) -> dict[Flow, Surface]:
        waiting: dict[Flow, Surface] = {flow: partial(self._serve, flow) for flow in Flow}
        return waiting | {Flow.WEB: WakingWeb(self._services).serve}

    async def run(self, host: str, *, owns_process: bool) -> None:
        """Load the rest, and do its background work until this is cancelled.

        `host` is the address on which the server listens.
        """
        settings = self._services.settings
        scrape_port = settings.metrics_port if settings.metrics else None
        self._may_answer.clear()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HEAD_START_SECONDS):
                    await self._wanted.wait()
            late = await self._load_once()
            if owns_process:
                gc.freeze()  # What start-up made lives for good, and no collection need look at it.
            with late.exporter.scrape_port(host, scrape_port):
                self._late = late
                self._may_answer.set()
                await late.run()
        finally:
            self._may_answer.set()

    async def loaded(self) -> "LateServices":
        """Wait for the API. This works without `run`, since a host may run no lifespan."""
        self._wanted.set()
        late = await self._load_once()
        await self._may_answer.wait()
        self._late = late
        return late

    async def close(self) -> None:
        """Give up loading, or close what has been loaded."""
        if loading := self._loading:
            loading.cancel()
            await asyncio.wait([loading])
            if not loading.cancelled() and not loading.exception():
                await loading.result().finish()

    def _load_once(self) -> Awaitable["LateServices"]:
        self._loading = self._loading or unobserved(asyncio.create_task(self._load()))
        return asyncio.shield(self._loading)

    async def _load(self) -> "LateServices":
        late = (await in_thread(partial(_import_late, self._services)))(self._services)
        try:
            await late.open()
        except BaseException:
            await late.finish()
            raise
        return late

    def _serve(self, flow: Flow, exchange: Exchange, grant: Grant) -> Awaitable[None]:
        async def when_loaded() -> None:
            await (await self.loaded()).surfaces[flow](exchange, grant)

        if self._late:
            return self._late.surfaces[flow](exchange, grant)
        if flow is Flow.SUPERVISOR_MCP and (answer := sign_of_life(exchange.caller)):
            return exchange.respond(answer)
        return when_loaded()


def _import_late(services: Services) -> "type[LateServices]":
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        with lean_imports():
            late: type[LateServices] = import_module("supervisor.startup.late").LateServices
            for name in (feature.api for feature in services.features if feature.api):
                resolve_name(name)
    finally:
        sys.setswitchinterval(usual)
    return late
