"""The supervisor's MCP server: the agent's tools, and the operator's own beside them."""

from collections.abc import Callable, Iterable, Mapping

from mcp_types import SERVER_INFO_META_KEY
from pydantic import Field

from supervisor.agent.lifecycle import Agent
from supervisor.caller import Caller
from supervisor.child.rpc import CallFailed
from supervisor.contract import CARD_META_KEY, NAME, SELF, Json
from supervisor.errors import Problem, SupervisorError
from supervisor.lifetime import Lifetime
from supervisor.surfaces.mcp.kernel import Handler
from supervisor.surfaces.mcp.message import Call
from supervisor.surfaces.mcp.resources import Resource
from supervisor.surfaces.mcp.tools import Arguments, Tool, failure, success


class OperatorService:
    name = NAME

    def __init__(
        self,
        agent: Agent,
        tools: Iterable[Tool],
        resources: Iterable[Resource],
        card: Callable[[Caller], Json],
    ) -> None:
        self._resources = {resource.uri: resource for resource in resources}
        self._card = card
        self._agent = agent
        self._tools = {tool.name: tool for tool in tools}

    def handlers(self) -> Mapping[str, Handler]:
        return {
            "tools/list": self._list_tools,
            "tools/call": self._call_tool,
            "resources/list": self._list_resources,
            "resources/read": self._read_resource,
        }

    async def greet(self, call: Call, greeting: Json) -> Json:
        greeting["_meta"] = {**greeting.get("_meta", {}), CARD_META_KEY: self._card(call.caller)}
        instructions = self._agent.instructions
        return {**greeting, "instructions": instructions} if instructions else greeting

    def input_schema(self, tool: str) -> Json | None:
        return None if tool in self._tools else self._agent.tools.get(tool, {}).get("inputSchema")

    async def _list_tools(self, call: Call) -> Json:
        own = {name: tool.listing for name, tool in self._tools.items()}
        try:
            await self._agent.session()
        except Problem:
            return {"tools": list(own.values())}  # `load` and `halt` matter most at such a time
        return {"tools": list({**self._agent.tools, **own}.values())}

    async def _list_resources(self, call: Call) -> Json:
        return {"resources": [resource.listing for resource in self._resources.values()]}

    async def _read_resource(self, call: Call) -> Json:
        return await self._resources[call.params["uri"]].read(call.caller)

    async def _call_tool(self, call: Call) -> Json:
        if tool := self._tools.get(call.params["name"]):
            return await tool.call(call)
        try:
            result = await self._agent.call_tool(call.params, call.notify)
        except (Problem, CallFailed) as error:
            return failure(str(error))
        if isinstance(meta := result.get("_meta"), dict):
            meta.pop(SERVER_INFO_META_KEY, None)  # the client is talking to us
        return result


class _Load(Arguments):
    computer_id: str | None = Field(None, description="Accepted, and not used.")
    agent_id: str | None = Field(None, description=f"Accepted. The one agent here is {SELF}.")


def lifecycle_tools(agent: Agent, lifetime: Lifetime) -> list[Tool]:
    async def load(arguments: _Load, call: Call) -> Json:
        """Start the agent, if `autoload` is off and it is not running yet."""
        if lifetime.draining:
            raise SupervisorError("The supervisor is shutting down.")
        agent.load()
        return success({"ok": True})

    async def halt(arguments: Arguments, call: Call) -> Json:
        """Let open calls finish, stop the agent and exit."""
        lifetime.drain("halt was called")
        return success({"ok": True})

    return [Tool(load, _Load), Tool(halt)]
