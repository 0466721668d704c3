"""An MCP conversation with a child, in whichever protocol era it speaks."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from supervisor.names import NAME, VERSION
from supervisor.protocol.mcp.channel import Channel, OnSend, Peer
from supervisor.protocol.mcp.constants import (
    CLIENT_CAPABILITIES_META_KEY,
    CLIENT_INFO_META_KEY,
    LATEST_HANDSHAKE_VERSION,
    LATEST_MODERN_VERSION,
    LOG_LEVEL_META_KEY,
    PROTOCOL_VERSION_META_KEY,
    UNSUPPORTED_PROTOCOL_VERSION,
)
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime import bulk
from supervisor.runtime.errors import Failure, RpcError
from supervisor.runtime.types import Json

_CLIENT_INFO = {"name": NAME, "version": VERSION}
_ENVELOPE = {
    PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
    CLIENT_INFO_META_KEY: _CLIENT_INFO,
    CLIENT_CAPABILITIES_META_KEY: {},
}
_MODERN_ONLY = {*_ENVELOPE, LOG_LEVEL_META_KEY}
_SILENCE_SECONDS = 2.0
_MAX_PAGES = 5000
_MAX_TOOLS = 20_000


@dataclass
class Session:
    channel: Channel
    modern: bool  # The 2026 era has no handshake, and an envelope on every request.
    capabilities: Json
    instructions: str | None
    closed: asyncio.Event = field(default_factory=asyncio.Event)

    async def ended(self) -> Failure:
        return await self.channel.ended()

    async def request(
        self, method: str, params: Json, peer: Peer | None = None, on_send: OnSend | None = None
    ) -> Json:
        """Send a request from a caller of either era.

        With `peer` or `on_send`, the result is for somebody else, and may have `Bulk` in it.
        """
        params = dict(params)
        meta = params.pop("_meta", None) or {}
        if self.modern:
            meta = {**_ENVELOPE, **meta, PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION}
        else:
            meta = {key: value for key, value in meta.items() if key not in _MODERN_ONLY}
        if meta:
            params["_meta"] = meta
        result = await self.channel.request(method, params, peer, on_send)
        return result if peer or on_send else await bulk.expanded(result)

    async def list_tools(self) -> tuple[dict[str, Json], str | None]:
        """Every tool on every page, by name, and what is wrong with the list, if anything."""
        tools: dict[str, Json] = {}
        cursors: set[str] = set()
        cursor = fault = None
        for _ in range(_MAX_PAGES):
            page, known = await self._page_of_tools(cursor), len(tools)
            for tool in page["tools"]:
                if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                    tools.setdefault(tool["name"], tool)
                else:
                    fault = "Its list of tools has malformed entries, which are left out."
            if len(tools) > _MAX_TOOLS:
                raise CallFailed(f"It has over {_MAX_TOOLS} tools.")
            if cursor == "" and len(tools) == known:
                return tools, fault
            cursor = page.get("nextCursor")
            if not cursor and cursor != "":
                return tools, fault
            if cursor and str(cursor) in cursors:
                break
            cursors.add(str(cursor))
        return tools, "Its list of tools never ends: the cursor repeats, or runs on."

    async def _page_of_tools(self, cursor: str | None) -> Json:
        """An empty cursor is as good as any, but some servers mean by it that the list has ended.

        Asked for that page, they give the first one again, or an error.
        """
        try:
            page = await self.request("tools/list", {} if cursor is None else {"cursor": cursor})
        except RpcError:
            if cursor != "":
                raise
            return {"tools": []}
        if not isinstance(page.get("tools"), list):
            raise CallFailed("Its answer is malformed.")
        return page

    async def listen(self) -> bool:
        """Ask to be told when the tools change, and return whether the subscription broke off.

        A 2025-era server tells us unasked.
        """
        if self.modern:
            wanted = {"notifications": {"toolsListChanged": True}}
            try:
                await self.request("subscriptions/listen", wanted)
            except (RpcError, CallFailed) as error:
                return isinstance(error, CallFailed)
        return False


def unmet_need(tool: Json) -> str | None:
    """Why a listed tool cannot be called through us, if it cannot."""
    match tool:
        case {"execution": {"taskSupport": "required"}}:
            return "it requires MCP tasks, which the supervisor does not support"
    return None


async def open_session(channel: Channel, *, probe: bool, offers: Json | None = None) -> Session:
    """Greet a child in the 2026 era and then in the 2025 era; without `probe`, the other way.

    An older server may answer the 2026 greeting with an error, ignore it, or die of it. So the
    second greeting follows a refusal or a silence, and the next start tries the other one first.
    `offers` are the client capabilities that a 2025-era child is told of.
    """
    new, old = partial(_discover, channel), partial(_initialize, channel, offers or {})
    first, second = (new, old) if probe else (old, new)
    attempts = [asyncio.create_task(first())]
    try:
        done, _ = await asyncio.wait(attempts, timeout=_SILENCE_SECONDS if probe else None)
        if not done or attempts[0].exception():
            attempts.append(asyncio.create_task(second()))
        for attempt in asyncio.as_completed(attempts):
            try:
                return await attempt
            except (RpcError, CallFailed) as error:
                refusal = error
        raise refusal
    finally:
        for task in attempts:
            task.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)


async def _discover(channel: Channel) -> Session:
    discover = partial(channel.request, "server/discover", {"_meta": _ENVELOPE})
    try:
        result = await discover()
    except RpcError as error:
        # In the middle of an upgrade, a server may refuse a version and yet list it as supported.
        supported = error.data.get("supported") if isinstance(error.data, dict) else None
        is_listed = isinstance(supported, list) and LATEST_MODERN_VERSION in supported
        if error.code != UNSUPPORTED_PROTOCOL_VERSION or not is_listed:
            raise
        result = await discover()
    versions = result.get("supportedVersions")
    if not isinstance(versions, list) or LATEST_MODERN_VERSION not in versions:
        raise RpcError(0, f"it does not speak MCP {LATEST_MODERN_VERSION}")
    return _session(channel, result, modern=True)


async def _initialize(channel: Channel, offers: Json) -> Session:
    params = {
        "protocolVersion": LATEST_HANDSHAKE_VERSION,
        "capabilities": offers,
        "clientInfo": _CLIENT_INFO,
    }
    result = await channel.request("initialize", params)
    channel.notify("notifications/initialized", {})
    return _session(channel, result, modern=False)


def _session(channel: Channel, greeting: Json, *, modern: bool) -> Session:
    capabilities, instructions = greeting.get("capabilities"), greeting.get("instructions")
    return Session(
        channel,
        modern,
        capabilities if isinstance(capabilities, dict) else {},
        instructions if isinstance(instructions, str) else None,
    )
