"""Clients whose id is the HTTPS URL of a document that describes them.

A document is fetched only for somebody who is signed in with `admin`, so a stranger can make us
fetch nothing. But a stranger may have written the link that the owner opened, so the URL is not
trusted either.
"""

import asyncio
import time

import httpx

from supervisor.api.oauth import redirects
from supervisor.api.oauth.clients import LONGEST_ID, Client, plain_name
from supervisor.api.oauth.errors import OAuthError
from supervisor.gateway.addresses import check_hop, resolve
from supervisor.runtime.fetch import DownloadFailed, fetch, http_url, port_of, read_body, read_json
from supervisor.runtime.rates import TokenBucket
from supervisor.runtime.types import Clock

LARGEST = 16 * 1024
MOST_KEPT = 32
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


def document_url(client_id: str) -> httpx.URL | None:
    """Return the URL that a client id is, if it has the form that a document's must have."""
    url = http_url(client_id) if len(client_id) <= LONGEST_ID else None
    if url is None or url.scheme != "https" or url.userinfo or url.path == "/" or "#" in client_id:
        return None
    # This also turns away dot segments, and whatever else the parser would quietly mend.
    return url if str(url) == client_id else None


def read_document(client_id: str, document: object) -> Client:
    """Return the client that a document describes, or raise `OAuthError`."""
    if not isinstance(document, dict) or document.get("client_id") != client_id:
        raise _unusable("its client_id is not its own URL")
    methods = document.get("token_endpoint_auth_methods_supported")
    can_be_public = isinstance(methods, list) and "none" in methods
    if document.get("token_endpoint_auth_method", "none") != "none" and not can_be_public:
        raise _unusable("its token_endpoint_auth_method is not none")
    listed = document.get("redirect_uris")
    if not isinstance(listed, list) or not (uris := redirects.usable(listed)):
        raise _unusable("it lists no redirect URI that is https, loopback or an app's")
    return Client(client_id, plain_name(document.get("client_name")), uris)


class ClientDocuments:
    def __init__(self, clock: Clock = time.monotonic) -> None:
        self._clock = clock
        self._fetches = TokenBucket(FETCHES_A_MINUTE / 60, FETCHES_A_MINUTE, clock)
        self._kept: dict[str, tuple[float, Client]] = {}  # The oldest comes first.

    async def client(self, url: httpx.URL) -> Client:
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
        if len(self._kept) > MOST_KEPT:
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
