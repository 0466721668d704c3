"""Fetching a small document from a server that we do not trust, in bounded space."""

import asyncio
import base64
import contextlib
import json
import socket
import ssl
import zlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any

import httpx

from supervisor.names import NAME, VERSION
from supervisor.runtime import bulk, bulk_reader, jsontext, textfile
from supervisor.runtime.environment import proxy_for
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.tasks import uninterrupted

_CAUSES: dict[type[BaseException], str] = {
    TimeoutError: "timeout",
    httpx.TimeoutException: "timeout",
    ConnectionRefusedError: "connection_refused",
    socket.gaierror: "dns",
    ssl.SSLError: "tls",
}


class DownloadFailed(SupervisorError):
    """`reason` is one word. The message never quotes a header, a URL or a body."""

    def __init__(
        self, reason: str, message: str | None = None, *, unreachable: bool = False
    ) -> None:
        super().__init__(message or reason.replace("_", " "))
        self.reason = reason
        self.unreachable = unreachable  # No connection was made, so nothing was sent.


def port_of(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def same_origin(one: httpx.URL, other: httpx.URL) -> bool:
    return (one.scheme, one.host, port_of(one)) == (other.scheme, other.host, port_of(other))


def raw_path(url: httpx.URL) -> str:
    """The path as it is escaped in the URL, so that another URL can be built from it."""
    return url.raw_path.partition(b"?")[0].decode()


def http_url(text: str, base: httpx.URL | None = None) -> httpx.URL | None:
    """`text` as a URL that can be fetched, if it is one."""
    try:
        url = base.join(text) if base else httpx.URL(text)
        usable = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) <= 65535
    except (httpx.InvalidURL, ValueError):
        return None
    return url if usable else None


@contextlib.asynccontextmanager
async def fetch(
    url: httpx.URL,
    headers: Mapping[str, str] | None = None,
    *,
    timeout: float,
    body: Any = None,
    address: str | None = None,
    method: str | None = None,
) -> AsyncIterator[httpx.Response]:
    """One request, which follows no redirect. `timeout` bounds each step, and not their sum.

    It goes straight to httpx's transport, because httpx's client logs every URL.
    """
    request = build_request(
        url, headers or {}, timeout=timeout, body=body, address=address, method=method
    )
    with classified():
        transport = await transport_for(url, direct=address is not None)
        async with transport, send(transport, request) as response:
            yield response


@contextlib.asynccontextmanager
async def send(
    transport: httpx.AsyncHTTPTransport,
    request: httpx.Request,
    on_send: Callable[[], None] | None = None,
) -> AsyncIterator[httpx.Response]:
    """Send `request`. However the block ends, its connection is closed or can be used again.

    `on_send` is called just before the first byte leaves.
    """
    opened: list[Any] = []

    async def trace(step: str, details: dict[str, Any]) -> None:
        if step.endswith((".connect_tcp.complete", ".start_tls.complete")):
            opened[:] = [details["return_value"]]
        elif step.endswith(".send_request_headers.started") and on_send:
            on_send()

    request.extensions["trace"] = trace
    try:
        response = await transport.handle_async_request(request)
    except asyncio.CancelledError:
        # httpcore forgets to close a connection that it has opened and not yet used.
        for stream in opened:
            await uninterrupted(stream.aclose())
        raise
    assert isinstance(response.stream, httpx.AsyncByteStream)
    response.stream = _ShieldedStream(response.stream)
    async with contextlib.aclosing(response):
        yield response


class _ShieldedStream(httpx.AsyncByteStream):
    """httpcore shields its clean-up from anyio's cancellations, and this from asyncio's too."""

    def __init__(self, stream: httpx.AsyncByteStream) -> None:
        self._stream = stream

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._stream.__aiter__()

    async def aclose(self) -> None:
        await uninterrupted(self._stream.aclose())


def basic_authorization(url: httpx.URL) -> str:
    """The header's value for the name and password in a URL."""
    return "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()


def build_request(
    url: httpx.URL,
    headers: Mapping[str, str],
    *,
    timeout: float | httpx.Timeout | None,
    body: Any,
    address: str | None,
    method: str | None = None,
) -> httpx.Request:
    """By default a GET, or a POST of `body` as JSON.

    With `address`, the host is not looked up again.
    """
    sent = {"host": url.netloc.decode(), "user-agent": f"{NAME}/{VERSION}"}
    if url.userinfo:
        sent["authorization"] = basic_authorization(url)
    if body is not None:
        sent["content-type"] = "application/json"
    return httpx.Request(
        method or ("GET" if body is None else "POST"),
        url.copy_with(host=address) if address else url,
        headers={**sent, **headers},
        content=body if isinstance(body, bytes | None) else json.dumps(body),
        extensions={"timeout": httpx.Timeout(timeout).as_dict(), "sni_hostname": url.host},
    )


async def transport_for(url: httpx.URL, *, direct: bool = False) -> httpx.AsyncHTTPTransport:
    secure = url.scheme == "https"
    proxy = None if direct else proxy_for(url.scheme, url.host)
    with classified():
        trust = await asyncio.to_thread(httpx.create_ssl_context) if secure else False
    try:
        return httpx.AsyncHTTPTransport(verify=trust, proxy=proxy, limits=httpx.Limits())
    except (ImportError, ValueError):
        raise DownloadFailed("network", "the proxy variable names no http(s) proxy") from None


@contextlib.contextmanager
def classified() -> Iterator[None]:
    """Turn whatever a network can raise into a `DownloadFailed`."""
    try:
        yield
    except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
        unreachable = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
        raise DownloadFailed(_reason(error) or "network", unreachable=unreachable) from None


async def read_body(response: httpx.Response, limit: int) -> bytes:
    too_large = DownloadFailed("too_large", f"it is over {limit} bytes ([limits] document)")
    if int(response.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > limit:
            raise too_large
    if response.headers.get("content-encoding") not in ("gzip", "deflate"):
        return bytes(body)
    try:  # We did not ask for it, but some servers compress regardless.
        inflate = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress
        plain = await asyncio.to_thread(inflate, body, limit + 1)
    except zlib.error:
        raise DownloadFailed("not_json", "its compression is broken") from None
    if len(plain) > limit:
        raise too_large
    return plain


def parse_json(data: bytes, depth: int) -> Any:
    """Parse a document in any of JSON's encodings. It blocks, and is for start-up."""
    with _as_download_failure():
        return jsontext.parse(textfile.decode(data), depth)


async def read_json(data: bytes, depth: int) -> Any:
    """Like `parse_json`, but other tasks run while a large document is read."""
    with _as_download_failure():
        return await bulk.expanded(await bulk_reader.read(textfile.decode(data).encode(), depth))


@contextlib.contextmanager
def _as_download_failure() -> Iterator[None]:
    try:
        yield
    except jsontext.TooDeep as error:
        raise DownloadFailed("too_deep", str(error)) from None
    except ValueError as error:
        raise DownloadFailed("not_json", f"it is not JSON: {error}") from None


def _reason(error: BaseException | None) -> str | None:
    if error is None:
        return None
    for kind, reason in _CAUSES.items():
        if isinstance(error, kind):
            return reason
    if isinstance(error, BaseExceptionGroup):  # It holds one error for each address of the host.
        return next(filter(None, map(_reason, error.exceptions)), None)
    return _reason(error.__cause__ or error.__context__)
