"""Before a call, which cannot be repeated, sending an HTTP server a request that can."""

import asyncio
import time

from supervisor.protocol.jsonrpc import METHOD_NOT_FOUND
from supervisor.protocol.mcp.http_answers import HttpRefusal
from supervisor.protocol.mcp.http_channel import HttpChannel
from supervisor.protocol.mcp.http_endpoint import Disconnected, Unauthorized
from supervisor.protocol.mcp.session import Session
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import RpcError

_PING_SECONDS = 2.0
_LISTING_SECONDS = 5.0
_TRUSTED_SECONDS = 1.0


async def preflight(session: Session) -> None:
    """Follow a redirect and renew a refused token, so that the call meets neither.

    It raises `Disconnected` if the server has gone, has forgotten us or no longer lets us in.
    Other failures are left to the call.
    """
    channel = session.channel
    if not isinstance(channel, HttpChannel) or not _is_needed(channel):
        return
    try:
        # A server may dislike pings, or answer them for any session. Every server lists its tools.
        if not _trusts_pings(channel) or not await _ping(session, channel):
            await _list_tools(session, channel)
    except Unauthorized as error:
        raise channel.endpoint.disconnect(str(error)) from None
    if channel.endpoint.lost.done():  # Another request has found it out meanwhile.
        raise Disconnected(channel.endpoint.lost.result().public)


def _is_needed(channel: HttpChannel) -> bool:
    if channel.has_session or channel.endpoint.credentials.expire:
        return True
    if channel.refused_call and channel.refused_call.status == 429:
        return False  # Only a move could be found, and the ping would use up the call's quota.
    return channel.endpoint.url_failed or time.monotonic() - channel.answered_at > _TRUSTED_SECONDS


def _trusts_pings(channel: HttpChannel) -> bool:
    refusal = channel.refused_call
    return not channel.ignores_pings and not (refusal and refusal.may_mean_session_ended)


async def _ping(session: Session, channel: HttpChannel) -> bool:
    """Return False if the outcome leaves it open whether the server still knows us."""
    try:
        async with asyncio.timeout(_PING_SECONDS):
            await session.request("server/discover" if session.modern else "ping", {})
    except TimeoutError:
        channel.ignores_pings = True
        return False
    except (Disconnected, Unauthorized):
        raise
    except CallFailed:
        return False
    except RpcError as error:
        is_rate_limited = isinstance(error, HttpRefusal) and error.status == 429
        return is_rate_limited or error.code == METHOD_NOT_FOUND
    return True


async def _list_tools(session: Session, channel: HttpChannel) -> None:
    channel.refused_call = None
    try:
        async with asyncio.timeout(_LISTING_SECONDS):
            await session.request("tools/list", {})
    except HttpRefusal as refusal:
        if refusal.may_mean_session_ended:
            raise channel.endpoint.disconnect("It has ended our session.") from None
    except (Disconnected, Unauthorized):
        raise
    except (RpcError, CallFailed, TimeoutError):
        pass
