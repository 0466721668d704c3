"""The agent's own MCP server. It never waits for the agent, and has no operator's tool."""

from collections.abc import Iterable, Mapping

from mcp_types import INVALID_PARAMS

from supervisor.contract import NAME, Json
from supervisor.errors import RpcError
from supervisor.surfaces.mcp.kernel import Handler
from supervisor.surfaces.mcp.message import Call
from supervisor.surfaces.mcp.tools import Tool


class InternalService:
    name = f"{NAME}-agent"

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}

    def handlers(self) -> Mapping[str, Handler]:
        return {"tools/list": self._list_tools, "tools/call": self._call_tool}

    async def greet(self, call: Call, greeting: Json) -> Json:
        return greeting

    def input_schema(self, tool: str) -> Json | None:
        return None

    async def _list_tools(self, call: Call) -> Json:
        return {"tools": [tool.listing for tool in self._tools.values()]}

    async def _call_tool(self, call: Call) -> Json:
        name = call.params["name"]
        if name not in self._tools:
            raise RpcError(INVALID_PARAMS, f"Unknown tool {name[:100]!r}. See tools/list.")
        return await self._tools[name].call(call)
