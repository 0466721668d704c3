"""The console: the page in `static/`, and the route that tells it how the agent is doing."""

from supervisor.agent.lifecycle import Agent
from supervisor.api.routes import Route
from supervisor.api.status import Status
from supervisor.console.overview import overview_route
from supervisor.console.page import page_routes
from supervisor.runtime.checkouts import Checkouts
from supervisor.settings.model import Settings


def routes(settings: Settings, agent: Agent, checkouts: Checkouts, status: Status) -> list[Route]:
    return [*page_routes(settings), overview_route(settings, agent, checkouts, status)]
