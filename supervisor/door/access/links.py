"""A share link's signed form, and its place in a URL or a cookie. These functions are pure."""

import base64
import hmac
import re
from collections.abc import Iterable
from typing import NamedTuple

from supervisor.names import LINK_NAME

# The fields are the format's version, the id, the ports, the expiry, the Machine and the signature,
# with dots between them. Format 1 has one port. Format 2 has several, with hyphens between them.
_SIGNED_FORM = re.compile(
    rb"([12]\.([0-9a-f]{16})\.(\d{1,5}(?:-\d{1,5})*)\.(\d{1,12})\.([\w-]{0,64}))\.([\w-]{43})"
)
_SEPARATOR = b"~"  # It stands between the links in one cookie.
_MAX_PRESENTED = 64
_MAX_REMEMBERED = 1024


class Link(NamedTuple):
    id: str
    port: int  # The link opens at this port.
    expires: int  # This is in seconds since 1970.
    machine: str  # It is empty outside Fly.io.
    more_ports: tuple[int, ...] = ()

    @property
    def ports(self) -> tuple[int, ...]:
        return (self.port, *self.more_ports)

    def covers(self, port: int | None) -> bool:
        """Whether it admits to `port`. Any link is good on the default route, which is None."""
        return port is None or port == self.port or port in self.more_ports


class Signer:
    """Signs and verifies links. Its key comes from the token, so a new token ends every link."""

    def __init__(self, token: bytes) -> None:
        self._key = hmac.digest(token, b"fly-supervisor links", "sha256")
        self._verified: dict[bytes, Link] = {}  # A visitor sends the same link with each request.

    def sign(self, link: Link) -> str:
        version, ports = 2 if link.more_ports else 1, "-".join(map(str, link.ports))
        claims = f"{version}.{link.id}.{ports}.{link.expires}.{link.machine}"
        return f"{claims}.{self._signature(claims.encode()).decode()}"

    def verify(self, text: bytes) -> Link | None:
        """Return the link if we signed it, whether or not it has ended since."""
        if link := self._verified.get(text):
            return link
        found = _SIGNED_FORM.fullmatch(text)
        if found is None or not hmac.compare_digest(found[6], self._signature(found[1])):
            return None
        port, *more = map(int, found[3].split(b"-"))
        if len(self._verified) >= _MAX_REMEMBERED:
            self._verified.clear()
        link = Link(found[2].decode(), port, int(found[4]), found[5].decode(), tuple(more))
        self._verified[text] = link
        return link

    def cookie_value(self, links: Iterable[Link]) -> str:
        return _SEPARATOR.decode().join(map(self.sign, links))

    def _signature(self, claims: bytes) -> bytes:
        return base64.urlsafe_b64encode(hmac.digest(self._key, claims, "sha256")).rstrip(b"=")


def split_target(target: bytes) -> tuple[bytes, bytes | None]:
    """Return a target without its link parameters, and the value of the last one."""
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
    """Return `target` as a Location that no browser reads as another host's, like `//host`."""
    if not target.startswith(b"/"):
        return b"/"
    return b"/." + target if target[1:2] in (b"/", b"\\") else target


def cookie_name(port: int | None) -> bytes:
    """Browsers keep one set of cookies for all ports of a host, so each route has its own name."""
    return LINK_NAME if port is None else b"%b_%d" % (LINK_NAME, port)


def cookie_links(header: bytes, port: int | None, signer: Signer) -> tuple[list[Link], list[Link]]:
    """Return the genuine links in a Cookie header: those opened on this route, and the others.

    Of the links in one cookie, the one that was opened last comes first.
    """
    this_route = cookie_name(port)
    here: list[Link] = []
    others: list[Link] = []
    room = _MAX_PRESENTED
    for cookie in header.split(b";"):
        name, _, value = cookie.strip().partition(b"=")
        if name.startswith(LINK_NAME):
            for text in value.split(_SEPARATOR, room)[:room]:
                room -= 1
                if (link := signer.verify(text)) and link.covers(port):
                    (here if name == this_route else others).append(link)
    return here, others
