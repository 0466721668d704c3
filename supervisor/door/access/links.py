"""A share link's signed form, and where it stands in a URL or a cookie. Pure."""

import base64
import hmac
import re
from typing import NamedTuple

from supervisor.names import LINK_NAME

# Format 1: version, id, port, expiry, Machine and signature, with dots between them.
_FORM = re.compile(rb"(1\.([0-9a-f]{16})\.(\d{1,5})\.(\d{1,12})\.([\w-]{0,64}))\.([\w-]{43})")
_MOST_COOKIES = 64


class Link(NamedTuple):
    id: str
    port: int
    expires: int  # seconds since 1970
    machine: str  # empty off Fly.io


class Signer:
    """Its key comes from the token, so a new token ends every link."""

    def __init__(self, token: bytes) -> None:
        self._key = hmac.digest(token, b"fly-supervisor links", "sha256")

    def sign(self, link: Link) -> str:
        claims = f"1.{link.id}.{link.port}.{link.expires}.{link.machine}"
        return f"{claims}.{self._signature(claims.encode()).decode()}"

    def verify(self, text: bytes) -> Link | None:
        found = _FORM.fullmatch(text)
        if found is None or not hmac.compare_digest(found[6], self._signature(found[1])):
            return None
        return Link(found[2].decode(), int(found[3]), int(found[4]), found[5].decode())

    def _signature(self, claims: bytes) -> bytes:
        return base64.urlsafe_b64encode(hmac.digest(self._key, claims, "sha256")).rstrip(b"=")


def split_target(target: bytes) -> tuple[bytes, bytes | None]:
    """A target without its link parameters, and the value of the last one."""
    path, _, query = target.partition(b"?")
    kept, offered = [], None
    for pair in query.split(b"&"):
        name, _, value = pair.partition(b"=")
        if name == LINK_NAME:
            offered = value
        else:
            kept.append(pair)
    if offered is None:
        return target, None
    return (path + b"?" + b"&".join(kept) if kept else path), offered


def same_origin(target: bytes) -> bytes:
    """`target` as a Location that no browser reads as another host's, as it would `//host`."""
    if not target.startswith(b"/"):
        return b"/"
    return b"/." + target if target[1:2] in (b"/", b"\\") else target


def cookie_name(port: int | None) -> bytes:
    """Browsers keep one set of cookies for all ports of a host, so each route has its own name."""
    return LINK_NAME if port is None else b"%b_%d" % (LINK_NAME, port)


def cookie_values(header: bytes, port: int | None) -> tuple[list[bytes], list[bytes]]:
    """The values of our cookies: those that were set on this route, and the others."""
    pairs = (part.strip().partition(b"=") for part in header.split(b";"))
    ours = [(name, value) for name, _, value in pairs if name.startswith(LINK_NAME)][:_MOST_COOKIES]
    here = cookie_name(port)
    return [v for name, v in ours if name == here], [v for name, v in ours if name != here]
