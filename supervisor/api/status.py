"""The routes that say how the supervisor and its agent are doing."""

import asyncio

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from supervisor.agent.lifecycle import Agent
from supervisor.api.routes import Route, json_route
from supervisor.door.access.principal import Scope
from supervisor.door.metrics import Metrics
from supervisor.names import METRICS_PATH
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Json


def health_routes(agent: Agent) -> list[Route]:
    async def ping(request: Request) -> Response:
        return PlainTextResponse("pong")

    async def healthz(request: Request) -> Response:
        return PlainTextResponse("ok")

    async def readyz(request: Request) -> Response:
        if not agent.ready:
            raise Problem("not_ready", "The agent is not ready. /status tells why.")
        return PlainTextResponse("ready")

    return [
        Route("/ping", ping, needs=None),
        Route("/healthz", healthz, needs=None),
        Route("/readyz", readyz, needs=None),
        json_route("/status", lambda request: status_of(agent), needs=Scope.READ),
    ]


def metrics_route(metrics: Metrics) -> Route:
    async def scrape(request: Request) -> Response:
        text = await asyncio.to_thread(generate_latest, metrics.registry)  # It reads /proc.
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return Route(METRICS_PATH, scrape, needs=Scope.READ)


async def status_of(agent: Agent) -> Json:
    report: Json = {"agent": agent.status(), "views": []}
    try:
        report["views"] = await agent.views.promptly()
    except Problem as problem:
        report["agent"]["warnings"].append(str(problem))
    return report
