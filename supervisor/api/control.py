"""The control flow: a few plain routes, and MCP for every POST."""

import json
from collections.abc import Awaitable, Callable, Mapping

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.responses import PlainTextResponse, Response

from supervisor.agent.lifecycle import Agent
from supervisor.api.mcp.transport import McpEndpoint
from supervisor.door.access.rules import Grant
from supervisor.door.caller import Caller
from supervisor.door.exchange import Exchange
from supervisor.door.metrics import Metrics
from supervisor.names import CONTROL_PREFIX, METRICS_PATH
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Json

Page = Callable[[Exchange], Awaitable[Response]]

_MCP_PATHS = ("", "/", "/mcp")


def json_page(content: Callable[[Caller], Awaitable[Json]]) -> Page:
    async def page(exchange: Exchange) -> Response:
        headers = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
        body = json.dumps(await content(exchange.caller)) + "\n"
        return Response(body, headers=headers, media_type="application/json")

    return page


class Control:
    def __init__(self, mcp: McpEndpoint, pages: Mapping[str, Page]) -> None:
        self._mcp = mcp
        self._pages = pages

    async def serve(self, exchange: Exchange, grant: Grant) -> None:
        caller = exchange.caller
        path = caller.path.removeprefix(CONTROL_PREFIX)
        if caller.method == "POST" or caller.websocket or path in _MCP_PATHS:
            await self._mcp.serve(exchange, grant)
        elif path not in self._pages:
            paths = ", ".join(["/mcp", *self._pages])
            raise Problem("not_found", f"The supervisor has no such path. It has: {paths}.")
        elif caller.method not in ("GET", "HEAD", "OPTIONS"):
            raise Problem("method_not_allowed", f"Use GET for {path}.", {"allow": "GET, HEAD"})
        else:
            await exchange.respond(await self._pages[path](exchange))


def agent_pages(agent: Agent) -> dict[str, Page]:
    async def ping(exchange: Exchange) -> Response:
        return PlainTextResponse("pong")

    async def healthz(exchange: Exchange) -> Response:
        return PlainTextResponse("ok")

    async def readyz(exchange: Exchange) -> Response:
        if not agent.ready:
            raise Problem("not_ready", "The agent is not ready. /status tells why.")
        return PlainTextResponse("ready")

    status = json_page(lambda caller: status_of(agent))
    return {"/ping": ping, "/healthz": healthz, "/readyz": readyz, "/status": status}


def metrics_pages(metrics: Metrics) -> dict[str, Page]:
    async def scrape(exchange: Exchange) -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return {METRICS_PATH: scrape}


async def status_of(agent: Agent) -> Json:
    report: Json = {"agent": agent.status(), "views": []}
    try:
        report["views"] = await agent.views.promptly()
    except Problem as problem:
        report["agent"]["warnings"].append(str(problem))
    return report
