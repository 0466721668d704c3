"""The services behind their surfaces, as one ASGI app. `uvicorn supervisor.app:app` runs it."""

import asyncio
import contextlib
import logging
import os
import sys
import time
from collections.abc import AsyncIterator

from supervisor.runtime.imports import lean_imports, no_pydantic_plugins

with lean_imports(), no_pydantic_plugins():
    from starlette.routing import Router
    from starlette.types import Receive, Scope, Send

    from supervisor.door.classify import LOCAL_DOMAIN
    from supervisor.door.dispatch import Dispatcher
    from supervisor.door.exchange import AsgiExchange
    from supervisor.door.server.addresses import (
        find_addresses,
        hold_localhost,
        listening,
        loopback_url,
    )
    from supervisor.door.server.adopt import adopt
    from supervisor.door.server.listener import Address
    from supervisor.door.server.uvicorn_internals import running_server
    from supervisor.names import CONSOLE_PATH
    from supervisor.project.servers import Registration, Server
    from supervisor.runtime.errors import SupervisorError
    from supervisor.runtime.logs import RequestLog, configure_logging, flush_log
    from supervisor.runtime.tasks import uninterrupted
    from supervisor.runtime.urls import with_port
    from supervisor.settings.load import load_settings
    from supervisor.settings.model import Settings
    from supervisor.startup.early import Services
    from supervisor.startup.loading import Loader

log = logging.getLogger(__name__)


class App:
    """Making one starts nothing. The agent runs during the ASGI lifespan."""

    def __init__(self, settings: Settings, registration: Registration | None = None) -> None:
        """`registration` is the entry by which commands find us, if that has been begun."""
        self.services = services = Services(settings)
        settings = services.settings
        self._registration = registration or Registration()
        self.loader = Loader(services)
        self._requests = RequestLog(settings.log_format == "json")
        self._lifespan = Router(lifespan=self._running)
        self.dispatch = Dispatcher(
            settings,
            services.rules,
            self.loader.surfaces(),
            services.lifetime,
            None if settings.log == "warning" else self._requests,
            services.tallies if settings.metrics else None,
            time.monotonic,
            services.tokens,
        ).dispatch

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(scope, receive, send)
        else:
            await self.dispatch(AsgiExchange(scope, receive, send))

    @contextlib.asynccontextmanager
    async def _running(self, app: object) -> AsyncIterator[None]:
        services = self.services
        settings = services.settings
        configure_logging(settings.log, settings.log_format == "json")
        server = running_server()
        before = set() if server else listening()

        async def run() -> None:
            addresses = await find_addresses(server, before)
            url = loopback_url(addresses)
            await self._register(await hold_localhost(server, addresses))
            _announce(url, settings)
            host = min(addresses, default=("127.0.0.1",))[0]
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(services.run(url, {port for _, port in addresses}))
                tasks.create_task(self.loader.run(host, owns_process=server is not None))

        def on_end(task: asyncio.Task[None]) -> None:
            if not task.cancelled():  # A restart is better than half a supervisor.
                services.lifetime.drain("a fault in the background work")

        with (
            adopt(server, settings, services.lifetime, self.dispatch, self._registration.close),
            contextlib.closing(services),
            contextlib.closing(self._registration),
        ):
            running = asyncio.create_task(run())
            running.add_done_callback(on_end)
            try:
                yield
            finally:
                running.cancel()
                await asyncio.wait([running])
                await self.loader.close()
        self._requests.flush()
        await asyncio.to_thread(flush_log)
        if not running.cancelled():
            log.error("the background work failed", exc_info=running.exception())
            if server:
                flush_log()
                os._exit(1)  # Left to uvicorn, the status would be 0, and Fly would not restart us.

    async def _register(self, addresses: list[Address]) -> None:
        settings, state = self.services.settings, self.services.state
        if settings.is_trial or not addresses:
            return
        server = Server(
            folder=str(state.project),
            addresses=addresses,
            is_starting=False,
            workspace=str(await asyncio.to_thread((settings.agent.cwd or state.project).resolve)),
            token_dir=str(state.folder) if settings.token_is_made else None,
            is_mock=settings.agent.kind == "demo" and not settings.runs_commands,
        )
        try:
            await uninterrupted(asyncio.to_thread(self._registration.publish, server))
        except OSError as error:
            self._registration.close()
            log.warning("commands need --url and a token to find this server: %s", error)


def create_app(settings: Settings | None = None) -> App:
    """The supervisor as an ASGI app. By default its settings are the file's and the environment's.

    Raises `SettingsError` if those are wrong, and `StorageError` if the state cannot be read.
    """
    return App(settings or load_settings())


def _announce(url: str | None, settings: Settings) -> None:
    log.info("listening on %s", url or "no loopback address")
    if settings.token_is_made:
        log.info("to open the console signed in, run in this folder: supervisor console")
    if domain := settings.web.domain:
        log.info("console: %d.%s%s", settings.mcp_port, domain, CONSOLE_PATH)
    elif origin := settings.public_origin:
        log.info("console: %s%s", with_port(origin, settings.mcp_port), CONSOLE_PATH)
    elif url:
        own = f"http://{settings.mcp_port}.{LOCAL_DOMAIN}:{url.rpartition(':')[2]}"
        log.info("console: %s%s", own, CONSOLE_PATH)
    else:
        log.info("console: %s on port %d of your edge", CONSOLE_PATH, settings.mcp_port)


def __getattr__(name: str) -> App:
    """`app` is made when it is asked for, so that importing this module reads no settings."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        app = globals()["app"] = create_app()  # It is kept, since uvicorn asks for it twice.
    except SupervisorError as error:
        print(f"supervisor: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    return app
