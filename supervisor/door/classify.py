"""Which of the three flows a request belongs to. No other module knows these rules."""

import re
from collections.abc import Iterable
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
_WELL_KNOWN = frozenset({*CARD_PATHS, CATALOG_PATH})
_DEFAULT_VIEW = Route(Flow.WEB)


def classify(
    headers: Iterable[tuple[bytes, bytes]], path: str = "/", *, mcp_port: int = DEFAULT_MCP_PORT
) -> Route:
    """Sort an HTTP or WebSocket request by its ASGI headers and path.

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
            forwarded = value if forwarded is None else b""  # twice is as good as malformed
        elif name == AGENT_HEADER:
            from_agent = True

    port = _parse_port(forwarded) if forwarded else None
    if port == mcp_port:
        return Route(Flow.SUPERVISOR_MCP, port)
    if port is None and from_agent and _LOOPBACK_HOST.fullmatch(host):
        return Route(Flow.AGENT_MCP)
    if port is not None and port != _HTTPS_PORT:
        return Route(Flow.WEB, port)
    if path.startswith(_CONTROL_FOLDER) or path in _WELL_KNOWN:
        return Route(Flow.SUPERVISOR_MCP)
    return _DEFAULT_VIEW


def _parse_port(text: bytes) -> int | None:
    # `int` alone would also take a sign, underscores and white space.
    if len(text) <= 5 and text.isdigit() and 1 <= (port := int(text)) <= 65535:
        return port
    return None
