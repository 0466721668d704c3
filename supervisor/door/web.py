"""The web flow: choose the port, check it against the grant, and hand the request to the proxy."""

from collections.abc import Awaitable
from functools import partial

from supervisor.agent.lifecycle import Agent
from supervisor.door import visits
from supervisor.door.access.links import split_target
from supervisor.door.access.refusals import LinkEnded, no_access
from supervisor.door.access.rules import Grant, Rules, is_our_bearer
from supervisor.door.access.store import LinkStore
from supervisor.door.exchange import Exchange
from supervisor.door.proxy.headers import without
from supervisor.door.proxy.http import HttpProxy
from supervisor.door.proxy.websocket import WebSocketProxy
from supervisor.names import LINK_NAME
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Json

# The details of these problems quote the agent or the settings, so no visitor may read them.
_FOR_OPERATORS = ("agent_failed", "agent_unresponsive", "provider_unreachable")
# The cookie decides which app a visitor gets, and the origin decides whether a page may read it.
_VARY = [(b"vary", b"Cookie, Origin")]
_REVALIDATE = [*_VARY, (b"cache-control", b"no-cache")]
_BY_DATE = frozenset({b"if-modified-since"})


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
        # This is no coroutine itself, which saves the usual request a frame to suspend and resume.
        caller = exchange.caller
        if grant.elsewhere:
            return visits.replay(exchange, grant.elsewhere)
        if grant.preflight:
            return exchange.respond(visits.answer_preflight(caller))
        if caller.query and LINK_NAME in caller.query:
            exchange.target, offered = split_target(exchange.target)
            if offered is not None and caller.method in ("GET", "HEAD") and not caller.websocket:
                return exchange.respond(
                    visits.exchange_link_for_cookie(exchange, grant.offered, self._rules)
                )
        if self._rules.token and b"authorization" in caller.fields:
            self._hide_token(exchange)
        if grant.links:
            _prepare_visit(exchange, grant)
        if self._agent.ready:
            if exchange.port is not None and not grant.views_only:
                return self._relay(exchange, grant, [])
            if views := self._agent.views.cached():
                return self._relay(exchange, grant, views)
        return self._ask_agent_first(exchange, grant)

    async def _ask_agent_first(self, exchange: Exchange, grant: Grant) -> None:
        _refuse_own_port(exchange)
        try:
            views = await self._agent.views_to_serve()
        except Problem as problem:
            if grant.any_port or grant.views_only or problem.code not in _FOR_OPERATORS:
                raise
            raise Problem(problem.code, "Its operator sees why in `supervisor status`.") from None
        await self._relay(exchange, grant, views)

    def _relay(self, exchange: Exchange, grant: Grant, views: list[Json]) -> Awaitable[None]:
        port = exchange.port
        if port is None:
            port = exchange.port = _default_port(grant, views)
        elif grant.views_only and all(view["port"] != port for view in views):
            raise Problem(
                "port_not_allowed",
                f"Port {port} is not one of the agent's views, and this host may reach only those.",
            )
        _refuse_own_port(exchange)
        proxy = self._websocket if exchange.caller.websocket else self._http
        if grant.any_port or grant.views_only or port in grant.ports:
            return proxy.relay(exchange, port)
        for link in grant.links:
            if link.covers(port):
                return self._links.visit(link, partial(proxy.relay, exchange, port))
        raise LinkEnded if grant.link_ended else no_access()

    def _hide_token(self, exchange: Exchange) -> None:
        """Drop our tokens. Any other Authorization is the view's own, and passes."""
        exchange.scope["headers"] = [
            (name, value)
            for name, value in exchange.scope["headers"]
            if name != b"authorization" or not is_our_bearer(value, self._rules)
        ]


def _prepare_visit(exchange: Exchange, grant: Grant) -> None:
    """Send a link's visitor to their port, with the headers that their browser will need."""
    exchange.port = grant.destination
    if exchange.route.port is None:
        # The next link may put another app at this address, and Chromium's cache in memory heeds
        # neither `Vary: Cookie` nor `Clear-Site-Data`. So the browser must ask each time, and by
        # ETag only: by date, an older file of the next app would pass for unchanged.
        exchange.stamp = exchange.stamp + _REVALIDATE
        if b"if-modified-since" in exchange.caller.fields:
            exchange.scope["headers"] = without(exchange.scope["headers"], _BY_DATE)
    else:
        exchange.stamp = exchange.stamp + _VARY
    if grant.calling_port is not None:
        # Our own errors get these headers too, so that the page can tell what went wrong.
        exchange.calling_port = grant.calling_port
        exchange.stamp += visits.cors_headers(exchange.caller)


def _default_port(grant: Grant, views: list[Json]) -> int:
    """Choose the default view, unless the caller only holds links to other ports."""
    default: int | None = views[0]["port"] if views else None
    if grant.links and default not in grant.ports:
        linked = [port for link in grant.links for port in link.ports]
        if default not in linked:
            return linked[0]
    if default is None:
        raise Problem("no_view", "The agent has no views yet. Have it start a web server.")
    return default


def _refuse_own_port(exchange: Exchange) -> None:
    if (server := exchange.scope.get("server")) and server[1] == exchange.port:
        raise Problem("own_port", f"Proxying to port {exchange.port} would loop. Name a view's.")
