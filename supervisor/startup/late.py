"""Putting together what each flow answers."""

from supervisor.api import console, gateway
from supervisor.api.control import Control
from supervisor.api.conversations import conversation_tools
from supervisor.api.discovery import Discovery
from supervisor.api.events import Events
from supervisor.api.interactions import interaction_tools
from supervisor.api.links import link_tools
from supervisor.api.mcp.agent_side import AgentSideService
from supervisor.api.mcp.bridge import Bridge
from supervisor.api.mcp.operator import OperatorService, lifecycle_tools
from supervisor.api.mcp.transport import McpEndpoint
from supervisor.api.questions import question_tools
from supervisor.api.status import health_routes, metrics_route
from supervisor.door.classify import Flow
from supervisor.door.dispatch import Surface
from supervisor.door.web import Web
from supervisor.startup.services import Services


def surfaces(services: Services) -> dict[Flow, Surface]:
    settings, agent = services.settings, services.agent
    rules, links = services.rules, services.links
    questions = services.journal.questions
    events = Events(agent, services.journal.log, services.lifetime, settings.heartbeat)
    tools = []
    if agent.interactions:
        tools += interaction_tools(agent, agent.interactions, questions)
        tools += conversation_tools(agent, agent.interactions)
    tools += [
        *lifecycle_tools(agent, services.lifetime),
        *link_tools(settings, rules, links, agent, services.own_ports),
        *gateway.operator_tools(services.gateway),
        events.tool(),
        *question_tools(questions),
    ]
    servers = services.gateway.catalog.servers
    discovery = Discovery(settings, agent, services.directory, services.publisher, tools, servers)
    operator = OperatorService(
        agent, Bridge(agent, services.lifetime), tools, discovery.resources(), discovery.card
    )
    routes = [
        *health_routes(agent),
        events.route(),
        *discovery.routes(),
        *gateway.routes(services.gateway),
        *console.routes(settings, agent, services.gateway),
        *([metrics_route(services.metrics)] if settings.metrics else []),
    ]
    agent_tools = [*gateway.agent_tools(services.gateway, agent), *discovery.agent_tools()]
    return {
        Flow.SUPERVISOR_MCP: Control(McpEndpoint(operator, settings), routes).serve,
        Flow.AGENT_MCP: McpEndpoint(
            AgentSideService(agent_tools, services.gateway, agent), settings
        ).serve,
        Flow.WEB: Web(agent, rules, links, services.http, services.websockets).serve,
    }
