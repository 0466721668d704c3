"""The web flow: choose the port, check it against the grant, and proxy or answer a visitor."""

from collections.abc import Awaitable
from functools import partial
from typing import NoReturn

from starlette.responses import Response

from supervisor.agent.lifecycle import Agent
from supervisor.door.access.link_store import LinkStore
from supervisor.door.access.links import Link, cookie_links, cookie_name, same_origin, split_target
from supervisor.door.access.principal import LinkEnded, no_access
from supervisor.door.access.rules import Grant, Rules, foreign_write, is_our_bearer, may_be_live
from supervisor.door.caller import Caller
from supervisor.door.classify import named_port
from supervisor.door.exchange import Exchange
from supervisor.door.problems import reload_page
from supervisor.door.proxy.headers import without
from supervisor.door.proxy.http import HttpProxy
from supervisor.door.proxy.websocket import WebSocketProxy
from supervisor.names import LINK_NAME
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Headers, Json

_LINKS_PER_COOKIE = 8
_AFTERLIFE_SECONDS = 30 * 24 * 3600  # A cookie outlives its links, so that we can say they ended.
_PREFLIGHT_SECONDS = b"600"
_BACK = b"reload"
_REPLAY_BYTES = 1_000_000  # Fly Proxy keeps so much of a body.
_REPLAY_SECONDS = 60.0
# If the Machine cannot be started in this time, Fly Proxy brings the request back to us.
_REPLAY_OPTIONS = "timeout=30s;fallback=force_self"
# The details of these problems quote the agent or the settings, so no visitor may read them.
_FOR_OPERATORS = ("agent_failed", "agent_unresponsive", "provider_unreachable")
# The cookie decides which app a visitor gets, and the origin decides whether a page may read it.
_VARY = [(b"vary", b"Cookie, Origin")]
_REVALIDATE = [*_VARY, (b"cache-control", b"no-cache")]
_BY_DATE = frozenset({b"if-modified-since"})


def exchange_link_for_cookie(exchange: Exchange, link: Link | None, rules: Rules) -> Response:
    """Redirect to the clean target, so that the link stays out of the view and the address bar."""
    response = Response(None, 303, {"cache-control": "no-store", "referrer-policy": "no-referrer"})
    response.raw_headers.append((b"location", same_origin(exchange.target)))
    if link is None or (signer := rules.signer) is None:
        return response
    caller, port = exchange.caller, exchange.route.port

    def set_cookie(name: str, links: list[Link], domain: str | None = None) -> None:
        seconds = max(each.expires for each in links) - rules.wall_clock() + _AFTERLIFE_SECONDS
        response.set_cookie(
            name,
            signer.cookie_value(links),
            max_age=int(seconds),
            domain=domain,
            secure=caller.scheme == b"https",
            httponly=True,
        )

    held, _ = cookie_links(caller.fields.get(b"cookie", b""), port, signer)
    # The earlier links stay, so that opening a short link does not cost the visitor a long one.
    earlier = {each for each in held if each != link and may_be_live(each, rules)}
    links = [link, *sorted(earlier, key=lambda each: -each.expires)][:_LINKS_PER_COOKIE]
    name = cookie_name(port).decode()
    set_cookie(name, links)
    if link.more_ports and named_port(caller.hostname, rules.domains):
        # The link's other ports are other hosts, and only a cookie for the domain reaches them.
        domain = caller.hostname.decode().partition(".")[2]
        set_cookie(f"{name}_shared", [each for each in links if each.more_ports], domain)
    return response


def cors_headers(caller: Caller) -> Headers:
    """Return the headers that let a page on another port of the same link read a response."""
    return [
        (b"access-control-allow-origin", caller.fields[b"origin"]),
        (b"access-control-allow-credentials", b"true"),
    ]


def answer_preflight(caller: Caller) -> Response:
    """Allow all that a preflight asks for. The request that follows must still bring the link."""
    response = Response(None, 204)
    response.raw_headers += [
        *cors_headers(caller),
        (b"access-control-allow-methods", caller.fields[b"access-control-request-method"]),
        (b"access-control-max-age", _PREFLIGHT_SECONDS),
    ]
    if wanted := caller.fields.get(b"access-control-request-headers"):
        response.raw_headers.append((b"access-control-allow-headers", wanted))
    return response


async def replay(exchange: Exchange, machine: str) -> NoReturn:
    """Have Fly Proxy send the request to the Machine that its link names."""
    fields = exchange.caller.fields
    if b"fly-replay-src" in fields or b"fly-replay-failed" in fields:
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
    raise Problem("wrong_machine", detail, {"fly-replay": f"instance={machine};{_REPLAY_OPTIONS}"})


class NoViewYet(Problem):
    """It may become one at any moment, so a browser waits for that."""

    def __init__(self, port: int) -> None:
        detail = f"Port {port} is not one of the agent's views, and this host may reach only those."
        super().__init__("port_not_allowed", detail)
        self.kind = self.kind._replace(title="No app here yet", retryable=True)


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
            return replay(exchange, grant.elsewhere)
        if grant.preflight:
            return exchange.respond(answer_preflight(caller))
        if caller.query and LINK_NAME in caller.query:
            exchange.target, offered = split_target(exchange.target)
            if offered == _BACK:
                return exchange.respond(reload_page())
            if offered is not None and caller.method in ("GET", "HEAD") and not caller.websocket:
                return exchange.respond(
                    exchange_link_for_cookie(exchange, grant.offered, self._rules)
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
            raise NoViewYet(port)
        elif grant.views_only and grant.calling_port and self._is_one_app(exchange, grant, views):
            if b"access-control-request-method" in exchange.caller.fields:
                return exchange.respond(answer_preflight(exchange.caller))
            _allow_call(exchange, grant.calling_port)
        _refuse_own_port(exchange)
        proxy = self._websocket if exchange.caller.websocket else self._http
        if grant.any_port or grant.views_only or port in grant.ports:
            return proxy.relay(exchange, port)
        for link in grant.links:
            if link.covers(port):
                return self._links.visit(link, partial(proxy.relay, exchange, port))
        raise LinkEnded if grant.link_ended else no_access()

    def _is_one_app(self, exchange: Exchange, grant: Grant, views: list[Json]) -> bool:
        """With no link, the views of one folder may call each other. Raises for another's write."""
        both = [view for view in views if view["port"] in (exchange.port, grant.calling_port)]
        if len({view["port"] for view in both}) == 2 and self._agent.share_a_folder(
            both[0], both[-1]
        ):
            return True
        if exchange.caller.websocket or exchange.caller.method not in ("GET", "HEAD", "OPTIONS"):
            raise foreign_write(exchange.caller.fields[b"origin"])
        return False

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
        _allow_call(exchange, grant.calling_port)


def _allow_call(exchange: Exchange, calling_port: int) -> None:
    """Our own errors get these headers too, so that the page can tell what went wrong."""
    exchange.calling_port = calling_port
    exchange.stamp = exchange.stamp + cors_headers(exchange.caller)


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
