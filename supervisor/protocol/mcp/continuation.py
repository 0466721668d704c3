"""Finishing a tool call that a 2026-era server answers in several rounds."""

import asyncio

from supervisor.protocol.mcp.channel import OnSend
from supervisor.protocol.mcp.session import Session
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.types import Json

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0


async def call_to_the_end(session: Session, params: Json, on_send: OnSend) -> Json:
    """Call a tool, and come back with the server's `requestState` for as long as it asks.

    The caller bounds the time. Raises `RpcError` or `CallFailed`.
    """
    result = await session.request("tools/call", params, on_send=on_send)
    pause = _FIRST_PAUSE_SECONDS
    while _is_unfinished(result):
        if result.get("inputRequests"):
            raise CallFailed("The tool stopped to ask for input, which the gateway cannot give.")
        if not isinstance(state := result.get("requestState"), str):
            raise CallFailed("The tool stopped, and did not say how to go on.")
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        # The call is on record as sent already, and `on_send` keeps a large result unparsed.
        continued = {**params, "requestState": state}
        result = await session.request("tools/call", continued, on_send=lambda: None)
    return result


def _is_unfinished(result: Json) -> bool:
    if "resultType" in result:
        return bool(result["resultType"] == "input_required")
    return "requestState" in result and not result.keys() & {"content", "structuredContent"}
