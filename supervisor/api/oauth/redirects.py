"""Where a browser may be sent with a code. These functions are pure.

URLs are parsed by pydantic, which follows the same standard as browsers. So the host that is
checked here, and shown to the owner, is the host that the browser will go to.
"""

from collections.abc import Iterable
from typing import Literal
from urllib.parse import urlencode

from pydantic import AnyUrl

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")

# A browser handles these itself. Any other scheme opens the app that has claimed it.
_BROWSERS_SCHEMES = frozenset(
    {
        *("about", "blob", "chrome", "content", "data", "file", "filesystem", "ftp", "intent"),
        *("jar", "javascript", "vbscript", "view-source", "ws", "wss"),
    }
)


def usable(texts: Iterable[object]) -> tuple[str, ...]:
    """Return those that may be redirected to. A client may list others, and cannot use them."""
    return tuple(dict.fromkeys(str(url) for url in map(_parse, texts) if url and _is_safe(url)))


def is_listed(asked: str, listed: Iterable[str]) -> bool:
    """A redirect must be listed exactly, but for its port on loopback (RFC 8252 section 7.3)."""
    url = _parse(asked)
    if url is None or not _is_safe(url):
        return False
    return any(_compared(url) == _compared(AnyUrl(each)) for each in listed)


def destination(uri: str) -> tuple[Literal["site", "loopback", "app"], str]:
    """Return the kind of place that a redirect leads to, and what to call it before the owner."""
    url = AnyUrl(uri)
    if url.scheme not in ("http", "https"):
        return "app", f"{url.scheme}:"
    usual_port = url.port == (443 if url.scheme == "https" else 80)
    name = f"{url.host}" if usual_port else f"{url.host}:{url.port}"
    return "loopback" if url.host in LOOPBACK_HOSTS else "site", name


def with_parameters(uri: str, **parameters: str | None) -> str:
    """Add parameters to a redirect's query, and leave what it has already as it is."""
    query = urlencode({name: value for name, value in parameters.items() if value is not None})
    return f"{uri}{'&' if '?' in uri else '?'}{query}"


def _parse(text: object) -> AnyUrl | None:
    try:
        return AnyUrl(text) if isinstance(text, str) else None
    except ValueError:
        return None


def _is_safe(url: AnyUrl) -> bool:
    if url.fragment is not None or url.username or url.password:
        return False
    if url.scheme == "http":
        return url.host in LOOPBACK_HOSTS
    return url.scheme not in _BROWSERS_SCHEMES


def _compared(url: AnyUrl) -> object:
    if url.scheme == "http":
        return url.host, url.path, url.query
    return str(url)
