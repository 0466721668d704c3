"""The agent's own MCP server. It never waits for the agent, and has no operator's tool."""

from collections.abc import Mapping, Sequence

from supervisor.agent.lifecycle import Agent
from supervisor.api.mcp.scopes import Call, Handler
from supervisor.door.access.principal import Scope
from supervisor.feature import Api
from supervisor.journal.events import Origin
from supervisor.names import AGENT_HEADER, NAME
from supervisor.protocol.jsonrpc import INVALID_PARAMS
from supervisor.runtime.errors import RpcError
from supervisor.runtime.types import Json


def origin_of(call: Call, agent: Agent) -> Origin:
    """The conversation and the interaction for which the agent makes a call."""
    return agent.actors.origin_of(call.caller.fields.get(AGENT_HEADER, b""))


class AgentSideService:
    name = f"{NAME}-agent"

    def __init__(self, apis: Sequence[Api]) -> None:
        self._tools = {tool.name: tool for api in apis for tool in api.agent_tools}
        self._sources = [source for api in apis for source in api.tool_sources]
        self._instructions = "\n\n".join(api.instructions for api in apis if api.instructions)

    def handlers(self) -> Mapping[str, Handler]:
        return {"tools/list": self._list_tools, "tools/call": self._call_tool}

    async def greet(self, call: Call, greeting: Json) -> Json:
        return greeting | {"instructions": self._instructions} if self._instructions else greeting

    def input_schema(self, tool: str) -> Json | None:
        return None

    async def _list_tools(self, call: Call) -> Json:
        call.principal.require(Scope.AGENT)
        listed = [tool.listing for tool in self._tools.values()]
        for source in self._sources:
            listed += await source.listings(call)
        return {"tools": listed}

    async def _call_tool(self, call: Call) -> Json:
        name = call.params["name"]
        if name in self._tools:
            return await self._tools[name].call(call)
        call.principal.require(Scope.AGENT)
        for source in self._sources:
            if (result := await source.call(call)) is not None:
                return result
        raise RpcError(INVALID_PARAMS, f"Unknown tool {name[:100]!r}. See tools/list.")
