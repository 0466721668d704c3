"""Who sent a request and how they address us, read once from the ASGI scope."""

import re
from functools import lru_cache

from starlette.types import Scope

from supervisor.names import FORWARDED_PORT_HEADER, TOKEN_HEADER
from supervisor.runtime.errors import Problem

# A web request's route, its grant and the changes to its head depend on the values of these headers
# alone. Admissions are cached by them, so a rule that reads another value must have it listed here.
READ_HEADERS = (
    *(b"host", FORWARDED_PORT_HEADER, b"x-forwarded-for", b"x-forwarded-proto"),
    *(b"authorization", TOKEN_HEADER, b"cookie", b"origin", b"sec-fetch-site"),
    *(b"connection", b"transfer-encoding"),
)

_HOST = re.compile(rb"([a-z0-9._-]{0,255}|\[[0-9a-f:.]{1,45}\])(?::([0-9]{0,5}))?")
_NEVER_REPEATED = (b"host", b"origin", b"content-length", b"transfer-encoding")
_TLS = ("https", "wss")
_DEFAULT_PORTS = {b"http": b"80", b"https": b"443"}


class Caller:
    """`read_caller` sets each field by name. Passing them as keywords would double its cost."""

    __slots__ = (
        *("address", "authority", "fields", "hostname", "local"),
        *("method", "path", "query", "scheme", "websocket"),
    )

    method: str
    websocket: bool
    path: str
    query: bytes
    fields: dict[bytes, bytes]  # Each header has its last value here.
    scheme: bytes  # This is `http` or `https`, as the client sees it.
    hostname: bytes
    authority: bytes  # This is the Host header, in lower case and without a default port.
    address: str  # This is the peer on the socket, and never one that a header claims.
    local: bool  # That peer is on loopback.

    def like(self, path: str, query: bytes, fields: dict[bytes, bytes]) -> "Caller":
        """Return the caller of a request that agrees with this one in all of `READ_HEADERS`."""
        other = Caller()
        other.path, other.query, other.fields = path, query, fields
        other.method, other.websocket = self.method, self.websocket
        other.scheme, other.hostname, other.authority = self.scheme, self.hostname, self.authority
        other.address, other.local = self.address, self.local
        return other

    @property
    def origin(self) -> bytes:
        """Our own origin, as the client sees it."""
        return b"%b://%b" % (self.scheme, self.authority)

    @property
    def foreign_origin(self) -> bytes | None:
        """The origin of the page that sent the request, unless that is our own."""
        claimed = self.fields.get(b"origin")
        if claimed == b"null" and self.fields.get(b"sec-fetch-site") == b"same-origin":
            return None  # A form on our own page sends this under `Referrer-Policy: no-referrer`.
        return None if claimed is None or claimed.lower() == self.origin else claimed.lower()


def read_caller(scope: Scope, head_limit: int) -> Caller:
    """Read the request's head. Raise a `Problem` if we and a view could read it differently."""
    caller = Caller()
    caller.method = scope.get("method", "GET")
    caller.websocket = scope["type"] == "websocket"
    caller.path, caller.query = scope["path"], scope["query_string"]

    if head_size(scope) > head_limit:
        raise head_too_large(head_limit)
    headers = scope["headers"]
    caller.fields = fields = dict(headers)
    if len(fields) != len(headers):
        _refuse_repeats([name for name, _ in headers])
        if b"cookie" in fields:  # An edge that speaks HTTP/2 may send each on its own line.
            fields[b"cookie"] = b"; ".join(text for name, text in headers if name == b"cookie")
    if b"transfer-encoding" in fields:
        _refuse_ambiguous_framing(fields)

    proto = fields.get(b"x-forwarded-proto")
    secure = proto.startswith((b"https", b"wss")) if proto else scope.get("scheme") in _TLS
    caller.scheme = b"https" if secure else b"http"
    caller.hostname, caller.authority = _parse_host(fields.get(b"host", b""), caller.scheme)

    peer = scope["client"][0] if scope.get("client") else ""
    caller.address = _true_address(scope, peer) if b"x-forwarded-for" in fields else peer
    caller.local = is_loopback(caller.address)
    return caller


def is_loopback(address: str) -> bool:
    return address.startswith(("127.", "::ffff:127.")) or address == "::1"


def head_size(scope: Scope) -> int:
    size = len(scope["path"]) + len(scope["query_string"])
    for name, value in scope["headers"]:
        size += len(name) + len(value) + 4
    return size


def head_too_large(limit: int) -> Problem:
    return Problem(
        "head_too_large",
        f"The request's head is over {limit} bytes ([limits] request_head). "
        "Send fewer or shorter headers and cookies.",
    )


@lru_cache(256)
def _parse_host(header: bytes, scheme: bytes) -> tuple[bytes, bytes]:
    """Return the host's name, and its authority without a default port."""
    host = _HOST.fullmatch(header.lower())
    if host is None:
        raise Problem("bad_request", "The Host header is not a host name with an optional port.")
    authority, hostname, port = host.group(0, 1, 2)
    return hostname, authority if port and port != _DEFAULT_PORTS[scheme] else hostname


def _true_address(scope: Scope, address: str) -> str:
    """Undo plain uvicorn's habit of reporting `X-Forwarded-For` as the peer.

    The peer's address is then lost, but our end of the socket tells what matters: only this
    machine can connect to a loopback address.
    """
    claims = (value for name, value in scope["headers"] if name == b"x-forwarded-for")
    if not any(address in claim.decode("latin-1") for claim in claims):
        return address
    ours: str = scope["server"][0] if scope.get("server") else ""
    if is_loopback(ours):
        return ours
    return "unknown" if is_loopback(address) else address


def _refuse_repeats(names: list[bytes]) -> None:
    for name in _NEVER_REPEATED:
        if names.count(name) > 1:
            raise Problem("bad_request", f"The header {name.decode()} was sent more than once.")


def _refuse_ambiguous_framing(fields: dict[bytes, bytes]) -> None:
    # RFC 9112 section 6.3: this is how one request is smuggled inside another.
    if b"content-length" in fields:
        raise Problem("bad_request", "Send Content-Length or Transfer-Encoding, not both.")
    if fields[b"transfer-encoding"].lower() != b"chunked":
        raise Problem("bad_request", "The only Transfer-Encoding that is understood is chunked.")
