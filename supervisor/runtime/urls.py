"""URLs as we may print them, and what their hosts are."""

import contextlib
import ipaddress
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

# A password may hold any character, so it reaches to the last @. A lone name may be a token.
_LOGIN = re.compile(r"^([\w+.-]+://)?(?:([^/:@?]*:)(?!\d*[/?])(?s:.*)|[^/?#]*)@")


def redact(url: str) -> str:
    """Hide a URL's password and its query's values, even if the URL is malformed."""
    url = _LOGIN.sub(lambda found: f"{found[1] or ''}{found[2] or ''}***@", url)
    base, mark, query = url.partition("#")[0].partition("?")
    pairs = (f"{pair.partition('=')[0]}=***" if "=" in pair else "***" for pair in query.split("&"))
    return f"{base}?{'&'.join(pairs)}" if mark else base


def is_this_machine(host: str) -> bool:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_unspecified
    return host.rstrip(".").rpartition(".")[2] == "localhost"


def local_ports(urls: Iterable[str]) -> set[int]:
    """Return the ports that these URLs name, on any host, since any name may mean this machine."""
    parts = [urlsplit(url) for url in urls]
    return {
        url.port or (443 if url.scheme == "https" else 80)
        for url in parts
        if url.port or is_this_machine(url.hostname or "")
    }


def with_port(origin: str, port: int) -> str:
    return re.sub(r"(:\d+)?$", f":{port}", origin, count=1)
