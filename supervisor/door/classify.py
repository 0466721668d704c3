"""Which of the three flows a request belongs to. No other module knows these rules."""

import re
from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import NamedTuple

from supervisor.names import (
    AGENT_HEADER,
    CARD_PATHS,
    CATALOG_PATH,
    CONTROL_PREFIX,
    DEFAULT_MCP_PORT,
    FORWARDED_PORT_HEADER,
)
from supervisor.runtime.errors import Problem

# Browsers resolve any name under `localhost` to loopback. Hosts directly under it would be separate
# sites to Chromium, which would send no cookie between them.
LOCAL_DOMAIN = "agent.localhost"
# Safari before macOS 26 finds no such name. With its dot, this one is an origin apart from views'.
CONSOLE_HOST = b"localhost."


class Flow(StrEnum):
    SUPERVISOR_MCP = "supervisor-mcp"
    AGENT_MCP = "agent-mcp"
    WEB = "web"


class Route(NamedTuple):
    """Where a request goes. A web request whose `port` is None goes to the default view."""

    flow: Flow
    port: int | None = None


_HTTPS_PORT = 443
_LOOPBACK_HOST = re.compile(rb"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]*)?", re.IGNORECASE)
_CONTROL_FOLDER = CONTROL_PREFIX + "/"
_WELL_KNOWN = "/.well-known/"
_CARDS = frozenset({*CARD_PATHS, CATALOG_PATH})
_DEFAULT_VIEW = Route(Flow.WEB)

RESERVED_FOLDERS = (_CONTROL_FOLDER, _WELL_KNOWN)  # Outside these, the path has no say in a route.


def classify(
    headers: Iterable[tuple[bytes, bytes]],
    path: str = "/",
    *,
    mcp_port: int = DEFAULT_MCP_PORT,
    domains: Collection[str] = (),
    plain_hosts: Collection[str] = (),
) -> Route:
    """Sort an HTTP or WebSocket request by its ASGI headers and path.

    A Host of the form `N.DOMAIN`, for one of `domains`, counts as forwarded port N, unless it
    matches one of `plain_hosts`. If the forwarded port contradicts it, this raises a `Problem`.

    The result says where a request wants to go, never that it may: any client can send any header.
    """
    forwarded = None
    host = b""
    from_agent = False
    for name, value in headers:
        name = name.lower()
        if name == b"host":
            host = value
        elif name == FORWARDED_PORT_HEADER:
            forwarded = value if forwarded is None else b""  # Sent twice, it counts as malformed.
        elif name == AGENT_HEADER:
            from_agent = True

    port = _parse_port(forwarded) if forwarded else None
    named = named_port(host, domains) if host[:1].isdigit() else None
    if host[:10].lower() == CONSOLE_HOST and host[10:11] in (b"", b":"):
        named = mcp_port
    if named and not _is_plain(host, plain_hosts):
        # Otherwise a view could be served on the control surface's origin, or on another view's.
        if port not in (None, _HTTPS_PORT, named):
            raise Problem("bad_request", f"The Host names port {named}, but {port} was forwarded.")
        port = named
    if port == mcp_port:
        return Route(Flow.SUPERVISOR_MCP, port)
    if port is None and from_agent and _LOOPBACK_HOST.fullmatch(host):
        return Route(Flow.AGENT_MCP)
    if port is not None and port != _HTTPS_PORT:
        return Route(Flow.WEB, port)
    if path.startswith(RESERVED_FOLDERS) and _is_ours(path):
        return Route(Flow.SUPERVISOR_MCP)
    return _DEFAULT_VIEW


def named_port(host: bytes, domains: Collection[str]) -> int | None:
    """Return N for a host of the form `N.DOMAIN`, with or without a `:port` after it."""
    label, _, rest = host.partition(b".")
    if label.isdigit() and rest.partition(b":")[0].lower().decode("latin-1") in domains:
        # With a leading zero, one port would have several origins.
        return None if label.startswith(b"0") else _parse_port(label)
    return None


def host_matches(hostname: bytes, patterns: Iterable[bytes]) -> bool:
    """Whether `hostname` is one of the names, or lies below a pattern of the form `*.name`."""
    return any(
        hostname.endswith(pattern[1:]) if pattern.startswith(b"*.") else hostname == pattern
        for pattern in patterns
    )


def _is_ours(path: str) -> bool:
    """Whether a reserved path is a control path, a document about one, or one of our cards.

    OAuth clients append the control path to a well-known one. A view that could answer there would
    choose where its owner signs in.
    """
    return path in _CARDS or CONTROL_PREFIX + "/" in path + "/"


def _is_plain(host: bytes, patterns: Collection[str]) -> bool:
    return bool(patterns) and host_matches(
        host.partition(b":")[0].lower(), map(str.encode, patterns)
    )


def _parse_port(text: bytes) -> int | None:
    # `int` alone would also take a sign, underscores and white space.
    if len(text) <= 5 and text.isdigit() and 1 <= (port := int(text)) <= 65535:
        return port
    return None
