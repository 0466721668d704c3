"""Share links: making and ending them, a first visit, and a visit to the wrong Machine."""

from collections.abc import Container
from typing import NoReturn

from pydantic import Field
from starlette.responses import Response

from supervisor.access.links import Link, cookie_name, same_origin
from supervisor.access.rules import Rules
from supervisor.access.store import LinkStore
from supervisor.agent.lifecycle import Agent
from supervisor.caller import Caller
from supervisor.contract import FLY_PORTS, LINK_NAME, Json, timestamp
from supervisor.errors import Problem, SupervisorError
from supervisor.exchange import Exchange
from supervisor.settings.model import Settings
from supervisor.settings.values import Port
from supervisor.surfaces.mcp.message import Call
from supervisor.surfaces.mcp.tools import Arguments, Tool, success
from supervisor.urls import with_port

_DAY = 24 * 3600
_REPLAY_BYTES = 1_000_000  # what Fly Proxy keeps of a body
_REPLAY_SECONDS = 60.0


class _NewLink(Arguments):
    port: Port | None = Field(None, description="The view's port. By default, the first view's.")
    ttl_seconds: int = Field(_DAY, gt=0, le=366 * _DAY, description="How long the link works.")


class _OldLink(Arguments):
    id: str = Field(description="The id that view_link returned.")


def public_origin(settings: Settings, caller: Caller) -> str:
    return settings.public_origin or caller.origin.decode().removesuffix(f":{settings.mcp_port}")


def link_tools(
    settings: Settings, rules: Rules, store: LinkStore, agent: Agent, own_ports: Container[int]
) -> list[Tool]:
    async def view_link(arguments: _NewLink, call: Call) -> Json:
        """Make a link that lets a browser into one view, until it expires or is revoked."""
        if rules.signer is None:
            raise SupervisorError("Links are signed with the token. Set SUPERVISOR_TOKEN first.")
        origin, port = public_origin(settings, call.caller), arguments.port
        if port is None:
            await agent.session()
        default = next((view["port"] for view in await agent.views.current()), None)
        if port is None:
            if (port := default) is None:
                raise SupervisorError("The agent has no views yet. Name a port, or start a view.")
        elif port != default or (settings.fly_app and port in FLY_PORTS):
            # Unlike the default route, a port of its own stays right when the views change.
            if port in (443, settings.mcp_port) or port in own_ports:
                raise SupervisorError(f"Port {port} is the supervisor's own. Name a view's.")
            origin = with_port(origin, port)
        link = store.issue(port, arguments.ttl_seconds)
        url = f"{origin}/?{LINK_NAME.decode()}={rules.signer.sign(link)}"
        return success({"id": link.id, "url": url, "expiresAt": timestamp(link.expires)})

    async def view_link_revoke(arguments: _OldLink, call: Call) -> Json:
        """End a link at once, with the streams that were opened through it."""
        store.revoke(arguments.id)
        return success({"revoked": True})

    return [Tool(view_link, _NewLink), Tool(view_link_revoke, _OldLink)]


def trade(exchange: Exchange, link: Link | None, rules: Rules) -> Response:
    """Redirect to the clean target, so that the link stays out of the view and the address bar."""
    response = Response(None, 303, {"cache-control": "no-store", "referrer-policy": "no-referrer"})
    response.raw_headers.append((b"location", same_origin(exchange.target)))
    if link and rules.signer:
        response.set_cookie(
            cookie_name(exchange.route.port).decode(),
            rules.signer.sign(link),
            max_age=int(link.expires - rules.wall_clock()) + 1,
            secure=exchange.caller.scheme == b"https",
            httponly=True,
        )
    return response


async def replay(exchange: Exchange, machine: str) -> NoReturn:
    """Have Fly Proxy send the request to the Machine that its link names."""
    fields = exchange.caller.fields
    if b"fly-replay-src" in fields:
        raise Problem("machine_gone", f"This link is for Machine {machine}, which did not answer.")
    if not exchange.caller.websocket:
        try:
            await exchange.read(_REPLAY_BYTES, "replay", _REPLAY_SECONDS)
        except Problem as problem:
            if problem.code != "request_too_large":
                raise
            raise Problem(
                "replay_too_large",
                f"This request is for Machine {machine}, and Fly Proxy cannot resend a body over "
                f"1 MB. Send it with the header fly-force-instance-id: {machine}.",
            ) from None
    detail = f"This link is for Machine {machine}. Open it through Fly Proxy."
    raise Problem("wrong_machine", detail, {"fly-replay": f"instance={machine}"})
