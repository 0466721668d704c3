"""`/overview`: what the console needs to know and no event tells."""

from starlette.requests import Request

from supervisor.agent.lifecycle import Agent
from supervisor.api.routes import Route, caller_of, json_route, principal_of
from supervisor.api.secrets import may_see_secrets
from supervisor.api.status import Status
from supervisor.console.page import view_origins
from supervisor.door.access.principal import Scope
from supervisor.door.addresses import public_origin
from supervisor.door.caller import Caller
from supervisor.door.classify import CONSOLE_HOST
from supervisor.names import CONTROL_PREFIX
from supervisor.protocol.interactions import LIST
from supervisor.runtime.checkouts import Checkouts
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json
from supervisor.settings.model import Settings

_INTERACTIONS_SHOWN = 20


def overview_route(settings: Settings, agent: Agent, checkouts: Checkouts, status: Status) -> Route:
    setup = {
        "preset": settings.agent.preset,
        "presets": list(agent.launcher.plans) if settings.agent.preset else [],
        "heartbeat": settings.heartbeat,
        "sleeps": bool(settings.idle_timeout or settings.fly_app),
        "workspace": bool(settings.workspace),
        "services": bool(settings.workspace or settings.services or settings.agent.services),
        "network": bool(settings.network),
        "servers": bool(settings.servers),
    }

    async def overview(request: Request) -> Json:
        return {
            **await status(),
            "needs": agent.needs(),
            "mcpUrl": f"{public_origin(settings, caller_of(request))}{CONTROL_PREFIX}/mcp",
            "troubles": agent.launcher.troubles.recent()
            if may_see_secrets(principal_of(request))
            else [],
            "log": list(agent.log),
            "interactions": await _interactions(agent),
            "links": settings.token is not None,
            "viewsAreOpen": _views_are_open(settings, caller_of(request)),
            "origins": view_origins(settings, caller_of(request)),
            "setup": setup | {"repository": await checkouts.are_possible()},
        }

    return json_route("/overview", overview, needs=Scope.READ)


def _views_are_open(settings: Settings, caller: Caller) -> bool:
    """Whether this browser can open a view with no link."""
    if caller.local and caller.hostname == CONSOLE_HOST:  # It goes straight to the view's port.
        return True
    is_on_laptop = caller.local and caller.hostname.endswith(b".localhost")
    return settings.token is None or (settings.token_is_made and is_on_laptop)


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
