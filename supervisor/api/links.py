"""The tools that make, list and end share links."""

from collections.abc import Container

from pydantic import Field

from supervisor.agent.lifecycle import Agent
from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.door.access.link_store import LinkStore
from supervisor.door.access.links import Link
from supervisor.door.access.principal import Principal, Scope
from supervisor.door.access.rules import Rules
from supervisor.door.addresses import port_origin, public_origin
from supervisor.door.caller import Caller
from supervisor.door.classify import named_port
from supervisor.names import FLY_PORTS, LINK_NAME
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json, timestamp
from supervisor.settings.model import Settings
from supervisor.settings.values import Port

_DAY = 24 * 3600
_MAX_PORTS = 16


class _NewLink(Arguments):
    port: Port | None = Field(
        None, description="Where it opens. By default, the first of ports, or the default view."
    )
    ports: list[Port] = Field(
        [],
        max_length=_MAX_PORTS,
        description="The ports of an app that has several. Their pages may call each other.",
    )
    ttl_seconds: int = Field(_DAY, gt=0, le=366 * _DAY, description="How long the link works.")
    name: str | None = Field(None, max_length=100, description="Whom or what it is for.")
    preview: bool = Field(
        False, description="It is for your own preview: it is not listed, and may be an old one."
    )


class _OldLink(Arguments):
    id: str = Field(description="The id that view_link returned.")


def link_tools(
    settings: Settings, rules: Rules, store: LinkStore, agent: Agent, own_ports: Container[int]
) -> list[Tool]:
    async def default_port() -> int | None:
        return next((view["port"] for view in await agent.views.current()), None)

    async def origin_of(ports: list[int], caller: Caller, *, chosen: bool) -> str:
        """Prefer an origin of the port's own, on which the app is apart from any other."""
        port, own = ports[0], port_origin(settings, caller, ports[0])
        if len(ports) > 1:
            if own is None:
                raise SupervisorError(
                    "A link to several ports needs an origin for each. Set [web] domain, or call "
                    "through an edge that sends Fly-Forwarded-Port."
                )
            return own
        by_host = settings.web.domain or named_port(caller.hostname, rules.domains)
        on_fly = settings.fly_app and port in FLY_PORTS
        if own and (by_host or (chosen and (on_fly or port != await default_port()))):
            return own
        return public_origin(settings, caller)

    def earlier_preview(ports: list[int], seconds: int, who: Principal) -> Link | None:
        """One that has at least half of the life that is wanted."""
        needed = min(rules.wall_clock() + seconds / 2, who.expires)
        for link in store.live():
            about = store.about[link.id]
            is_alike = about.is_preview and (about.maker, list(link.ports)) == (who.token_id, ports)
            if is_alike and link.expires >= needed:
                return link
        return None

    async def view_link(arguments: _NewLink, call: Call) -> Json:
        """Make a link that lets a browser into one app, until it expires or is revoked."""
        if rules.signer is None:
            raise SupervisorError("Links are signed with the token. Set SUPERVISOR_TOKEN first.")
        ports = list(dict.fromkeys(filter(None, [arguments.port, *arguments.ports])))
        if not (chosen := bool(ports)):
            await agent.wait_until_ready()
            if (default := await default_port()) is None:
                raise SupervisorError("The agent has no views yet. Name a port, or start a view.")
            ports = [default]
        for port in ports:
            if port in (443, settings.mcp_port) or port in own_ports:
                raise SupervisorError(f"Port {port} is the supervisor's own. Name a view's.")
        origin = await origin_of(ports, call.caller, chosen=chosen)
        who, seconds = call.principal, arguments.ttl_seconds
        link = (arguments.preview and earlier_preview(ports, seconds, who)) or await store.issue(
            ports[0], seconds, ports[1:], who, name=arguments.name, is_preview=arguments.preview
        )
        url = f"{origin}/?{LINK_NAME.decode()}={rules.signer.sign(link)}"
        made: Json = {"id": link.id, "url": url, "expiresAt": timestamp(link.expires)}
        views = [view["port"] for view in agent.views.last_known]
        if views and (unseen := [port for port in ports if port not in views]):
            listed = ", ".join(map(str, views))
            made["notes"] = [f"The agent has no view on port {unseen[0]} now. It has: {listed}."]
        return success(made)

    async def view_link_list(arguments: Arguments, call: Call) -> Json:
        """List the links that still work, oldest first. Their URLs are not shown again."""
        links = [
            {"id": link.id, "ports": list(link.ports), "expiresAt": timestamp(link.expires)}
            | {"name": about.name, "createdBy": about.made_by}
            for link in store.live()
            if not (about := store.about[link.id]).is_preview
        ]
        return success({"links": links})

    async def view_link_revoke(arguments: _OldLink, call: Call) -> Json:
        """End a link at once, with the streams that were opened through it."""
        await store.revoke(arguments.id)
        return success({"revoked": True})

    return [
        Tool(view_link, _NewLink, needs=Scope.WORKSPACE),
        Tool(view_link_list, needs=Scope.WORKSPACE),
        Tool(view_link_revoke, _OldLink, needs=Scope.WORKSPACE),
    ]
