"""`/capabilities`: the tools and the views, and what each feature adds to them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from supervisor.agent.lifecycle import Agent
from supervisor.api.mcp.operator import public_name
from supervisor.api.mcp.tools import Resource, Tool
from supervisor.api.routes import Route, json_route
from supervisor.door.access.principal import Scope
from supervisor.protocol.mcp.session import unmet_need
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Json


class Capabilities:
    def __init__(
        self, agent: Agent, tools: list[Tool], sections: Mapping[str, Callable[[], Awaitable[Any]]]
    ) -> None:
        self._agent = agent
        self._own_tools = tools
        self._sections = {**sections, "views": self._views}

    def route(self) -> Route:
        return json_route("/capabilities", self._report, needs=Scope.READ)

    def resource(self) -> Resource:
        about = "Models, tools, views and servers."
        return Resource("supervisor://capabilities", about, self._report)

    async def _report(self, asker: object) -> Json:
        made = await asyncio.gather(*(make() for make in self._sections.values()))
        theirs = self._agent.mcp.tools if self._agent.mcp else {}
        ours = {tool.name: tool.listing for tool in self._own_tools}
        tools = {public_name(n, ours): t for n, t in theirs.items() if not unmet_need(t)} | ours
        listed = [{"name": n, "description": t.get("description", "")} for n, t in tools.items()]
        return {**dict(zip(self._sections, made, strict=True)), "tools": listed}

    async def _views(self) -> list[Json]:
        try:
            return await self._agent.views.promptly()
        except Problem:
            return []  # /status tells the reason.
