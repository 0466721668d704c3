"""Whether a request may go where it wants to. `admit` reads its arguments, and nothing else."""

import time
from collections.abc import Callable, Container
from dataclasses import dataclass
from hmac import compare_digest
from typing import NamedTuple

from supervisor.door.access.links import Link, Signer, cookie_values, split_target
from supervisor.door.access.principal import AGENT, ANYONE, OWNER, Principal, Scope
from supervisor.door.caller import Caller
from supervisor.door.classify import Flow, Route
from supervisor.names import (
    AGENT_HEADER,
    CONSOLE_PATH,
    CONTROL_PREFIX,
    METRICS_PATH,
    OPEN_PATHS,
    TOKEN_HEADER,
)
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Clock

_LOOPBACK_NAMES = frozenset({b"localhost", b"127.0.0.1", b"[::1]"})
_READS = frozenset({"GET", "HEAD", "OPTIONS"})
_WEB = Flow.WEB
_CHALLENGE = {"www-authenticate": 'Bearer realm="supervisor"'}


@dataclass(frozen=True, slots=True)
class Rules:
    allowed_hosts: tuple[bytes, ...] = ()  # names, or `*.suffix`
    allowed_origins: frozenset[bytes] = frozenset()
    # The rest is for token mode.
    token: bytes = b""
    signer: Signer | None = None
    public: frozenset[int] = frozenset()
    machine: str = ""
    live_links: Container[str] = ()
    agent_secret: Callable[[], bytes] = bytes
    wall_clock: Clock = time.time


class Grant(NamedTuple):
    """Who an admitted request is from, and how far it may go. `Grant()` allows nothing."""

    principal: Principal = ANYONE
    views_only: bool = False  # It may reach the ports that the agent lists as its views.
    ports: frozenset[int] = frozenset()  # It may reach these, and those of `links`.
    links: tuple[Link, ...] = ()
    offered: Link | None = None  # The link in the URL, which is to be exchanged for a cookie.
    elsewhere: str | None = None  # The other Machine that the caller's link is for.
    passive: bool = False  # The request is no sign that somebody uses the agent.

    @property
    def any_port(self) -> bool:
        return Scope.WORKSPACE in self.principal.scopes


_OWNER = Grant(OWNER)
_AGENT = Grant(AGENT)
_VIEWS_ONLY = Grant(views_only=True)
_ANYONE = Grant(passive=True)


def admit(route: Route, caller: Caller, rules: Rules) -> Grant:
    """Return the request's grant, or raise the `Problem` that refuses it."""
    grant = (_admit_by_token if rules.token else _admit_local)(route, caller, rules)
    if route.flow is not _WEB:
        return grant._replace(passive=True) if _page(route, caller) == METRICS_PATH else grant
    if caller.websocket or caller.method not in _READS:
        # The proxy makes our own origin look like localhost to the view. That would switch off
        # the view's defence against other sites, so the defence is here.
        foreign = caller.foreign_origin
        if foreign is not None and foreign not in rules.allowed_origins:
            raise Problem(
                "origin_not_allowed",
                f"A page from {_text(foreign)} may not write to this view or open a WebSocket. "
                "To allow it, add that origin to [web] allowed_origins.",
            )
    return grant


def is_bearer_of(token: bytes, authorization: bytes) -> bool:
    scheme, _, credential = authorization.partition(b" ")
    return scheme.lower() == b"bearer" and compare_digest(credential.strip(), token)


def no_access() -> Problem:
    return Problem(
        "unauthorized",
        "This view is private. Ask its operator for a share link, which they make with "
        "`supervisor link`. Programs send the token, as Supervisor-Token or Authorization: Bearer.",
        _CHALLENGE,
    )


def _admit_local(route: Route, caller: Caller, rules: Rules) -> Grant:
    if not caller.local:
        raise Problem(
            "peer_not_local",
            "With no token, the supervisor answers only its own machine. Set SUPERVISOR_TOKEN.",
        )
    web = route.flow is _WEB
    open_to_all = not web and _page(route, caller) in OPEN_PATHS
    if caller.hostname not in _LOOPBACK_NAMES:
        # Any site can point its name at 127.0.0.1 and have the operator's browser call us.
        if (web or open_to_all) and _is_allowed(caller.hostname, rules.allowed_hosts):
            return _VIEWS_ONLY if web else _ANYONE
        cure = "Add it to SUPERVISOR_ALLOWED_HOSTS" if web or open_to_all else "Use localhost"
        raise Problem(
            "host_not_allowed", f"The host {_text(caller.hostname)} is not allowed here. {cure}."
        )
    if open_to_all:
        return _ANYONE
    if not web and (foreign := caller.foreign_origin) is not None:
        raise Problem(
            "origin_not_allowed", f"A page from {_text(foreign)} may not control the supervisor."
        )
    return _AGENT if route.flow is Flow.AGENT_MCP else _OWNER


def _admit_by_token(route: Route, caller: Caller, rules: Rules) -> Grant:
    fields = caller.fields
    if route.flow is Flow.AGENT_MCP:
        if not caller.local:
            raise Problem("peer_not_local", "The agent's MCP answers only its own machine.")
        secret = rules.agent_secret()
        if not (secret and compare_digest(fields[AGENT_HEADER], secret)):
            raise Problem("unauthorized", "Send SUPERVISOR_MCP_SECRET as dc-agent-mcp.", _CHALLENGE)
        return _AGENT
    web = route.flow is _WEB
    page = None if web else _page(route, caller)
    if page == CONSOLE_PATH and route.port is None:
        detail = (
            "Views share this origin and could read the token. Open /console on MCP_PORT (442 by "
            "default), which takes Fly.io or another edge. On a laptop, unset SUPERVISOR_TOKEN."
        )
        raise Problem("port_not_allowed", detail)
    if page in OPEN_PATHS or page == CONSOLE_PATH:  # which holds no data, and asks for the token
        return _ANYONE
    if compare_digest(fields.get(TOKEN_HEADER, b""), rules.token) or is_bearer_of(
        rules.token, fields.get(b"authorization", b"")
    ):
        return _OWNER
    if web:
        return _admit_visitor(route.port, caller, rules)
    detail = "The token is missing or wrong. Send SUPERVISOR_TOKEN as Authorization: Bearer."
    raise Problem("unauthorized", detail, _CHALLENGE)


def _admit_visitor(port: int | None, caller: Caller, rules: Rules) -> Grant:
    _, in_url = split_target(b"?" + caller.query)
    offered = None if in_url is None else _honour(in_url, port, rules)
    here, others = cookie_values(caller.fields.get(b"cookie", b""), port)
    links = [link for link in (offered, *(_honour(text, port, rules) for text in here)) if link]
    if links and links[0].machine != rules.machine:
        return Grant(elsewhere=links[0].machine, passive=True)
    # A cookie from another route counts too, but sends nobody to another Machine.
    links += filter(None, (_honour(text, port, rules) for text in others))
    links = [link for link in links if link.machine == rules.machine]
    if links or port in rules.public or (port is None and rules.public):
        return Grant(ports=rules.public, links=tuple(links), offered=offered)
    if in_url is None:
        raise no_access()
    detail = "This link has expired, was revoked, or is for another port. Ask for a new one."
    raise Problem("link_invalid", detail, _CHALLENGE)


def _honour(text: bytes, port: int | None, rules: Rules) -> Link | None:
    link = rules.signer and rules.signer.verify(text)
    if not link or link.expires <= rules.wall_clock() or port not in (None, link.port):
        return None
    if link.machine != rules.machine:
        return link if link.machine and rules.machine else None  # its own Machine knows the rest
    return link if link.id in rules.live_links else None


def _page(route: Route, caller: Caller) -> str | None:
    """The plain control route that is being read. A POST to any path is MCP."""
    reading = route.flow is Flow.SUPERVISOR_MCP and caller.method in _READS and not caller.websocket
    return caller.path.removeprefix(CONTROL_PREFIX) if reading else None


def _is_allowed(hostname: bytes, patterns: tuple[bytes, ...]) -> bool:
    return any(
        hostname.endswith(pattern[1:]) if pattern.startswith(b"*.") else hostname == pattern
        for pattern in patterns
    )


def _text(value: bytes) -> str:
    return repr(value[:200].decode("latin-1"))
