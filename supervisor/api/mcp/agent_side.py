"""The agent's own MCP server. It never waits for the agent, and has no operator's tool."""

import asyncio
from collections.abc import Iterable, Mapping

from supervisor.agent.lifecycle import Agent
from supervisor.api.gateway import call_capability
from supervisor.api.mcp.message import Call, Handler
from supervisor.api.mcp.tools import Tool
from supervisor.door.access.principal import Scope
from supervisor.gateway.policy import Access
from supervisor.gateway.screening import Capability
from supervisor.gateway.service import Gateway
from supervisor.names import NAME
from supervisor.protocol.jsonrpc import INVALID_PARAMS
from supervisor.protocol.mcp.shapes import usable_tools
from supervisor.runtime.errors import RpcError
from supervisor.runtime.types import Json

# curl and git show only the status of a refused tunnel, and not our reason.
_ABOUT_THE_GUARD = (
    "Your connections pass through a network guard. A 403 from the proxy, as in 'CONNECT tunnel "
    "failed', means that the host is not allowed. The operator can allow it: tell them which host "
    "you need and why, and do not look for another way."
)


class AgentSideService:
    name = f"{NAME}-agent"

    def __init__(
        self, tools: Iterable[Tool], gateway: Gateway, agent: Agent, *, guarded: bool
    ) -> None:
        self._guarded = guarded
        self._agent = agent
        self._gateway = gateway
        self._tools = {tool.name: tool for tool in tools}

    def handlers(self) -> Mapping[str, Handler]:
        return {"tools/list": self._list_tools, "tools/call": self._call_tool}

    async def greet(self, call: Call, greeting: Json) -> Json:
        return greeting | {"instructions": _ABOUT_THE_GUARD} if self._guarded else greeting

    def input_schema(self, tool: str) -> Json | None:
        return None

    async def _list_tools(self, call: Call) -> Json:
        call.principal.require(Scope.AGENT)
        exposed = await self._gateway.catalog.exposed()
        own = [tool.listing for tool in self._tools.values()]
        plain = await asyncio.to_thread(lambda: list(map(_as_plain_tool, exposed)))
        return {"tools": own + await usable_tools(plain, call.version)}

    async def _call_tool(self, call: Call) -> Json:
        name = call.params["name"]
        if name in self._tools:
            return await self._tools[name].call(call)
        call.principal.require(Scope.AGENT)
        upstream = await self._gateway.catalog.upstream_of(name)
        tool = upstream.tools.get(name) if upstream else None
        if tool is None or not (tool.exposed and tool.access):
            raise RpcError(INVALID_PARAMS, f"Unknown tool {name[:100]!r}. See tools/list.")
        asked = {"id": name, "arguments": call.params.get("arguments") or {}}
        return await call_capability(self._gateway, self._agent, asked, call)


def _as_plain_tool(tool: Capability) -> Json:
    listing = tool.listing
    listing["inputSchema"].setdefault("type", "object")
    return {"name": tool.id, **listing, "annotations": {"readOnlyHint": tool.access is Access.READ}}
