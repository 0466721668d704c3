"""The tools that make and end share links."""

from collections.abc import Container

from pydantic import Field

from supervisor.agent.lifecycle import Agent
from supervisor.api.mcp.message import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.door.access.principal import Scope
from supervisor.door.access.rules import Rules
from supervisor.door.access.store import LinkStore
from supervisor.door.caller import Caller
from supervisor.names import FLY_PORTS, LINK_NAME
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.times import timestamp
from supervisor.runtime.types import Json
from supervisor.runtime.urls import with_port
from supervisor.settings.model import Settings
from supervisor.settings.values import Port

_DAY = 24 * 3600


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
            await agent.wait_until_ready()
        default = next((view["port"] for view in await agent.views.current()), None)
        if port is None:
            if (port := default) is None:
                raise SupervisorError("The agent has no views yet. Name a port, or start a view.")
        elif port != default or (settings.fly_app and port in FLY_PORTS):
            # Unlike the default route, a port of its own stays right when the views change.
            if port in (443, settings.mcp_port) or port in own_ports:
                raise SupervisorError(f"Port {port} is the supervisor's own. Name a view's.")
            origin = with_port(origin, port)
        link = await store.issue(port, arguments.ttl_seconds)
        url = f"{origin}/?{LINK_NAME.decode()}={rules.signer.sign(link)}"
        return success({"id": link.id, "url": url, "expiresAt": timestamp(link.expires)})

    async def view_link_revoke(arguments: _OldLink, call: Call) -> Json:
        """End a link at once, with the streams that were opened through it."""
        await store.revoke(arguments.id)
        return success({"revoked": True})

    return [
        Tool(view_link, _NewLink, needs=Scope.WORKSPACE),
        Tool(view_link_revoke, _OldLink, needs=Scope.WORKSPACE),
    ]
