"""Whether a request may go where it wants to. `admit` reads its arguments, and nothing else."""

import contextlib
import time
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from hmac import compare_digest
from typing import NamedTuple

from supervisor.door.access.links import Link, Signer, cookie_links, split_target
from supervisor.door.access.principal import (
    AGENT,
    ANYONE,
    CHALLENGE,
    OWNER,
    InsufficientScope,
    LinkEnded,
    Principal,
    Scope,
    bad_link,
    no_access,
    no_token,
    wrong_audience,
)
from supervisor.door.access.sign_in_paths import is_at, is_console, needs_no_token
from supervisor.door.access.tokens import SECRET_PREFIX, Token
from supervisor.door.caller import Caller
from supervisor.door.classify import CONSOLE_HOST, Flow, Route, host_matches, named_port
from supervisor.names import (
    AGENT_HEADER,
    CONTROL_PREFIX,
    METRICS_PATH,
    OPEN_PATHS,
    RELAY_PREFIX,
    TOKEN_HEADER,
)
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Clock

_LOOPBACK_NAMES = frozenset({b"localhost", b"127.0.0.1", b"[::1]"})
_READS = frozenset({"GET", "HEAD", "OPTIONS"})
_PROXY_HEADERS = (b"forwarded", b"x-forwarded-", b"x-real-ip", b"via")
_EDGE_HEADERS = (*_PROXY_HEADERS, b"fly-")
# Every web request needs these, and an enum is slow to look its members up.
_WEB, _CONTROL, _AGENT_MCP = Flow.WEB, Flow.SUPERVISOR_MCP, Flow.AGENT_MCP
_WORKSPACE = Scope.WORKSPACE


@dataclass(frozen=True, slots=True)
class Rules:
    allowed_hosts: tuple[bytes, ...] = ()  # Each is a name or `*.suffix`.
    allowed_origins: frozenset[bytes] = frozenset()
    domains: tuple[str, ...] = ()  # Under these, a host names a port.
    # The rest is for token mode.
    token: bytes = b""
    views_are_open: bool = False  # This machine reaches views as in local mode, with no link.
    find_token: Callable[[bytes], Token | None] = lambda secret: None
    signer: Signer | None = None
    public: frozenset[int] = frozenset()
    machine: str = ""
    live_links: Container[str] = ()  # It holds the ids of the links that have not been revoked.
    list_links: Callable[[], Iterable[Link]] = tuple
    is_agents_secret: Callable[[bytes], bool] = lambda secret: False
    wall_clock: Clock = time.time


class Grant(NamedTuple):
    """Who an admitted request is from, and how far it may go. `Grant()` allows nothing."""

    principal: Principal = ANYONE
    views_only: bool = False  # It may reach the ports that the agent lists as its views.
    ports: frozenset[int] = frozenset()  # It may reach these, and those of `links`.
    links: tuple[Link, ...] = ()
    offered: Link | None = None  # This link is in the URL, and is to be exchanged for a cookie.
    destination: int | None = None  # The route, or else the visitor's link, leads to this port.
    calling_port: int | None = None  # The request comes from a page on this port of the same app.
    link_ended: bool = False  # The caller has a link that no longer works.
    preflight: bool = False  # It may only have its CORS preflight answered, by us.
    elsewhere: str | None = None  # The caller's link is for this other Machine.
    passive: bool = False  # The request is no sign that somebody uses the agent.

    @property
    def any_port(self) -> bool:
        return _WORKSPACE in self.principal.scopes


_OWNER = Grant(OWNER)
_AGENT = Grant(AGENT)
_VIEWS_ONLY = Grant(views_only=True)
_ANYONE = Grant(passive=True)
_PREFLIGHT = Grant(preflight=True, passive=True)


def admit(route: Route, caller: Caller, rules: Rules) -> Grant:
    """Return the request's grant, or raise the `Problem` that refuses it."""
    if route.flow is _CONTROL and caller.path.startswith(RELAY_PREFIX):
        return _admit_to_relay(caller)
    grant = (_admit_by_token if rules.token else _admit_local)(route, caller, rules)
    if route.flow is not _WEB:
        return (
            grant._replace(passive=True) if _control_path(route, caller) == METRICS_PATH else grant
        )
    if b"origin" not in caller.fields or (foreign := caller.foreign_origin) is None:
        return grant
    if found := _find_calling_port(foreign, route.port, grant.links, caller, rules):
        return grant._replace(links=found[:1], calling_port=found[1])
    is_beside = grant.views_only and foreign not in rules.allowed_origins
    if is_beside and (sibling := _sibling_port(foreign, route.port, caller, rules)):
        return grant._replace(calling_port=sibling)  # Only the views tell if they are one app's.
    # The proxy makes our own origin look like localhost to the view. That would switch off the
    # view's defence against other sites, so the defence is here. A replayed request meets it on
    # the Machine that can check its link.
    writes = caller.websocket or caller.method not in _READS
    if writes and not grant.elsewhere and foreign not in rules.allowed_origins:
        raise foreign_write(foreign)
    return grant


def foreign_write(origin: bytes) -> Problem:
    return Problem(
        "origin_not_allowed",
        f"A page from {_quoted(origin)} may not write to this view or open a WebSocket. "
        "Share both ports in one link, or add that origin to [web] allowed_origins.",
    )


def _sibling_port(origin: bytes, port: int | None, caller: Caller, rules: Rules) -> int | None:
    """Return the port that `origin` names, if it differs from the caller's in that alone."""
    host = origin.removeprefix(caller.scheme + b"://")
    is_alike = host.partition(b".")[2] == caller.authority.partition(b".")[2]
    is_named = port and named_port(caller.hostname, rules.domains) == port
    return named_port(host, rules.domains) if is_named and is_alike else None


def is_our_bearer(authorization: bytes, rules: Rules) -> bool:
    """Whether the header holds the owner's token or one of our form, under any scheme or none."""
    ending = authorization.rstrip()[-len(rules.token) :]
    return SECRET_PREFIX in authorization or compare_digest(ending, rules.token)


def may_be_live(link: Link, rules: Rules) -> bool:
    """Whether a link still works, as far as we can know. Only its own Machine knows for sure."""
    if link.expires <= rules.wall_clock():
        return False
    if link.machine != rules.machine:
        return bool(link.machine and rules.machine)
    return link.id in rules.live_links


def _admit_to_relay(caller: Caller) -> Grant:
    """The relay checks its own keys. An edge may be on this machine too, and shows in headers."""
    by_edge = any(name.startswith(_EDGE_HEADERS) for name in caller.fields)
    if by_edge or not caller.local or caller.hostname not in _LOOPBACK_NAMES:
        raise Problem("peer_not_local", "The relay answers only its own machine, and no edge.")
    return Grant()


def _admit_local(route: Route, caller: Caller, rules: Rules) -> Grant:
    if not caller.local:
        raise Problem(
            "peer_not_local",
            "With no token, the supervisor answers only its own machine. Set SUPERVISOR_TOKEN.",
        )
    web = route.flow is _WEB
    open_to_all = not web and _control_path(route, caller) in OPEN_PATHS
    if caller.hostname not in _LOOPBACK_NAMES:
        # Any site can point its name at 127.0.0.1 and have the operator's browser call us.
        allowed = host_matches(caller.hostname, rules.allowed_hosts)
        named = None if allowed else named_port(caller.hostname, rules.domains)
        named = route.port if caller.hostname == CONSOLE_HOST and not web else named
        if (web or open_to_all) and (allowed or named):
            return _VIEWS_ONLY if web else _ANYONE
        # The one other host with a control surface is the one that names its port and has no view.
        if named is None or named != route.port:
            cure = "Add it to SUPERVISOR_ALLOWED_HOSTS" if web or open_to_all else "Use localhost"
            raise Problem(
                "host_not_allowed",
                f"The host {_quoted(caller.hostname)} is not allowed here. {cure}.",
            )
    if web:  # A page can send Fly-Forwarded-Port too, and must not choose any port with that.
        is_allowed = caller.fields.get(b"origin") in rules.allowed_origins
        return _VIEWS_ONLY if _is_from_a_page(caller) and not is_allowed else _OWNER
    if open_to_all or is_console(_control_path(route, caller) or ""):
        return _ANYONE
    # Views are served on the loopback names, so there even a page of our own origin is refused.
    # MCP wants a program's request with that origin accepted. No browser is without a name.
    is_browser = not caller.fields.keys().isdisjoint((b"user-agent", b"sec-fetch-site"))
    is_shared = is_browser and caller.hostname in _LOOPBACK_NAMES
    if caller.foreign_origin is not None or (is_shared and _is_from_a_page(caller)):
        page = _quoted(caller.fields.get(b"origin", caller.origin))
        raise Problem("origin_not_allowed", f"A page from {page} may not control the supervisor.")
    return _AGENT if route.flow is _AGENT_MCP else _OWNER


def _is_from_a_page(caller: Caller) -> bool:
    """A browser adds these headers, and no script can remove them. `none` is the user's own act."""
    return b"origin" in caller.fields or caller.fields.get(b"sec-fetch-site", b"none") != b"none"


def _admit_by_token(route: Route, caller: Caller, rules: Rules) -> Grant:
    if route.flow is _AGENT_MCP:
        if not caller.local:
            raise Problem("peer_not_local", "The agent's MCP answers only its own machine.")
        if not rules.is_agents_secret(caller.fields[AGENT_HEADER]):
            raise Problem("unauthorized", "Send SUPERVISOR_MCP_SECRET as dc-agent-mcp.", CHALLENGE)
        return _AGENT
    if route.flow is not _WEB:
        return _admit_to_control(route, caller, rules)
    if not (rules.views_are_open and (local := _open_views(route, caller, rules))):
        return _admit_to_view(route, caller, rules)
    with contextlib.suppress(Problem):
        grant = _admit_to_view(route, caller, rules)
        if grant.links or grant.preflight or grant.any_port:
            return grant
    return local


def _open_views(route: Route, caller: Caller, rules: Rules) -> Grant | None:
    """What local mode would grant, unless a tunnel that ends here has brought a stranger."""
    is_proxied = any(name.startswith(_PROXY_HEADERS) for name in caller.fields)
    if is_proxied and not host_matches(caller.hostname, rules.allowed_hosts):
        return None
    with contextlib.suppress(Problem):
        return _admit_local(route, caller, rules)
    return None


def _admit_to_view(route: Route, caller: Caller, rules: Rules) -> Grant:
    fields = caller.fields
    if TOKEN_HEADER not in fields and b"authorization" not in fields:
        return _admit_visitor(route.port, caller, rules)
    holder = _token_holder(caller, rules)
    if holder is OWNER:
        return _OWNER
    # A view's path may look like a grant's audience, but no view is one.
    if not isinstance(holder, Principal) or holder.is_oauth_client:
        return _admit_visitor(route.port, caller, rules)
    if _WORKSPACE in holder.scopes:
        return Grant(holder)
    try:
        return _admit_visitor(route.port, caller, rules)
    except Problem:
        raise InsufficientScope(holder, _WORKSPACE, "Opening a view") from None


def _admit_to_control(route: Route, caller: Caller, rules: Rules) -> Grant:
    page = _control_path(route, caller)
    if page in OPEN_PATHS or is_console(page or ""):  # The console's files hold no data.
        return _ANYONE
    holder = _token_holder(caller, rules)
    if needs_no_token(caller):
        # Consent is given among these paths, so a token still counts on them.
        return Grant(holder, passive=True) if isinstance(holder, Principal) else _ANYONE
    if isinstance(holder, Problem):
        raise holder
    return Grant(holder)


def _token_holder(caller: Caller, rules: Rules) -> Principal | Problem:
    """Return whose token the request carries, or the refusal for one that needs a token."""
    fields = caller.fields
    for secret in fields.get(TOKEN_HEADER, b""), _bearer(fields.get(b"authorization", b"")):
        if compare_digest(secret, rules.token):
            return OWNER
        if secret.startswith(SECRET_PREFIX) and (token := rules.find_token(secret)):
            if token.client and not is_at(token.client.audience, caller):
                return wrong_audience(token.client.audience)
            return token.principal
    return no_token()


def _bearer(authorization: bytes) -> bytes:
    scheme, _, credential = authorization.partition(b" ")
    return credential.strip() if scheme.lower() == b"bearer" else b""


def _admit_visitor(port: int | None, caller: Caller, rules: Rules) -> Grant:
    """Admit a web request with no token, by its links or because the port is public."""
    assert rules.signer is not None
    if caller.method == "OPTIONS" and _is_preflight_within_a_link(port, caller, rules):
        return _PREFLIGHT
    in_url = split_target(b"?" + caller.query)[1] if caller.query else None
    offered = rules.signer.verify(in_url) if in_url else None
    here, others = cookie_links(caller.fields.get(b"cookie", b""), port, rules.signer)
    if offered and offered.covers(port):
        here.insert(0, offered)
    # On the default route, the link that was opened there last chooses the app.
    destination = here[0].port if here and port is None else port

    live = [link for link in here + others if link.covers(destination) and may_be_live(link, rules)]
    links = [link for link in live if link.machine == rules.machine]
    if live and (first := live[0]).machine != rules.machine:
        # Another route's cookie sends nobody to another Machine, unless its link spans ports.
        spans_here = port and first.more_ports and not links
        if first in here or spans_here:
            return Grant(elsewhere=first.machine, passive=True)
    if links:
        if len(links) > 1:
            links.sort(key=lambda link: -link.expires)  # A stream ends with the first of these.
        return Grant(
            ports=rules.public,
            links=tuple(links),
            offered=offered if offered in links else None,
            destination=destination,
        )

    ended = not live and bool(here or others)
    if port in rules.public or (port is None and rules.public):
        return Grant(ports=rules.public, link_ended=ended)
    if in_url is not None:
        raise bad_link(ended=offered in here)
    raise LinkEnded if ended else no_access()


def _is_preflight_within_a_link(port: int | None, caller: Caller, rules: Rules) -> bool:
    """A browser sends no cookie with a preflight, so any live link that joins the ports will do."""
    return (
        b"access-control-request-method" in caller.fields
        and (foreign := caller.foreign_origin) is not None
        and _find_calling_port(foreign, port, rules.list_links(), caller, rules) is not None
    )


def _find_calling_port(
    origin: bytes, port: int | None, links: Iterable[Link], caller: Caller, rules: Rules
) -> tuple[Link, int] | None:
    """Find a link that covers both `port` and the port behind `origin`, and the latter port."""
    if port is None:
        return None
    if named_port(caller.hostname, rules.domains) == port:
        before, after = b"", b"." + caller.authority.partition(b".")[2]
    else:
        before, after = caller.hostname + b":", b""
    for link in links:
        if link.more_ports and link.covers(port):
            for other in link.ports:
                if origin == b"%b://%b%d%b" % (caller.scheme, before, other, after):
                    return link, other
    return None


def _control_path(route: Route, caller: Caller) -> str | None:
    """Return the path of the control route that is being read. A POST to any path is MCP."""
    reading = route.flow is Flow.SUPERVISOR_MCP and caller.method in _READS and not caller.websocket
    return caller.path.removeprefix(CONTROL_PREFIX) if reading else None


def _quoted(value: bytes) -> str:
    return repr(value[:200].decode("latin-1"))
