"""The supervisor's MCP server: all that the agent offers, and the operator's own beside it."""

import re
from collections.abc import Callable, Container, Iterable, Mapping

from pydantic import Field

from supervisor.agent.lifecycle import Agent
from supervisor.api.mcp import scopes
from supervisor.api.mcp.bridge import Bridge
from supervisor.api.mcp.scopes import Call, Handler
from supervisor.api.mcp.tools import Arguments, Resource, Tool, failure, success
from supervisor.door.access.principal import ANY_TOKEN, InsufficientScope, Need, Scope
from supervisor.door.caller import Caller
from supervisor.names import NAME
from supervisor.protocol.interactions import SELF
from supervisor.protocol.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND
from supervisor.protocol.mcp.session import unmet_need
from supervisor.protocol.mcp.shapes import usable_tools
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import Problem, RpcError, SupervisorError
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.types import Json

_IF_THE_AGENT_HAS = ("prompts", "completions", "logging")
_CLASH = "agent__"


def public_name(name: str, ours: Container[str]) -> str:
    """Our tools win a name, so that an MCP agent's cannot pose as one. Its own gets a prefix."""
    return _CLASH + name if _unprefixed(name) in ours else name


def _agents_name(name: str, ours: Container[str]) -> str:
    return name.removeprefix(_CLASH) if _unprefixed(name) in ours else name


def _unprefixed(name: str) -> str:
    """With a prefix, a clashing name could clash again with another of the agent's."""
    return re.sub(f"^({_CLASH})+", "", name)


class OperatorService:
    name = NAME

    def __init__(
        self,
        agent: Agent,
        bridge: Bridge,
        tools: Iterable[Tool],
        resources: Iterable[Resource],
        greeting_meta: Iterable[Callable[[Caller], Json]],
    ) -> None:
        self._agent = agent
        self._bridge = bridge
        self._tools = {tool.name: tool for tool in tools}
        self._resources = {resource.uri: resource for resource in resources}
        self._greeting_meta = greeting_meta

    def handlers(self) -> Mapping[str, Handler]:
        handlers: dict[str, Handler] = {
            "tools/list": self._lister("tools", "name", self._tools),
            "tools/call": self._call_tool,
            "resources/list": self._lister("resources", "uri", self._resources),
            "resources/templates/list": self._lister("resourceTemplates", "name", {}),
            "resources/read": self._read_resource,
            "prompts/list": self._lister("prompts", "name", {}),
            "subscriptions/listen": self._bridge.listen,
            **dict.fromkeys(("prompts/get", "completion/complete", "*"), self._bridge.forward),
            # These change a 2025-era session, and there is none. Passed on, they would change
            # every client's.
            **dict.fromkeys(
                ("logging/setLevel", "resources/subscribe", "resources/unsubscribe"), _acknowledge
            ),
        }
        return {method: _needing(scopes.METHODS[method], run) for method, run in handlers.items()}

    async def greet(self, call: Call, greeting: Json) -> Json:
        """Never waits. Until the agent has said what it offers, it may offer anything."""
        for meta in self._greeting_meta:
            greeting["_meta"] = greeting.get("_meta", {}) | meta(call.caller)
        ours = greeting["capabilities"]
        if self._agent.mcp is None:
            for name in _IF_THE_AGENT_HAS:
                ours.pop(name, None)
        elif session := self._agent.mcp.session:
            for name in set(_IF_THE_AGENT_HAS) - session.capabilities.keys():
                ours.pop(name, None)
            for name in session.capabilities.keys() & {"experimental", "extensions"}:
                ours[name] = session.capabilities[name]
            if session.instructions:
                greeting["instructions"] = session.instructions
        return greeting

    def input_schema(self, tool: str) -> Json | None:
        known = (
            None if tool in self._tools else self._agent_tools.get(_agents_name(tool, self._tools))
        )
        return known.get("inputSchema") if known else None

    @property
    def _agent_tools(self) -> Mapping[str, Json]:
        return self._agent.mcp.tools if self._agent.mcp else {}

    def _lister(self, field: str, key: str, own: Mapping[str, Tool | Resource]) -> Handler:
        """The agent's pages, with ours added to the first, in place of any of the same name.

        A caller is listed only what it may use.
        """

        def may_use(call: Call, entry: object) -> bool:
            name = entry.get("name") if field == "tools" and isinstance(entry, dict) else None
            return call.principal.may(scopes.scope_of_agents_tool(name))

        async def list_page(call: Call) -> Json:
            first = call.params.get("cursor") is None
            try:
                page = await self._bridge.forward(call)
            except (Problem, CallFailed, RpcError) as error:
                if not first or (isinstance(error, RpcError) and error.code != METHOD_NOT_FOUND):
                    raise
                page = {field: []}  # `load` and `halt` are needed most when the agent is down.
            if isinstance(listed := page.get(field), list):
                if field == "tools":
                    usable = await usable_tools(listed, call.version)
                    listed = [each | {key: public_name(each[key], own)} for each in usable]
                theirs = [e for e in listed if not (isinstance(e, dict) and str(e.get(key)) in own)]
                page[field] = [entry for entry in theirs if may_use(call, entry)] + [
                    each.listing for each in own.values() if first and each.is_for(call.principal)
                ]
            return page

        return list_page

    async def _read_resource(self, call: Call) -> Json:
        uri = call.params["uri"]
        if resource := self._resources.get(uri):
            call.principal.require(Scope.READ, uri)
            return await resource.read(call.caller)
        if self._agent.mcp:
            call.principal.require(Scope.RUN, "Reading the agent's resources")
        try:
            return await self._bridge.forward(call)
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            raise RpcError(
                INVALID_PARAMS, f"Unknown resource {uri[:200]!r}.", {"uri": uri}
            ) from None

    async def _call_tool(self, call: Call) -> Json:
        name, agent = call.params["name"], self._agent
        if tool := self._tools.get(name):
            return await tool.call(call)
        if agent.mcp is None:
            known = ", ".join(n for n, tool in self._tools.items() if tool.is_for(call.principal))
            raise RpcError(INVALID_PARAMS, f"Unknown tool {name[:100]!r}. The tools are: {known}.")
        name = call.params["name"] = _agents_name(name, self._tools)
        call.principal.require(scopes.scope_of_agents_tool(name), "That tool of the agent's")
        if why := unmet_need(self._agent_tools.get(name, {})):
            return failure(f"{name} cannot be called: {why}.")
        try:
            return await self._bridge.forward(call)
        except InsufficientScope:
            raise
        except (Problem, CallFailed) as error:
            return failure(str(error))


def _needing(need: Need, handler: Handler) -> Handler:
    async def checked(call: Call) -> Json:
        try:
            if need != ANY_TOKEN:
                call.principal.require(need, "That method")
            return await handler(call)
        except InsufficientScope as problem:
            raise scopes.Forbidden(problem) from None

    return checked


async def _acknowledge(call: Call) -> Json:
    return {}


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

    return [Tool(load, _Load, needs=Scope.ADMIN), Tool(halt, needs=Scope.ADMIN)]
