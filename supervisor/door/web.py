"""The web flow: settle the port, hold it against the grant, and hand the request to the proxy."""

from collections.abc import Awaitable

from supervisor.agent.lifecycle import Agent
from supervisor.door import visits
from supervisor.door.access.links import Link, split_target
from supervisor.door.access.rules import Grant, Rules, is_bearer_of, no_access
from supervisor.door.access.store import LinkStore
from supervisor.door.exchange import Exchange
from supervisor.door.proxy.http import HttpProxy
from supervisor.door.proxy.websocket import WebSocketProxy
from supervisor.names import LINK_NAME
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Json

# Their details quote the agent or the settings.
_FOR_OPERATORS = ("agent_failed", "agent_unresponsive", "provider_unreachable")


class Web:
    def __init__(
        self,
        agent: Agent,
        rules: Rules,
        links: LinkStore,
        http: HttpProxy,
        websocket: WebSocketProxy,
    ) -> None:
        self._agent = agent
        self._rules = rules
        self._links = links
        self._http = http
        self._websocket = websocket

    def serve(self, exchange: Exchange, grant: Grant) -> Awaitable[None]:
        # Not a coroutine itself, which saves the usual request a frame to suspend and resume.
        if grant.elsewhere:
            return visits.replay(exchange, grant.elsewhere)
        caller = exchange.caller
        if caller.query and LINK_NAME in caller.query:
            exchange.target, offered = split_target(exchange.target)
            if offered is not None and caller.method in ("GET", "HEAD") and not caller.websocket:
                return exchange.respond(
                    visits.exchange_link_for_cookie(exchange, grant.offered, self._rules)
                )
        if self._rules.token and b"authorization" in caller.fields:
            self._hide_token(exchange)
        views = self._agent.views.cached() if self._agent.ready else None
        return self._relay(exchange, grant, views) if views else self._ask_first(exchange, grant)

    async def _ask_first(self, exchange: Exchange, grant: Grant) -> None:
        agent = self._agent
        _refuse_own_port(exchange)
        try:
            if not agent.ready:
                raise agent.why_not_ready()
            needed = exchange.port is None or grant.views_only
            views = await agent.views.current() if needed else []
        except Problem as problem:
            if grant.any_port or grant.views_only or problem.code not in _FOR_OPERATORS:
                raise
            raise Problem(problem.code, "Its operator sees why in `supervisor status`.") from None
        await self._relay(exchange, grant, views)

    def _relay(self, exchange: Exchange, grant: Grant, views: list[Json]) -> Awaitable[None]:
        port = exchange.port
        if port is None:
            if not views:
                raise Problem("no_view", "The agent has no views yet. Have it start a web server.")
            port = exchange.port = views[0]["port"]
        elif grant.views_only and all(view["port"] != port for view in views):
            raise Problem(
                "port_not_allowed",
                f"Port {port} is not one of the agent's views, and this host may reach only those.",
            )
        link = None
        if not (grant.any_port or grant.views_only or port in grant.ports):
            link = next((link for link in grant.links if link.port == port), None)
            if link is None:
                raise no_access()
        _refuse_own_port(exchange)
        proxy = self._websocket if exchange.caller.websocket else self._http
        return self._visit(link, proxy, exchange) if link else proxy.relay(exchange, port)

    async def _visit(
        self, link: Link, proxy: HttpProxy | WebSocketProxy, exchange: Exchange
    ) -> None:
        async with self._links.visiting(link):
            await proxy.relay(exchange, link.port)

    def _hide_token(self, exchange: Exchange) -> None:
        """Any other Authorization is the view's own, and passes."""
        exchange.scope["headers"] = [
            (name, value)
            for name, value in exchange.scope["headers"]
            if name != b"authorization" or not is_bearer_of(self._rules.token, value)
        ]


def _refuse_own_port(exchange: Exchange) -> None:
    if (server := exchange.scope.get("server")) and server[1] == exchange.port:
        raise Problem("own_port", f"Proxying to port {exchange.port} would loop. Name a view's.")
