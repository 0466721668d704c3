"""The console: the page in `static/`, and the route that tells it how the agent is doing."""

from supervisor.agent.lifecycle import Agent
from supervisor.api.console.overview import overview_route
from supervisor.api.console.page import page_routes
from supervisor.api.routes import Route
from supervisor.gateway.service import Gateway
from supervisor.settings.model import Settings


def routes(settings: Settings, agent: Agent, gateway: Gateway) -> list[Route]:
    return [*page_routes(settings), overview_route(settings, agent, gateway)]
