"""The operator's page, and the one route that keeps it up to date."""

import base64
import hashlib
import json
from importlib.resources import files

from starlette.requests import Request
from starlette.responses import Response

from supervisor.agent.lifecycle import Agent
from supervisor.api.routes import Route, json_route
from supervisor.api.status import status_of
from supervisor.door.access.principal import Scope
from supervisor.gateway.service import Gateway
from supervisor.names import CONSOLE_PATH
from supervisor.protocol.interactions import LIST
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json
from supervisor.settings.model import Settings

_INTERACTIONS_SHOWN = 20


def routes(settings: Settings, agent: Agent, gateway: Gateway) -> list[Route]:
    html, script, style = (
        (files(__name__) / f"console.{kind}").read_text("utf-8") for kind in ("html", "js", "css")
    )
    body = html.replace("/*style*/", style).replace("/*script*/", script).encode()
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
    headers = {
        "content-security-policy": policy,
        "x-frame-options": "DENY",
        "cross-origin-opener-policy": "same-origin",
        "referrer-policy": "no-referrer",
        "cache-control": "no-store",
    }

    async def console(request: Request) -> Response:
        return Response(body, headers=headers, media_type="text/html")

    async def overview(request: Request) -> Json:
        return {
            **await status_of(agent),
            "log": list(agent.log),
            "interactions": await _interactions(agent),
            "approvals": [_for_review(each) for each in await gateway.approvals.pending()],
            "links": settings.token is not None,
        }

    return [
        Route(CONSOLE_PATH, console, needs=None),
        json_route("/overview", overview, needs=Scope.READ),
    ]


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


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
