"""Passing a client's request on to the agent."""

import asyncio
import contextlib
from collections import Counter
from functools import partial

from supervisor.agent.lifecycle import Agent
from supervisor.agent.mcp_agent import McpAgent
from supervisor.api.mcp.scopes import Call, check_requests, limit_requests
from supervisor.protocol.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND
from supervisor.protocol.mcp.constants import SERVER_INFO_META_KEY, SUBSCRIPTION_ID_META_KEY
from supervisor.protocol.mcp.eras import NewClientOldAgent, old_client_new_agent
from supervisor.protocol.mcp.session import Session
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.bulk import Bulk
from supervisor.runtime.errors import RpcError
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.types import Json

_RESOURCE_NOT_FOUND = -32002  # The 2026 era says "invalid params" instead.
_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_LIST_CHANGES = {
    f"notifications/{kind}/list_changed": f"{kind}ListChanged"
    for kind in ("tools", "prompts", "resources")
}


class Bridge:
    def __init__(self, agent: Agent, lifetime: Lifetime) -> None:
        self._agent = agent
        self._parked_calls = NewClientOldAgent()
        self._subscribers: Counter[str] = Counter()
        self._lifetime = lifetime

    async def forward(self, call: Call) -> Json:
        """Raises `RpcError`, `CallFailed`, or the `Problem` with an agent that is not ready."""
        limit_requests(call)
        if call.method == "tools/call":
            call.params.pop("task", None)  # A server that offers no tasks must ignore this.
        mcp, session = await self._session(call)
        send = partial(mcp.request, session, call.method)
        try:
            if call.modern == session.modern:
                result = await send(call.params, call.client)
            elif call.modern:
                result = await self._parked_calls.carry(call, send)
            else:
                result = _for_old_client(await old_client_new_agent(call, send))
        except RpcError as error:
            if call.modern and error.code == _RESOURCE_NOT_FOUND:
                error.code = INVALID_PARAMS
            raise
        check_requests(result, call.principal)
        if isinstance(meta := result.get("_meta"), dict):
            meta.pop(SERVER_INFO_META_KEY, None)  # The client's server is the supervisor.
            if not meta:
                del result["_meta"]
        return result

    async def listen(self, call: Call) -> Json:
        """A 2026-era client's stream of changes. It ends with the agent's launch, or our drain."""
        limit_requests(call)
        if self._agent.mcp is None:  # Then nothing that a client could listen for ever changes.
            _Subscriber(call).notify(_ACKNOWLEDGED, {"notifications": {}})
            await self._lifetime.drain_begins()
            return {"_meta": {SUBSCRIPTION_ID_META_KEY: call.id}}
        _, session = await self._session(call)
        follow = self._follow_new if session.modern else self._follow_old
        ends = [
            asyncio.create_task(follow(call, session)),
            asyncio.create_task(self._lifetime.drain_begins()),
        ]
        try:
            done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            with contextlib.suppress(CallFailed):
                done.pop().result()
        finally:
            for task in ends:
                task.cancel()
        return {"_meta": {SUBSCRIPTION_ID_META_KEY: call.id}}

    async def _session(self, call: Call) -> tuple[McpAgent, Session]:
        if (mcp := self._agent.mcp) is None:
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {call.method[:100]}")
        await self._agent.wait_until_ready()
        assert mcp.session is not None
        return mcp, mcp.session

    async def _follow_new(self, call: Call, session: Session) -> object:
        return await session.request(call.method, call.params, _Subscriber(call))

    async def _follow_old(self, call: Call, session: Session) -> object:
        """A 2025-era agent has one set of subscriptions, which its listeners share."""
        asked, subscriber = call.params["notifications"], _Subscriber(call)
        granted: Json = {flag: True for flag in _LIST_CHANGES.values() if asked.get(flag)}
        uris: list[str] = []

        def pass_on(method: str, params: Json) -> None:
            updated = method == "notifications/resources/updated" and params.get("uri") in uris
            if updated or _LIST_CHANGES.get(method) in granted:
                subscriber.notify(method, params)

        try:
            for uri in dict.fromkeys(asked.get("resourceSubscriptions") or ()):
                with contextlib.suppress(RpcError):
                    await session.request("resources/subscribe", {"uri": uri})
                    uris.append(uri)
                    self._subscribers[uri] += 1
            acknowledged = {
                "notifications": granted | ({"resourceSubscriptions": uris} if uris else {})
            }
            subscriber.notify(_ACKNOWLEDGED, acknowledged)
            assert self._agent.mcp is not None
            with self._agent.mcp.notifications_to(pass_on):
                return await session.closed.wait()
        finally:
            self._subscribers -= Counter(uris)
            for uri in set(uris) - self._subscribers.keys():
                with contextlib.suppress(RpcError, CallFailed, TimeoutError):
                    await asyncio.wait_for(
                        session.request("resources/unsubscribe", {"uri": uri}), 5
                    )


class _Subscriber:
    """Marks each notification with the id that the client gave its subscription."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.ask = call.client.ask

    def notify(self, method: str, params: Json) -> None:
        meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
        marked = {**meta, SUBSCRIPTION_ID_META_KEY: self._call.id}
        self._call.client.notify(method, {**params, "_meta": marked})


def _for_old_client(result: Json) -> Json:
    """The 2025 era knows only objects as structured content. The text blocks remain."""
    content = result.get("structuredContent", {})
    if not isinstance(content.empty() if isinstance(content, Bulk) else content, dict):
        del result["structuredContent"]
    for tool in result["tools"] if isinstance(result.get("tools"), list) else ():
        match tool:
            case {"outputSchema": dict(schema)} if schema.get("type") != "object":
                del tool["outputSchema"]
    return result
