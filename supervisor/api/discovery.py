"""What the supervisor tells about itself: models, providers, capabilities and its card."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response

from supervisor.agent.lifecycle import Agent
from supervisor.api.mcp.message import Call
from supervisor.api.mcp.operator import own_tools
from supervisor.api.mcp.resources import Resource
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.api.routes import Route, caller_of, json_route
from supervisor.discovery.cards.publish import Publisher
from supervisor.discovery.providers.directory import Directory
from supervisor.door.access.principal import Scope
from supervisor.door.addresses import public_origin
from supervisor.door.caller import Caller
from supervisor.names import CARD_PATHS, CARD_TYPE, CATALOG_PATH, SERVER_CARD_PATH
from supervisor.protocol.mcp.session import unmet_need
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Json
from supervisor.settings.model import Settings

_PUBLIC = {
    "access-control-allow-origin": "*",
    "access-control-allow-methods": "GET",
    "access-control-allow-headers": "Content-Type, If-None-Match",
    "access-control-expose-headers": "ETag",
    "cache-control": "public, max-age=3600",
    "x-content-type-options": "nosniff",
}


class Discovery:
    def __init__(
        self,
        settings: Settings,
        agent: Agent,
        directory: Directory,
        publisher: Publisher,
        own_tools: list[Tool],
        servers: Callable[[], Awaitable[list[Json]]],
    ) -> None:
        self._settings = settings
        self._agent = agent
        self._directory = directory
        self._publisher = publisher
        self._own_tools = own_tools
        self._servers = servers

    def routes(self) -> list[Route]:
        return [
            json_route("/models", self._intelligence, needs=Scope.READ),
            json_route("/providers", self._providers, needs=Scope.READ),
            json_route("/capabilities", self._capabilities, needs=Scope.READ),
            *(Route(path, self._card_page, needs=None) for path in (*CARD_PATHS, SERVER_CARD_PATH)),
            Route(CATALOG_PATH, self._catalog_page, needs=None),
        ]

    def resources(self) -> list[Resource]:
        async def card(caller: Caller) -> Json:
            return self.card(caller)

        return [
            Resource("supervisor://intelligence", "The models on offer.", self._intelligence),
            Resource(
                "supervisor://capabilities", "Models, tools, views and servers.", self._capabilities
            ),
            Resource("well-known://mcp-card", "This server's card.", card),
        ]

    def agent_tools(self) -> list[Tool]:
        async def models_list(arguments: Arguments, call: Call) -> Json:
            """List the models that this machine's providers offer."""
            return success(await self._directory.intelligence())

        return [Tool(models_list, needs=Scope.AGENT)]

    def card(self, caller: Caller) -> Json:
        return self._publisher.card(public_origin(self._settings, caller))

    async def _intelligence(self, asker: object) -> Json:
        return await self._directory.intelligence()

    async def _providers(self, asker: object) -> Json:
        return {"providers": await self._directory.report()}

    async def _capabilities(self, asker: object) -> Json:
        intelligence, views, servers = await asyncio.gather(
            self._directory.intelligence(), self._views(), self._servers()
        )
        theirs = self._agent.mcp.tools if self._agent.mcp else {}
        ours = own_tools(self._own_tools, theirs)
        usable = {name: tool for name, tool in theirs.items() if not unmet_need(tool)}
        tools = usable | {name: tool.listing for name, tool in ours.items()}
        return {
            "intelligence": intelligence,
            "tools": [
                {"name": n, "description": t.get("description", "")} for n, t in tools.items()
            ],
            "views": views,
            "servers": servers,
        }

    async def _views(self) -> list[Json]:
        try:
            return await self._agent.views.promptly()
        except Problem:
            return []  # /status tells the reason.

    async def _card_page(self, request: Request) -> Response:
        caller = caller_of(request)
        # The operator's own card may be large, and anyone may ask for it.
        return await asyncio.to_thread(_published, caller, self.card(caller), CARD_TYPE)

    async def _catalog_page(self, request: Request) -> Response:
        catalog = self._publisher.catalog(public_origin(self._settings, caller_of(request)))
        return _published(caller_of(request), catalog, "application/ai-catalog+json")


def _published(caller: Caller, document: Json, media_type: str) -> Response:
    body = json.dumps(document, indent=2).encode() + b"\n"
    headers = {**_PUBLIC, "etag": f'"{hashlib.sha256(body).hexdigest()[:32]}"'}
    known = caller.fields.get(b"if-none-match", b"")
    if caller.method == "OPTIONS":
        return Response(None, 204, headers)
    if known == b"*" or headers["etag"].encode() in known:
        return Response(None, 304, headers)
    return Response(body, 200, headers, media_type)
