"""Composition: the parts, wired into one ASGI app. `uvicorn supervisor.app:app` runs it."""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import AsyncIterator

from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from supervisor.access import Rules
from supervisor.agent.lifecycle import Agent
from supervisor.classify import Flow
from supervisor.dispatch import Dispatcher
from supervisor.errors import SettingsError
from supervisor.exchange import AsgiExchange
from supervisor.lifetime import Lifetime
from supervisor.logs import RequestLog, configure_logging
from supervisor.proxy.http import HttpProxy
from supervisor.proxy.pool import Pool
from supervisor.proxy.websocket import WebSocketProxy
from supervisor.server import listener
from supervisor.server.adopt import adopt, running_server
from supervisor.settings.load import load_settings
from supervisor.settings.model import Settings
from supervisor.surfaces.control import Control, agent_pages
from supervisor.surfaces.mcp.internal import InternalService
from supervisor.surfaces.mcp.operator import OperatorService, lifecycle_tools
from supervisor.surfaces.mcp.transport import McpEndpoint
from supervisor.surfaces.web import Web

log = logging.getLogger(__name__)


class App:
    """Making one starts nothing. The agent runs during the ASGI lifespan."""

    def __init__(self, settings: Settings) -> None:
        clock = time.monotonic
        self._settings = settings
        self._lifetime = lifetime = Lifetime()
        self._agent = agent = Agent(settings, lifetime, clock)
        self._pool = Pool(settings.limits.connect_timeout, on_refused=agent.views.drop)
        self._requests = RequestLog()

        websockets = WebSocketProxy(self._pool, settings.limits.websocket_message)
        lifetime.on_drain(websockets.drain)
        operator = OperatorService(agent, lifecycle_tools(agent, lifetime))
        surfaces = {
            Flow.SUPERVISOR_MCP: Control(McpEndpoint(operator, settings), agent_pages(agent)).serve,
            Flow.AGENT_MCP: McpEndpoint(InternalService([]), settings).serve,
            Flow.WEB: Web(agent, HttpProxy(self._pool), websockets).serve,
        }
        requests = None if settings.log == "warning" else self._requests
        dispatcher = Dispatcher(settings, _rules(settings), surfaces, lifetime, requests, clock)
        self.dispatch = dispatcher.dispatch
        self._lifespan = Router(lifespan=self._running)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(scope, receive, send)
        else:
            await self.dispatch(AsgiExchange(scope, receive, send))

    @contextlib.asynccontextmanager
    async def _running(self, app: object) -> AsyncIterator[None]:
        configure_logging(self._settings.log)
        server = running_server()
        before = set() if server else listener.listening()

        async def run_agent() -> None:
            url = listener.loopback_url(await listener.find_addresses(server, before))
            log.info("listening on %s", url or "no loopback address")
            await self._agent.run(url and f"{url}/mcp")

        with adopt(server, self._settings, self._lifetime), contextlib.closing(self._pool):
            async with asyncio.TaskGroup() as tasks:
                background = tasks.create_task(run_agent())
                yield
                background.cancel()
        self._requests.flush()


def create_app(settings: Settings | None = None) -> App:
    """The supervisor as an ASGI app. By default its settings are the file's and the environment's.

    Raises `SettingsError` if those are wrong.
    """
    return App(settings or load_settings())


def _rules(settings: Settings) -> Rules:
    return Rules(
        allowed_hosts=tuple(host.encode() for host in settings.web.allowed_hosts),
        allowed_origins=frozenset(origin.encode() for origin in settings.web.allowed_origins),
    )


def __getattr__(name: str) -> App:
    """`app` is made when it is asked for, so that importing this module reads no settings."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return create_app()
    except SettingsError as error:
        print(f"supervisor: {error}", file=sys.stderr)
        raise SystemExit(2) from None
