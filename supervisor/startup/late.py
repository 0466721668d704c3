"""What loads behind the listener: all that the control and agent flows answer."""

import asyncio
from functools import partial
from pkgutil import resolve_name

from supervisor import console
from supervisor.api.capabilities import Capabilities
from supervisor.api.control import Control
from supervisor.api.conversations import conversation_tools
from supervisor.api.events import Events
from supervisor.api.interactions import interaction_tools
from supervisor.api.links import link_tools
from supervisor.api.mcp.agent_side import AgentSideService
from supervisor.api.mcp.bridge import Bridge
from supervisor.api.mcp.operator import OperatorService, lifecycle_tools
from supervisor.api.mcp.transport import McpEndpoint
from supervisor.api.metrics import Exporter, SupervisorMetrics
from supervisor.api.prompts import attachment_route, prompt_tools
from supervisor.api.questions import question_tools
from supervisor.api.receipts import receipt_tool
from supervisor.api.secrets import Secrets
from supervisor.api.sign_in import SignIn
from supervisor.api.status import health_routes, status_of, work_route
from supervisor.api.tokens import scope_warnings, token_tools
from supervisor.door.classify import Flow
from supervisor.door.dispatch import Surface
from supervisor.feature import Api
from supervisor.startup.early import Services


class LateServices:
    def __init__(self, services: Services) -> None:
        core = services.core
        self._journal = core.journal
        self.apis: list[Api] = [
            resolve_name(feature.api)(feature, core) for feature in services.features if feature.api
        ]
        self.exporter = Exporter(
            SupervisorMetrics(services.tallies, core.lifetime, core.agent.status),
            *(collector for api in self.apis for collector in api.metrics),
        )
        agent_side = McpEndpoint(AgentSideService(self.apis), core.settings)
        self.surfaces: dict[Flow, Surface] = {
            Flow.SUPERVISOR_MCP: _control(services, self.apis, self.exporter).serve,
            Flow.AGENT_MCP: agent_side.serve,
        }

    async def open(self) -> None:
        """Do what must be done before the first request."""
        await self._journal.approvals.restore()

    async def run(self) -> None:
        """Do the background work until this is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for run in (api.run for api in self.apis if api.run):
                tasks.create_task(run())
            await asyncio.Future()

    async def finish(self) -> None:
        for close in (api.close for api in self.apis if api.close):
            await asyncio.to_thread(close)


def _control(services: Services, apis: list[Api], exporter: Exporter) -> Control:
    core, state = services.core, services.state
    settings, agent, journal, lifetime = core.settings, core.agent, core.journal, core.lifetime
    events = Events(agent, journal.log, lifetime, settings.heartbeat)
    warnings = partial(scope_warnings, settings, agent)
    sign_in = SignIn(settings, core.tokens, warnings)
    secrets, tools = Secrets(journal.log), []
    if interactions := agent.interactions:
        tools += prompt_tools(agent, interactions, journal.requests)
        tools += interaction_tools(agent, interactions, journal.questions, secrets)
        tools += conversation_tools(agent, interactions, core.checkouts, journal)
        parts = {name: source for api in apis for name, source in api.receipt.items()}
        tools += [receipt_tool(interactions, journal, parts)]
    tools += [
        *question_tools(journal),
        events.tool(),
        *lifecycle_tools(agent, lifetime),
        *link_tools(settings, services.rules, services.links, agent, core.ports.own),
        *(tool for api in apis for tool in api.tools),
        *token_tools(core.tokens, warnings),
        sign_in.tool(),
    ]
    sections = {name: make for api in apis for name, make in api.capabilities.items()}
    capabilities = Capabilities(agent, tools, sections)
    resources = [*(resource for api in apis for resource in api.resources), capabilities.resource()]
    greetings = [api.greeting_meta for api in apis if api.greeting_meta]
    operator = OperatorService(agent, Bridge(agent, lifetime), tools, resources, greetings)
    status = partial(status_of, agent, state.project, state.folder, state.warnings)
    routes = [
        *health_routes(agent, status),
        events.route(),
        work_route(lifetime, journal.questions),
        capabilities.route(),
        *([attachment_route(agent.launcher.attachments)] if agent.interactions else []),
        *(route for api in apis for route in api.routes),
        *sign_in.routes(),
        *console.routes(settings, agent, core.checkouts, status),
        *([exporter.route()] if settings.metrics else []),
    ]
    prefixes = {prefix: serve for api in apis for prefix, serve in api.prefixes.items()}
    return Control(McpEndpoint(operator, settings), prefixes, routes, secrets)
