"""`/overview`: what the console needs to know and no event tells."""

import json

from starlette.requests import Request

from supervisor.agent.lifecycle import Agent
from supervisor.api.console.page import view_origins
from supervisor.api.routes import Route, caller_of, json_route
from supervisor.api.status import status_of
from supervisor.door.access.principal import Scope
from supervisor.gateway.service import Gateway
from supervisor.protocol.interactions import LIST
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json
from supervisor.settings.model import Settings

_INTERACTIONS_SHOWN = 20


def overview_route(settings: Settings, agent: Agent, gateway: Gateway) -> Route:
    setup = {
        "preset": settings.agent.preset,
        "heartbeat": settings.heartbeat,
        "sleeps": bool(settings.idle_timeout or settings.fly_app),
        "workspace": bool(settings.workspace),
        "services": bool(settings.workspace or settings.services or settings.agent.services),
        "network": bool(settings.network),
        "servers": bool(settings.servers),
    }

    async def overview(request: Request) -> Json:
        return {
            **await status_of(agent),
            "log": list(agent.log),
            "interactions": await _interactions(agent),
            "approvals": [_for_review(each) for each in await gateway.approvals.pending()],
            "links": settings.token is not None,
            "origins": view_origins(settings, caller_of(request)),
            "setup": setup,
        }

    return json_route("/overview", overview, needs=Scope.READ)


async def _interactions(agent: Agent) -> list[Json] | None:
    """None if the agent does not tell."""
    try:
        if agent.interactions:
            return await agent.interactions.newest(_INTERACTIONS_SHOWN)
        assert agent.mcp is not None
        page = await agent.mcp.ask(LIST, {"limit": _INTERACTIONS_SHOWN}, seconds=1)
        listed = page.get("interactions")
    except SupervisorError:
        return None
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else None


def _for_review(approval: Json) -> Json:
    """As text, since a browser would round a long number and so show another than will be sent."""
    return {
        **approval,
        "arguments": json.dumps(approval["arguments"], indent=2, ensure_ascii=False),
    }
