"""A provider as the relay reaches it. A call goes there with the real key, and its answer comes
back without it.

Of a call, only what is listed passes. Providers and their gateways have headers and parameters that
choose another host or method, or that would leave the usage out of the answer.

The agent can have a model repeat its guesses. So, unlike in the log, only a whole key is masked,
and what is held back does not depend on the key: either would confirm a guess letter by letter.
"""

import base64
import contextlib
import functools
import importlib.util
import re
import string
import sys
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol
from urllib.parse import parse_qsl

import httpx

from supervisor.features.relay.apis import Refusal
from supervisor.features.relay.metering import Meter
from supervisor.runtime.fetch import DownloadFailed, classified, send, transport_for
from supervisor.runtime.redaction import SHORTEST_SECRET
from supervisor.runtime.tasks import TimeSlice
from supervisor.runtime.types import Headers

_KEY_HEADERS = (b"x-api-key", b"x-goog-api-key", b"api-key")
_PASSED_HEADERS = re.compile(
    rb"accept|user-agent|idempotency-key|anthropic-(version|beta)|openai-beta|x-goog-api-client"
    rb"|x-app|originator|x-client-request-id|(session|thread|conversation)[_-]id|x-session-affinity"
    rb"|x-(stainless|claude-code|codex|openai)-[a-z0-9-]+"
)
_PASSED_PARAMETERS = re.compile(
    r"alt=(sse|json)|(beta|api-version|client_version|limit|after|after_id|before_id"
    r"|page_?[sS]ize|page_?[tT]oken)=.*"
)
_DROPPED_FROM_ANSWERS = re.compile(
    # The first are about one connection. A cookie may sign its holder in at the provider.
    rb"connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|alt-svc|set-cookie"
    rb"|content-encoding|supervisor-.*"
)
_PIECE_BYTES = 64 * 1024
_LONGEST_ESCAPE = len(r"\\u002b")
# A model may think for many minutes, so only the caller's own patience bounds an answer.
_TIMEOUTS = httpx.Timeout(None, connect=10).as_dict()
_SLICE_BYTES = 256 * 1024
_SECRET_PARAMETER = re.compile("key|token|secret|passw|auth|sig|code", re.IGNORECASE)


def offered_keys(fields: Mapping[bytes, bytes], query: bytes) -> list[bytes]:
    """Whatever a call has in the places where the APIs take a key."""
    bearer = fields.get(b"authorization", b"").partition(b" ")[2]
    in_query = [value.encode() for name, value in _parameters(query) if name == "key"]
    return [bearer.strip(), *(fields.get(name, b"").strip() for name in _KEY_HEADERS), *in_query]


def passed_parameters(query: bytes) -> dict[str, str]:
    return {k: v for k, v in _parameters(query) if _PASSED_PARAMETERS.fullmatch(f"{k}={v}")}


def to_provider(headers: Headers, ours: Mapping[str, str]) -> Headers:
    """The agent's headers that may pass, and each of `ours` that those leave out."""
    passed = [(name, value.strip()) for name, value in headers if _PASSED_HEADERS.fullmatch(name)]
    names = {name.decode() for name, _ in passed}
    return passed + [(k.encode(), v.encode()) for k, v in ours.items() if k not in names]


class Mask:
    """Puts stars over each secret, as it is or escaped for JSON or a URL. Lengths do not change."""

    def __init__(self, secrets: Iterable[str]) -> None:
        kept = sorted({s for s in secrets if len(s) >= SHORTEST_SECRET}, key=len, reverse=True)
        self._patterns = [re.compile("".join(map(_spellings, each)).encode()) for each in kept]
        self._reach = _LONGEST_ESCAPE * len(kept[0].encode()) if kept else 0
        self._alphabet = (string.ascii_letters + string.digits + "-_%\\" + "".join(kept)).encode()

    def cover(self, data: bytes) -> bytes:
        for pattern in self._patterns:
            data = pattern.sub(_stars, data)
        return data

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """What may be sent of a stream so far, and the unfinished word that must wait for more.

        An event ends with a line break, so no whole event ever waits.
        """
        data = self.cover(data)
        end = data[max(len(data) - self._reach, 0) :]
        cut = len(data) - len(end) + len(end.rstrip(self._alphabet))
        return data[:cut], data[cut:]


def _spellings(character: str) -> str:
    if character.isalnum():
        return character
    code = f"{ord(character):02x}"
    return rf"(?:\\{{0,3}}{re.escape(character)}|(?i:\\{{1,2}}u00{code}|%{code}))"


def _stars(found: re.Match[bytes]) -> bytes:
    return b"*" * len(found[0])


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


def to_agent(headers: Headers, mask: Mask, *, same_length: bool) -> Headers:
    masked = ((mask.cover(name).lower(), mask.cover(value)) for name, value in headers)
    return [
        (name, value)
        for name, value in masked
        if not _DROPPED_FROM_ANSWERS.fullmatch(name) and (same_length or name != b"content-length")
    ]


def _parameters(query: bytes) -> list[tuple[str, str]]:
    return parse_qsl(query.decode("latin-1"))


def is_compressed(response: httpx.Response) -> bool:
    """We ask for no compression, but some servers compress regardless. Raises `Refusal`."""
    coding = response.headers.get("content-encoding", "").strip().lower()
    if coding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        text = "The provider compressed its answer in a way that the relay cannot check."
        raise Refusal(502, "provider_unreadable", text)
    return coding not in ("", "identity")


async def inflated(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Unlike httpx's decoder, this makes bounded pieces. Raises `DownloadFailed`."""
    inflater = _Inflater()
    try:
        async for chunk in chunks:
            for piece in inflater.feed(chunk):
                yield piece
    except zlib.error:
        raise DownloadFailed("broken_compression") from None
    if not inflater.at_rest:
        raise DownloadFailed("broken_compression")


class _Inflater:
    def __init__(self) -> None:
        self.at_rest = True  # A gzip body may be several members, and this is between two.
        self._member = zlib.decompressobj()

    def feed(self, data: bytes) -> Iterator[bytes]:
        piece = b""
        while data or (len(piece) == _PIECE_BYTES and not self.at_rest):
            if self.at_rest:
                self._member = zlib.decompressobj(zlib.MAX_WBITS | 32)
            piece = self._member.decompress(data, _PIECE_BYTES)
            self.at_rest = self._member.eof
            data = self._member.unused_data if self.at_rest else self._member.unconsumed_tail
            yield piece


class Call(NamedTuple):
    method: str
    path: str  # This is what follows the provider's name, with no slash before it.
    query: bytes
    headers: Headers


class Downstream(Protocol):
    """The agent's end of a call."""

    async def read(self, limit: int, limit_name: str, patience: float) -> bytes: ...
    def start(self, status: int, headers: Headers) -> None: ...
    async def write(self, body: bytes, more: bool = False) -> None: ...
    async def client_gone(self) -> None: ...


class Upstream:
    def __init__(self, provider: Provider, *, hides_key: bool) -> None:
        self._provider = provider
        self._base = base = provider.base
        login = f"{base.username}:{base.password}".encode()
        self._login = base64.b64encode(login).decode() if base.userinfo else ""
        in_url = [v for name, v in base.params.multi_items() if _SECRET_PARAMETER.search(name)]
        key = provider.key if hides_key else None
        self._mask = Mask([key or "", self._login, base.password or base.username, *in_url])
        self._transport: httpx.AsyncHTTPTransport | None = None
        self._cached_url = functools.lru_cache(32)(self._url)  # httpx is slow to build one.

    async def forward(
        self, call: Call, body: bytes, client: Downstream, meter: Meter | None
    ) -> bytes:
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
                raise Refusal(502, "provider_unreachable", text, retryable=True) from None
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
        if passed := passed_parameters(query):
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
            headers=to_provider(call.headers, {**ours, **self._provider.headers}),
            stream=_Slices(body),
            extensions={"timeout": _TIMEOUTS},
        )

    async def _pass_on(
        self, response: httpx.Response, client: Downstream, meter: Meter | None
    ) -> bytes:
        status, headers = response.status_code, response.headers
        if meter:
            meter.answered(status, headers.get("content-type", "").lower())
        if 300 <= status < 400 or status > 599:
            text = f"The provider answered {status}. The relay follows no redirect: check its url."
            raise Refusal(502, "provider_redirected", text)
        compressed = is_compressed(response)
        sized = "content-length" in headers and not (compressed or "transfer-encoding" in headers)
        client.start(status, to_agent(headers.raw, self._mask, same_length=sized))
        to_come = int(headers["content-length"]) if sized else -1
        if not sized:
            await client.write(b"", more=True)
        held, time_slice = b"", TimeSlice()
        async for piece in inflated(response.aiter_raw()) if compressed else response.aiter_raw():
            to_come -= len(piece)
            ready, held = self._mask.split(held + piece)
            if meter:  # This comes first, since a client may leave once it has the last event.
                await meter.feed(piece)
            if to_come == 0:
                held = ready + held
            elif ready:
                await client.write(ready, more=True)
            await time_slice.maybe_yield()
        return held


class _Slices(httpx.AsyncByteStream):
    """A body in slices, since copying and encrypting a large one at once would stall the loop."""

    def __init__(self, body: bytes) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for at in range(0, len(self._body), _SLICE_BYTES):
            yield self._body[at : at + _SLICE_BYTES]
