"""A provider as the relay reaches it: a call goes there with the real key, and is answered."""

import base64
import contextlib
import functools
import importlib.util
import re
import sys
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple, Protocol

import httpx

from supervisor.gateway.relay import heads
from supervisor.gateway.relay.apis import Refusal
from supervisor.gateway.relay.decoding import inflated, is_compressed
from supervisor.gateway.relay.masking import Mask
from supervisor.gateway.relay.metering import Meter
from supervisor.runtime.fetch import DownloadFailed, classified, send, transport_for
from supervisor.runtime.tasks import Turns
from supervisor.runtime.types import Headers

# A model may think for many minutes, so only the caller's own patience bounds an answer.
_TIMEOUTS = httpx.Timeout(None, connect=10).as_dict()
_SLICE_BYTES = 256 * 1024
_SECRET_PARAMETER = re.compile("key|token|secret|passw|auth|sig|code", re.IGNORECASE)

# httpcore tries to import sniffio four times in each call. If that is not installed, each try
# searches the disk, unless the module is marked as missing.
if importlib.util.find_spec("sniffio") is None:
    sys.modules["sniffio"] = None  # type: ignore[assignment]


class Provider(Protocol):
    @property
    def key(self) -> str | None: ...
    @property
    def base(self) -> httpx.URL: ...
    @property
    def headers(self) -> Mapping[str, str]: ...
    def locate(self, path: str) -> httpx.URL: ...


class Call(NamedTuple):
    method: str
    path: str  # This is what follows the provider's name, with no slash before it.
    query: bytes
    headers: Headers


class Client(Protocol):
    """The agent's end of a call."""

    async def read(self, limit: int, limit_name: str, patience: float) -> bytes: ...
    def start(self, status: int, headers: Headers) -> None: ...
    async def write(self, body: bytes, more: bool = False) -> None: ...
    async def client_gone(self) -> None: ...


class Upstream:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._base = base = provider.base
        login = f"{base.username}:{base.password}".encode()
        self._login = base64.b64encode(login).decode() if base.userinfo else ""
        in_url = [v for name, v in base.params.multi_items() if _SECRET_PARAMETER.search(name)]
        self._mask = Mask(
            [provider.key or "", self._login, base.password or base.username, *in_url]
        )
        self._transport: httpx.AsyncHTTPTransport | None = None
        self._cached_url = functools.lru_cache(32)(self._url)  # httpx is slow to build one.

    async def forward(self, call: Call, body: bytes, client: Client, meter: Meter | None) -> bytes:
        """Pass the answer on as it comes, all but its last bytes, which are returned.

        Raises `Refusal` before the answer has begun, and `DownloadFailed` if it breaks off.
        """
        on_send = meter.sent if meter else None
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(classified())
            try:
                with classified():
                    request = self._request(call, body)
                    sending = send(await self._connections(), request, on_send)
                    response = await stack.enter_async_context(sending)
            except DownloadFailed as error:
                text = f"The supervisor's relay got no answer from the provider: {error}."
                raise Refusal(502, "provider_unreachable", text, passing=True) from None
            return await self._pass_on(response, client, meter)

    async def close(self) -> None:
        if self._transport:
            await self._transport.aclose()

    async def _connections(self) -> httpx.AsyncHTTPTransport:
        if self._transport is None:
            made = await transport_for(self._base)
            self._transport = self._transport or made  # Another call may have come first.
        return self._transport

    def _url(self, path: str, query: bytes) -> httpx.URL:
        url = self._provider.locate(path)
        if passed := heads.passed_parameters(query):
            return url.copy_with(params=httpx.QueryParams(passed).merge(url.params))
        return url

    def _request(self, call: Call, body: bytes) -> httpx.Request:
        url = self._cached_url(call.path, call.query)
        ours = {"host": url.netloc.decode(), "accept-encoding": "identity"}
        if self._login:
            ours["authorization"] = f"Basic {self._login}"
        if call.method == "POST":  # The provider must read the body as we have read it.
            ours |= {"content-type": "application/json", "content-length": str(len(body))}
        return httpx.Request(
            call.method,
            url,
            headers=heads.to_provider(call.headers, {**ours, **self._provider.headers}),
            stream=_Slices(body),
            extensions={"timeout": _TIMEOUTS},
        )

    async def _pass_on(
        self, response: httpx.Response, client: Client, meter: Meter | None
    ) -> bytes:
        status, headers = response.status_code, response.headers
        if meter:
            meter.answered(status, headers.get("content-type", "").lower())
        if 300 <= status < 400 or status > 599:
            text = f"The provider answered {status}. The relay follows no redirect: check its url."
            raise Refusal(502, "provider_redirected", text)
        compressed = is_compressed(response)
        sized = "content-length" in headers and not (compressed or "transfer-encoding" in headers)
        client.start(status, heads.to_agent(headers.raw, self._mask, same_length=sized))
        to_come = int(headers["content-length"]) if sized else -1
        if not sized:
            await client.write(b"", more=True)
        held, turns = b"", Turns()
        async for piece in inflated(response.aiter_raw()) if compressed else response.aiter_raw():
            to_come -= len(piece)
            ready, held = self._mask.split(held + piece)
            if meter:  # This comes first, since a client may leave once it has the last event.
                await meter.feed(piece)
            if to_come == 0:
                held = ready + held
            elif ready:
                await client.write(ready, more=True)
            await turns.share()
        return held


class _Slices(httpx.AsyncByteStream):
    """A body in slices, since copying and encrypting a large one at once would stall the loop."""

    def __init__(self, body: bytes) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for at in range(0, len(self._body), _SLICE_BYTES):
            yield self._body[at : at + _SLICE_BYTES]
