"""What loads behind the listener: the gateway, and all that the control and agent flows answer."""

import asyncio
from functools import partial

from supervisor.api import console
from supervisor.api import gateway as gateway_api
from supervisor.api.control import Control
from supervisor.api.conversations import conversation_tools
from supervisor.api.discovery import Discovery
from supervisor.api.events import Events
from supervisor.api.interactions import interaction_tools
from supervisor.api.links import link_tools
from supervisor.api.logins import login_tools
from supervisor.api.mcp.agent_side import AgentSideService
from supervisor.api.mcp.bridge import Bridge
from supervisor.api.mcp.operator import OperatorService, lifecycle_tools
from supervisor.api.mcp.transport import McpEndpoint
from supervisor.api.metrics import Exporter, SupervisorMetrics
from supervisor.api.network import network_tools
from supervisor.api.oauth.routes import oauth_routes
from supervisor.api.questions import question_tools
from supervisor.api.relay import RelayEndpoint
from supervisor.api.scope_warnings import scope_warnings
from supervisor.api.sign_in import SignIn
from supervisor.api.status import health_routes
from supervisor.api.tokens import token_tools
from supervisor.api.usage import UsageMetrics, usage_route
from supervisor.api.work import work_route
from supervisor.discovery.cards.read import read_card
from supervisor.discovery.providers.embeddings import embed
from supervisor.discovery.providers.probing import probe
from supervisor.door.classify import Flow
from supervisor.door.dispatch import Surface
from supervisor.gateway.logins.store import LoginStore
from supervisor.gateway.ranking import Embedder
from supervisor.gateway.remote import Network
from supervisor.gateway.service import Gateway
from supervisor.startup.early import Services
from supervisor.startup.receipts import make_receipts
from supervisor.startup.workspace_surfaces import WorkspaceSurfaces


class LateServices:
    def __init__(self, services: Services) -> None:
        settings = services.settings
        self.embedder = _embedder(services)
        self._logins = LoginStore(settings.state_dir)
        network = Network(
            lambda source, check: read_card(source, limits=settings.limits, check_hop=check),
            services.own_ports,
            services.reserved_ports,
            self._logins,
        )
        self.gateway = Gateway(
            settings,
            network,
            self.embedder,
            services.metrics.count_verdict,
            services.journal.questions,
            services.agent.follow_up,
        )
        self.exporter = Exporter(
            SupervisorMetrics(services.metrics, services.lifetime, services.agent.status),
            UsageMetrics(services.relays.usage),
        )
        if services.agent.interactions:
            services.agent.interactions.on_cancel(self.gateway.inbox.withdraw)
        self.surfaces = _surfaces(services, self.gateway, self._logins, self.exporter)

    async def open(self) -> None:
        """Do what must be done before the first request."""
        await self.gateway.inbox.restore()

    async def run(self) -> None:
        """Do the background work until this is cancelled."""
        await self.gateway.run()

    async def finish(self) -> None:
        await asyncio.to_thread(self.gateway.close)
        await asyncio.to_thread(self._logins.close)


def _embedder(services: Services) -> Embedder | None:
    if (wanted := services.settings.discovery.embeddings) is None:
        return None
    provider = services.directory.providers[wanted.provider]
    name = f"{provider.name}/{wanted.model}"
    return Embedder(name, partial(probe, provider), partial(embed, provider, wanted.model))


def _surfaces(
    services: Services, gateway: Gateway, logins: LoginStore, exporter: Exporter
) -> dict[Flow, Surface]:
    settings, agent = services.settings, services.agent
    rules, links = services.rules, services.links
    questions = services.journal.questions
    events = Events(agent, services.journal.log, services.lifetime, settings.heartbeat)
    receipts = make_receipts(services)
    workspace = WorkspaceSurfaces(settings, services.workspace, receipts)
    warnings = partial(scope_warnings, settings, agent)
    sign_in = SignIn(settings, services.tokens, warnings)
    tools = []
    if agent.interactions:
        tools += interaction_tools(agent, agent.interactions, questions)
        tools += conversation_tools(agent, agent.interactions)
    tools += [
        *([receipts.tool()] if receipts else []),
        *lifecycle_tools(agent, services.lifetime),
        *link_tools(settings, rules, links, agent, services.own_ports),
        *gateway_api.operator_tools(gateway),
        *login_tools(gateway.catalog, logins),
        events.tool(),
        *question_tools(questions),
        *workspace.operator_tools,
        *network_tools(services.network.guard),
        *token_tools(services.tokens, warnings),
        sign_in.tool(),
    ]
    servers = gateway.catalog.servers
    discovery = Discovery(settings, agent, services.directory, services.publisher, tools, servers)
    operator = OperatorService(
        agent, Bridge(agent, services.lifetime), tools, discovery.resources(), discovery.card
    )
    routes = [
        *health_routes(agent),
        events.route(),
        work_route(services.lifetime, questions),
        *discovery.routes(),
        usage_route(services.relays.usage),
        *gateway_api.routes(gateway),
        *workspace.routes,
        *sign_in.routes(),
        *oauth_routes(settings, services.tokens, agent, services.lifetime),
        *console.routes(settings, agent, gateway),
        *([exporter.route()] if settings.metrics else []),
    ]
    agent_tools = [*gateway_api.agent_tools(gateway, agent), *discovery.agent_tools()]
    agent_tools += workspace.agent_tools
    agent_side = AgentSideService(agent_tools, gateway, agent, guarded=bool(settings.network))
    relay = RelayEndpoint(services.relays.by_name)
    return {
        Flow.SUPERVISOR_MCP: Control(McpEndpoint(operator, settings), relay, routes).serve,
        Flow.AGENT_MCP: McpEndpoint(agent_side, settings).serve,
    }
