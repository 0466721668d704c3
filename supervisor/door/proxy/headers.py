"""What the proxy changes in the headers of a request and of its response.

Much of a request's time goes on fetching its objects from memory. A shared name is already in the
processor's cache, and has been hashed.

Each strips first and then adds, so nothing that a peer sends can remove or double one of ours.
"""

import re
from typing import Protocol

from supervisor.door.caller import Caller
from supervisor.names import AGENT_HEADER, LINK_NAME
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Headers

_KNOWN_NAMES = b"""
    accept accept-encoding accept-language accept-ranges access-control-allow-origin authorization
    cache-control connection content-encoding content-length content-type cookie date etag host
    if-modified-since if-none-match keep-alive last-modified origin pragma priority referer server
    transfer-encoding upgrade-insecure-requests user-agent vary via
    sec-ch-ua sec-ch-ua-mobile sec-ch-ua-platform
    sec-fetch-dest sec-fetch-mode sec-fetch-site sec-fetch-user
    fly-client-ip fly-forwarded-port fly-forwarded-proto fly-forwarded-ssl fly-region fly-request-id
    x-forwarded-for x-forwarded-port x-forwarded-proto x-forwarded-ssl x-request-start
"""
_BY_SPELLING = {
    spelling: name for name in _KNOWN_NAMES.split() for spelling in (name, name.title())
}
# This returns a usual name in lower case, and None for any other. It is bound here because Python
# would bind the method of an imported dict anew for each header.
usual_name = _BY_SPELLING.get
# RFC 9110 section 7.6.1: these describe one connection, not the message.
_HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"proxy-connection", b"te", b"transfer-encoding", b"upgrade"}
    | {b"proxy-authenticate", b"proxy-authorization", b"trailer"}
)
_NOT_FOR_VIEWS = _HOP_BY_HOP | {
    *(b"host", b"content-length"),  # We set these anew.
    b"expect",  # Our server has answered it.
    *(b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-port"),
    *(b"x-forwarded-proto", b"x-forwarded-ssl", AGENT_HEADER),
}
_POLICY = b"content-security-policy"
_ON_FRAMES = frozenset({b"x-frame-options", _POLICY})
_ANCESTORS = re.compile(rb"((?:^|[;,])\s*frame-ancestors)(?![\w-])([^;,]*)", re.IGNORECASE)
_EXAMINED = _HOP_BY_HOP | _ON_FRAMES | {b"content-type", b"location", b"set-cookie"}
_CORS_GRANTS = frozenset({b"access-control-allow-origin", b"access-control-allow-credentials"})
_ROUTING_PREFIXES = (b"fly-", b"supervisor-")
# Fly Proxy obeys these: it would send the request on to any app of the organisation.
_RESERVED_PREFIXES = (b"fly-replay", b"supervisor-")
# No rule touches these response headers. Finding a name here is faster than trying each rule.
_USUAL = frozenset(
    {b"content-length", b"date", b"server", b"etag", b"last-modified", b"cache-control", b"vary"}
)
_REPLAY_TYPE = b"application/vnd.fly.replay"
LOOPBACK_URL = re.compile(
    rb"(?:https?:)?//(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]):([0-9]{1,5})(?=[/?#]|$)",
    re.IGNORECASE,
)


class Origins(Protocol):
    """Where a caller finds the console and other views. None if they cannot, or it is no view."""

    def of_console(self, caller: Caller) -> bytes | None: ...

    def of_view(self, caller: Caller, port: int) -> bytes | None: ...


def to_view(
    headers: Headers,
    caller: Caller,
    port: int,
    *,
    keep_host: bool = False,
    calling_port: int | None = None,
) -> Headers:
    """Return a request's headers as if a browser here had sent them to `localhost:port`.

    With `keep_host`, the public Host, Origin and Referer stay as they are. `calling_port` is the
    port of the page that sent the request, if that is another port of the same link.
    """
    fields = caller.fields
    host = fields.get(b"host", b"") if keep_host else b"localhost:%d" % port
    dropped = (
        _with_nominated(_NOT_FOR_VIEWS, headers) if b"connection" in fields else _NOT_FOR_VIEWS
    )

    sent = [(b"host", host)]
    for pair in headers:
        name = pair[0]
        if name in dropped or name.startswith(_ROUTING_PREFIXES):
            continue
        if name == b"origin" or name == b"referer":
            origins = None if keep_host else page_origins(caller, port, calling_port)
            pair = (name, page_url(pair[1], origins))
        elif name == b"cookie" and LINK_NAME in pair[1]:
            # Browsers send a host's cookies to all its ports, so these may be for other views.
            theirs = [part for part in pair[1].split(b";") if not _is_our_cookie(part)]
            if not theirs:
                continue
            pair = (name, b";".join(theirs).strip())
        sent.append(pair)

    if b"content-length" in fields:
        sent.append((b"content-length", fields[b"content-length"]))
    elif b"transfer-encoding" in fields:
        sent.append((b"transfer-encoding", b"chunked"))
    if caller.websocket:
        sent += ((b"connection", b"Upgrade"), (b"upgrade", b"websocket"))

    peers = caller.address.encode()
    if b"x-forwarded-for" in fields:
        peers = b", ".join([*_values(headers, b"x-forwarded-for"), peers])
    sent.append((b"x-forwarded-for", peers))
    if keep_host:  # Else Rails would refuse the host, and it and Next the Origin that we have set.
        sent += ((b"x-forwarded-host", caller.authority), (b"x-forwarded-proto", caller.scheme))
    return sent


def to_client(
    headers: Headers,
    caller: Caller,
    port: int,
    calling_port: int | None = None,
    origins: Origins | None = None,
) -> Headers:
    """Return a view's response headers as the client may have them."""
    if calling_port is not None:  # The view cannot know the page's public origin, so we name it.
        headers = without(headers, _CORS_GRANTS)
    sent = []
    nominates = limits_frames = False
    for pair in headers:
        name, value = pair
        if name in _USUAL:
            sent.append(pair)
        elif name not in _EXAMINED:
            if not name.startswith(_RESERVED_PREFIXES):
                sent.append(pair)
        elif name == b"content-type":
            replay = value.lower().find(_REPLAY_TYPE) >= 0
            sent.append((name, b"application/json") if replay else pair)
        elif name == b"connection":
            nominates |= value != b"keep-alive"
        elif name == b"location":
            sent.append((name, _publicize(value, caller, port, origins)))
        elif name == b"set-cookie":
            if not _is_our_cookie(value):
                sent.append(pair)
        elif name in _ON_FRAMES:
            limits_frames = True
            sent.append(pair)
        elif name == b"transfer-encoding" and value.strip().lower() != b"chunked":
            raise Problem("not_http", f"Port {port} used a transfer coding other than chunked.")
    if limits_frames and origins and (console := origins.of_console(caller)):
        sent = let_frame(sent, console)
    return without(sent, _with_nominated(frozenset(), headers)) if nominates else sent


def let_frame(headers: Headers, origin: bytes) -> Headers:
    """Add `origin` to those that may frame a page. Whoever else may not, still may not."""

    def widen(found: re.Match[bytes]) -> bytes:
        sources = [each for each in found[2].split() if each.lower() != b"'none'"]
        return b" ".join([found[1], *sources, origin])

    widened = [(n, _ANCESTORS.sub(widen, value) if n == _POLICY else value) for n, value in headers]
    if widened != headers:
        return widened
    # A browser goes by frame-ancestors in place of X-Frame-Options.
    options = b",".join(_values(headers, b"x-frame-options")).lower()
    if b"deny" not in options and b"sameorigin" not in options:
        return headers
    own = b"" if b"deny" in options else b"'self' "
    return [*headers, (_POLICY, b"frame-ancestors %b%b" % (own, origin))]


def page_origins(caller: Caller, port: int, calling_port: int | None) -> tuple[bytes, bytes]:
    """Return the public origin of the page that may have sent a request, and its local one."""
    if calling_port is None:
        return caller.origin, b"http://localhost:%d" % port
    return caller.fields[b"origin"].lower(), b"http://localhost:%d" % calling_port


def page_url(url: bytes, origins: tuple[bytes, bytes] | None) -> bytes:
    """Return an Origin or a Referer without any link, and with a public origin made local.

    Dev servers compare these headers with Host, so those of our own pages must follow it.
    """
    if url.find(LINK_NAME) >= 0:
        url = url.partition(b"?")[0]
    if origins is not None:
        public, local = origins
        start, rest = url[: len(public)], url[len(public) :]
        if start.lower() == public and rest[:1] in (b"", b"/", b"?"):
            return local + rest
    return url


def without(headers: Headers, names: frozenset[bytes]) -> Headers:
    return [pair for pair in headers if pair[0] not in names]


def serialize(method: str, target: bytes, headers: Headers) -> bytes:
    lines = b"\r\n".join(map(b": ".join, headers))
    return b"%b %b HTTP/1.1\r\n%b\r\n\r\n" % (method.encode(), target, lines)


def _values(headers: Headers, name: bytes) -> list[bytes]:
    return [value for key, value in headers if key == name]


def _with_nominated(names: frozenset[bytes], headers: Headers) -> frozenset[bytes]:
    """Return `names`, and the headers that `Connection` declares to be hop-by-hop."""
    listed = b",".join(_values(headers, b"connection")).lower()
    if listed == b"keep-alive":
        return names
    return names.union(token.strip() for token in listed.split(b","))


def _is_our_cookie(cookie: bytes) -> bool:
    # A browser sends a cookie with no name as its bare value, which can then pass for ours.
    return cookie.lstrip(b" \t=").startswith(LINK_NAME)


def _publicize(location: bytes, caller: Caller, port: int, origins: Origins | None) -> bytes:
    """A browser cannot follow a redirect to a view's own address, so it gets the public one."""
    if (found := LOOPBACK_URL.match(location)) is None:
        return location
    target = int(found[1])
    origin = caller.origin if target == port else origins and origins.of_view(caller, target)
    return origin + location[found.end() :] if origin else location
