"""Loading the API behind the listener. MCP's models alone take longer than all that came before."""

import asyncio
import contextlib
import gc
import sys
from collections.abc import Awaitable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from supervisor.door.access.rules import Grant
from supervisor.door.classify import Flow
from supervisor.door.dispatch import Surface
from supervisor.door.exchange import Exchange
from supervisor.door.server.liveness import sign_of_life
from supervisor.runtime.imports import lean_imports
from supervisor.runtime.tasks import in_thread
from supervisor.startup.early import Services
from supervisor.startup.waking import WakingWeb

if TYPE_CHECKING:
    from supervisor.startup.late import LateServices

# Unless a request needs the API sooner, the agent and its views have the processor for this long.
HEAD_START_SECONDS = 0.3
# After each system call, the loop waits this long for the importing thread to give up the GIL.
_SWITCH_SECONDS = 0.0005


class Loader:
    """Views and signs of life are served from the start. Any other request waits for the API."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._late: LateServices | None = None
        self._wanted = asyncio.Event()
        self._loaded = asyncio.Event()

    def surfaces(self) -> dict[Flow, Surface]:
        waiting: dict[Flow, Surface] = {flow: partial(self._serve, flow) for flow in Flow}
        return waiting | {Flow.WEB: WakingWeb(self._services).serve}

    async def run(self, host: str, *, owns_process: bool) -> None:
        """Load the rest, and do its background work until this is cancelled.

        `host` is the address on which the server listens.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HEAD_START_SECONDS):
                await self._wanted.wait()
        settings = self._services.settings
        late = (await in_thread(_import_late))(self._services)
        try:
            await late.open()
            if owns_process:
                gc.freeze()  # What start-up made lives for good, and no collection need look at it.
            self._late = late
            self._loaded.set()
            scrape_port = settings.metrics_port if settings.metrics else None
            with late.exporter.scrape_port(host, scrape_port):
                await late.run()
        finally:
            await late.finish()

    async def loaded(self) -> "LateServices":
        self._wanted.set()
        await self._loaded.wait()
        assert self._late is not None
        return self._late

    def _serve(self, flow: Flow, exchange: Exchange, grant: Grant) -> Awaitable[None]:
        async def when_loaded() -> None:
            await (await self.loaded()).surfaces[flow](exchange, grant)

        if self._late:
            return self._late.surfaces[flow](exchange, grant)
        if flow is Flow.SUPERVISOR_MCP and (answer := sign_of_life(exchange.caller)):
            return exchange.respond(answer)
        return when_loaded()


def _import_late() -> "type[LateServices]":
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        with lean_imports():
            late: type[LateServices] = import_module("supervisor.startup.late").LateServices
    finally:
        sys.setswitchinterval(usual)
    return late
