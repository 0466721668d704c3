"""Composition: the parts, wired into one ASGI app. `uvicorn supervisor.app:app` runs it."""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import AsyncIterator

from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from supervisor.access.links import Signer
from supervisor.access.rules import Rules
from supervisor.access.store import LinkStore
from supervisor.agent.idle import exit_when_idle
from supervisor.agent.lifecycle import Agent
from supervisor.cards.publish import Publisher
from supervisor.classify import Flow
from supervisor.containment import contain
from supervisor.dispatch import Dispatcher, Surface
from supervisor.errors import SupervisorError
from supervisor.exchange import AsgiExchange
from supervisor.lifetime import Lifetime
from supervisor.logs import RequestLog, configure_logging
from supervisor.providers.directory import Directory
from supervisor.proxy.http import HttpProxy
from supervisor.proxy.pool import Pool
from supervisor.proxy.ports import PortGuard
from supervisor.proxy.websocket import WebSocketProxy
from supervisor.server import listener
from supervisor.server.adopt import adopt, running_server
from supervisor.settings.load import load_settings
from supervisor.settings.model import Settings
from supervisor.surfaces.control import Control, agent_pages
from supervisor.surfaces.discovery import Discovery
from supervisor.surfaces.mcp.internal import InternalService
from supervisor.surfaces.mcp.operator import OperatorService, lifecycle_tools
from supervisor.surfaces.mcp.transport import McpEndpoint
from supervisor.surfaces.sharing import link_tools
from supervisor.surfaces.web import Web
from supervisor.urls import local_ports

log = logging.getLogger(__name__)


class App:
    """Making one starts nothing. The agent runs during the ASGI lifespan."""

    def __init__(self, settings: Settings) -> None:
        clock = time.monotonic
        user = contain(settings)
        self._settings = settings
        self._lifetime = lifetime = Lifetime()
        self._agent = agent = Agent(settings, lifetime, clock)
        self._links = links = LinkStore(settings.state_dir, settings.machine or "", time.time)
        self._requests = RequestLog()
        rules = _rules(settings, links, agent)

        self._directory = directory = Directory(settings, clock)
        self._publisher = publisher = Publisher(settings)
        reserved = local_ports(str(provider.base) for provider in directory.providers.values())
        guard = PortGuard(reserved, user.uid if user and settings.token else None, clock)
        self._pool = pool = Pool(settings.limits.connect_timeout, guard, agent.views.drop)
        websockets = WebSocketProxy(pool, settings.limits.websocket_message)
        lifetime.on_drain(websockets.drain)

        tools = [*lifecycle_tools(agent, lifetime), *link_tools(settings, rules, links, agent)]
        discovery = Discovery(settings, agent, directory, publisher, tools, list)
        operator = OperatorService(agent, tools, discovery.resources(), discovery.card)
        pages = agent_pages(agent) | discovery.pages()
        surfaces: dict[Flow, Surface] = {
            Flow.SUPERVISOR_MCP: Control(McpEndpoint(operator, settings), pages).serve,
            Flow.AGENT_MCP: McpEndpoint(InternalService(discovery.agent_tools()), settings).serve,
            Flow.WEB: Web(agent, rules, links, HttpProxy(pool), websockets).serve,
        }
        requests = None if settings.log == "warning" else self._requests
        self.dispatch = Dispatcher(settings, rules, surfaces, lifetime, requests, clock).dispatch
        self._lifespan = Router(lifespan=self._running)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(scope, receive, send)
        else:
            await self.dispatch(AsgiExchange(scope, receive, send))

    @contextlib.asynccontextmanager
    async def _running(self, app: object) -> AsyncIterator[None]:
        configure_logging(self._settings.log)
        for warning in self._publisher.warnings:
            log.warning("%s", warning)
        server = running_server()
        before = set() if server else listener.listening()

        async def run_agent() -> None:
            url = listener.loopback_url(await listener.find_addresses(server, before))
            log.info("listening on %s", url or "no loopback address")
            await self._agent.run(url and f"{url}/mcp", self._directory.obstacle)

        settings, lifetime = self._settings, self._lifetime
        with contextlib.ExitStack() as stack:
            stack.enter_context(adopt(server, settings, lifetime))
            for finish in (self._requests.flush, self._links.close, self._pool.close):
                stack.callback(finish)
            async with asyncio.TaskGroup() as tasks:
                background = [tasks.create_task(run_agent())]
                if seconds := settings.idle_timeout:
                    idle = exit_when_idle(
                        seconds, lifetime, self._agent.was_working, time.monotonic
                    )
                    background.append(tasks.create_task(idle))
                yield
                for task in background:
                    task.cancel()


def create_app(settings: Settings | None = None) -> App:
    """The supervisor as an ASGI app. By default its settings are the file's and the environment's.

    Raises `SettingsError` if those are wrong, and `StorageError` if the state cannot be read.
    """
    return App(settings or load_settings())


def _rules(settings: Settings, links: LinkStore, agent: Agent) -> Rules:
    token = settings.token.get_secret_value().encode() if settings.token else b""
    return Rules(
        token=token,
        signer=Signer(token) if token else None,
        public=frozenset(settings.web.public),
        machine=settings.machine or "",
        live_links=links,
        agent_secret=lambda: agent.secret.encode(),
        allowed_hosts=tuple(host.encode() for host in settings.web.allowed_hosts),
        allowed_origins=frozenset(origin.encode() for origin in settings.web.allowed_origins),
    )


def __getattr__(name: str) -> App:
    """`app` is made when it is asked for, so that importing this module reads no settings."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return create_app()
    except SupervisorError as error:
        print(f"supervisor: {error}", file=sys.stderr)
        raise SystemExit(2) from None
