"""OAuth clients, by registration or by a document, and where a browser may be sent for one.

URLs are parsed by pydantic, which follows the same standard as browsers. So the host that is
checked here, and shown to the owner, is the host that the browser will go to.

Anyone may register, so nothing is stored for it: a client's id spells out its registration. No
number of strangers can then fill a disk or push a client out, and an id outlasts any restart. It
needs no signature, since whoever alters one has only registered another client. Nothing is granted
to a client until the owner consents.

A document is fetched only for somebody who is signed in with `admin`, so a stranger can make us
fetch nothing. But a stranger may have written the link that the owner opened, so the URL is not
trusted either.
"""

import asyncio
import base64
import hmac
import json
import secrets
import time
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlencode

import httpx
from pydantic import AnyUrl

from supervisor.door.access.tokens import hash_of
from supervisor.features.oauth.requests import LOOPBACK_HOSTS, OAuthError
from supervisor.protocol.hops import check_hop, resolve
from supervisor.runtime.fetch import DownloadFailed, fetch, http_url, port_of, read_body, read_json
from supervisor.runtime.tasks import TokenBucket
from supervisor.runtime.types import Clock

# A browser handles these itself. Any other scheme opens the app that has claimed it.
_BROWSERS_SCHEMES = frozenset(
    {
        *("about", "blob", "chrome", "content", "data", "file", "filesystem", "ftp", "intent"),
        *("jar", "javascript", "vbscript", "view-source", "ws", "wss"),
    }
)
LONGEST_ID = 2000
LONGEST_NAME = 60
_FORMAT = "c1."  # Clients keep their ids, so a new layout needs a new beginning.
_UNNAMED = "Unnamed client"
_USED_METADATA = (
    *("application_type", "grant_types", "response_types"),
    *("scope", "token_endpoint_auth_method"),
)
LARGEST = 16 * 1024
MAX_KEPT = 32
KEPT_SECONDS = 300
FETCHES_A_MINUTE = 20
_SECONDS = 8
_STEP_SECONDS = 3  # An address that does not answer leaves time to try the next.
_DEPTH = 8
_CAUSES = {
    "private_address": "its address is not a public one",
    "own_port": "its address is not a public one",
    "too_large": f"it is over {LARGEST} bytes",
    "too_deep": "it is nested too deeply",
    "dns": "its host is not known",
    "tls": "its certificate is not trusted",
}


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


@dataclass(frozen=True, slots=True)
class OAuthClient:
    id: str
    name: str = _UNNAMED  # This is the client's own claim.
    redirect_uris: tuple[str, ...] = ()
    secret_hash: str = ""  # A public client has none.

    def accepts(self, secret: str) -> bool:
        return not self.secret_hash or hmac.compare_digest(
            self.secret_hash.encode(), _short_hash(secret).encode()
        )


def read_metadata(body: bytes) -> dict[str, object]:
    """Return the part of a registration request that we use, or raise `OAuthError`.

    The rest is left out, so that a client is not refused for its logo or for a spare redirect.
    """
    try:
        sent = json.loads(body)
    except (ValueError, RecursionError):
        sent = None
    if not isinstance(sent, dict):
        raise OAuthError("invalid_client_metadata", "Send the client's metadata as a JSON object.")
    listed = sent.get("redirect_uris")
    uris = [uri for uri in listed if usable([uri])] if isinstance(listed, list) else []
    if not uris:
        raise _no_usable_redirect()
    used = {name: sent[name] for name in _USED_METADATA if sent.get(name)}
    return used | {"client_name": plain_name(sent.get("client_name")), "redirect_uris": uris}


def register(name: object, redirect_uris: Iterable[object], secret: str | None) -> OAuthClient:
    """Return a new client, or raise `OAuthError`."""
    uris = usable(redirect_uris)
    if not uris:
        raise _no_usable_redirect()
    name, secret_hash = plain_name(name), _short_hash(secret) if secret else ""
    fields = [secrets.token_urlsafe(6), name, secret_hash, *uris]
    packed = json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()
    ident = _FORMAT + base64.urlsafe_b64encode(packed).decode().rstrip("=")
    if len(ident) > LONGEST_ID:
        raise OAuthError("invalid_redirect_uri", "The redirect URIs are too many or too long.")
    return OAuthClient(ident, name, uris, secret_hash)


def registered(ident: str) -> OAuthClient | None:
    """Read a registration back from its id. Anyone can write one, so it is checked afresh."""
    if not ident.startswith(_FORMAT) or len(ident) > LONGEST_ID or not ident.isascii():
        return None
    packed = ident.removeprefix(_FORMAT)
    try:
        fields = json.loads(base64.b64decode(packed + "=" * (-len(packed) % 4), "-_", True))
    except (ValueError, RecursionError):
        return None
    match fields:
        case [str(), str(name), str(secret_hash), *uris] if secret_hash.isascii():
            return OAuthClient(ident, plain_name(name), usable(uris), secret_hash)
    return None


def plain_name(claimed: object) -> str:
    """Return a name as one short line, with nothing in it that can hide or reorder other text."""
    words = " ".join(claimed.split()) if isinstance(claimed, str) else ""
    # Combining marks can be piled up until they cover the lines above and below.
    kept = "".join(
        letter
        for letter in unicodedata.normalize("NFC", words[: 4 * LONGEST_NAME])
        if letter.isprintable() and unicodedata.category(letter) not in ("Mn", "Me")
    )
    return " ".join(kept[:LONGEST_NAME].split()) or _UNNAMED


def _no_usable_redirect() -> OAuthError:
    return OAuthError(
        "invalid_redirect_uri",
        "A redirect URI must be https, http on loopback, or an app's own scheme. It may have "
        "no fragment and no login.",
    )


def _short_hash(secret: str) -> str:
    return hash_of(secret)[:32]


def document_url(client_id: str) -> httpx.URL | None:
    """Return the URL that a client id is, if it has the form that a document's must have."""
    url = http_url(client_id) if len(client_id) <= LONGEST_ID else None
    if url is None or url.scheme != "https" or url.userinfo or url.path == "/" or "#" in client_id:
        return None
    # This also turns away dot segments, and whatever else the parser would quietly mend.
    return url if str(url) == client_id else None


def read_document(client_id: str, document: object) -> OAuthClient:
    """Return the client that a document describes, or raise `OAuthError`."""
    if not isinstance(document, dict) or document.get("client_id") != client_id:
        raise _unusable("its client_id is not its own URL")
    methods = document.get("token_endpoint_auth_methods_supported")
    can_be_public = isinstance(methods, list) and "none" in methods
    if document.get("token_endpoint_auth_method", "none") != "none" and not can_be_public:
        raise _unusable("its token_endpoint_auth_method is not none")
    listed = document.get("redirect_uris")
    if not isinstance(listed, list) or not (uris := usable(listed)):
        raise _unusable("it lists no redirect URI that is https, loopback or an app's")
    return OAuthClient(client_id, plain_name(document.get("client_name")), uris)


class ClientDocuments:
    def __init__(self, clock: Clock = time.monotonic) -> None:
        self._clock = clock
        self._fetches = TokenBucket(FETCHES_A_MINUTE / 60, FETCHES_A_MINUTE, clock)
        self._kept: dict[str, tuple[float, OAuthClient]] = {}  # The oldest comes first.

    async def client(self, url: httpx.URL) -> OAuthClient:
        """Return the client that has `url` as its id, or raise `OAuthError`."""
        ident = str(url)
        if (kept := self._kept.get(ident)) and self._clock() < kept[0] + KEPT_SECONDS:
            return kept[1]
        if not self._fetches.take():
            detail = "Too many clients were looked up just now. Try again in a minute."
            raise OAuthError("temporarily_unavailable", detail)
        client = read_document(ident, await self.download(url))
        self._kept.pop(ident, None)
        self._kept[ident] = self._clock(), client
        if len(self._kept) > MAX_KEPT:
            del self._kept[next(iter(self._kept))]
        return client

    async def download(self, url: httpx.URL) -> object:
        try:
            async with asyncio.timeout(_SECONDS):
                return await read_json(await _get_from_public_address(url), _DEPTH)
        except TimeoutError:
            raise _unusable(f"it did not arrive within {_SECONDS} s") from None
        except DownloadFailed as failure:
            raise _unusable(_CAUSES.get(failure.reason, str(failure))) from None


async def _get_from_public_address(url: httpx.URL) -> bytes:
    addresses = await resolve(url.raw_host.decode(), port_of(url))
    # Every address must be public, and none may be this machine's, whatever the port.
    await asyncio.to_thread(check_hop, addresses, on_own_port=True, outside=True)
    for address in addresses[:-1]:
        try:
            return await _get(url, str(address), _STEP_SECONDS)
        except DownloadFailed as failure:
            if failure.reason not in ("network", "timeout", "connection_refused"):
                raise
    return await _get(url, str(addresses[-1]), _SECONDS)


async def _get(url: httpx.URL, address: str, seconds: float) -> bytes:
    headers = {"accept": "application/json"}
    async with fetch(url, headers, timeout=seconds, address=address) as response:
        if response.status_code != 200:  # A redirect is not followed.
            raise DownloadFailed("http", f"its server answered {response.status_code}")
        return await read_body(response, LARGEST)


def _unusable(cause: str) -> OAuthError:
    return OAuthError("invalid_client", f"The client's metadata document cannot be used: {cause}.")
