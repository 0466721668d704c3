"""The routes that say how the supervisor and its agent are doing."""

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from supervisor.agent.lifecycle import Agent
from supervisor.api.routes import Route, json_route
from supervisor.door.access.principal import Scope
from supervisor.door.server.liveness import SIGNS_OF_LIFE
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Json


def health_routes(agent: Agent) -> list[Route]:
    async def alive(request: Request) -> Response:
        return PlainTextResponse(SIGNS_OF_LIFE[request.scope["path"]])

    async def readyz(request: Request) -> Response:
        if not agent.ready:
            raise Problem("not_ready", "The agent is not ready. /status tells why.")
        return PlainTextResponse("ready")

    return [
        *(Route(path, alive, needs=None) for path in SIGNS_OF_LIFE),
        Route("/readyz", readyz, needs=None),
        json_route("/status", lambda request: status_of(agent), needs=Scope.READ),
    ]


async def status_of(agent: Agent) -> Json:
    report: Json = {"agent": agent.status(), "views": []}
    try:
        report["views"] = await agent.views.promptly()
    except Problem as problem:
        report["agent"]["warnings"].append(str(problem))
    return report
