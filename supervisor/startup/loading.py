"""Loading the API behind the listener. The MCP SDK alone takes longer than all the rest."""

import asyncio
import gc
from collections.abc import Awaitable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from supervisor.door.access.rules import Grant
from supervisor.door.classify import Flow
from supervisor.door.dispatch import Surface
from supervisor.door.exchange import Exchange
from supervisor.runtime.tasks import in_thread
from supervisor.startup.early import Services

if TYPE_CHECKING:
    from supervisor.startup.late import LateServices


def import_late() -> "type[LateServices]":
    late: type[LateServices] = import_module("supervisor.startup.late").LateServices
    return late


class Loader:
    """Views are proxied from the start. A request for any other flow waits until it is loaded."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._late: LateServices | None = None
        self._loaded = asyncio.Event()

    def surfaces(self) -> dict[Flow, Surface]:
        waiting: dict[Flow, Surface] = {flow: partial(self._serve, flow) for flow in Flow}
        return waiting | {Flow.WEB: self._services.web.serve}

    async def run(self, *, owns_process: bool) -> None:
        """Load the rest, and do its background work until this is cancelled."""
        late = (await in_thread(import_late))(self._services)
        try:
            await late.open()
            if owns_process:
                gc.freeze()  # What start-up made lives for good, and no collection need look at it.
            self._late = late
            self._loaded.set()
            await late.run()
        finally:
            await late.finish()

    async def loaded(self) -> "LateServices":
        await self._loaded.wait()
        assert self._late is not None
        return self._late

    def _serve(self, flow: Flow, exchange: Exchange, grant: Grant) -> Awaitable[None]:
        async def when_loaded() -> None:
            await (await self.loaded()).surfaces[flow](exchange, grant)

        return self._late.surfaces[flow](exchange, grant) if self._late else when_loaded()
