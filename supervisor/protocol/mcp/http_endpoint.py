"""HTTP requests to one MCP server, at one vetted address, and reading its answers."""

import asyncio
import contextlib
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from enum import Enum, auto
from typing import Protocol

import httpx

from supervisor.protocol import jsonrpc, sse, wire
from supervisor.protocol.jsonrpc import Message, Response
from supervisor.protocol.mcp import payloads
from supervisor.protocol.mcp.channel import OnSend
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime import jsontext
from supervisor.runtime.errors import Failure, RpcError
from supervisor.runtime.fetch import (
    DownloadFailed,
    build_request,
    classified,
    http_url,
    read_body,
    same_origin,
    send,
)
from supervisor.runtime.urls import redact

_REFUSAL_BYTES = 64 * 1024
_WORDS_KEYS = ("error_description", "message", "detail", "error", "title")
_CONNECT_SECONDS = 10.0
_MAX_REPEATS = 5


class HttpRefusal(RpcError):
    """An answer with an error status. Its message has the server's own words, if it gave any."""

    def __init__(self, status: int, message: str, error: RpcError | None = None) -> None:
        super().__init__(error.code if error else 0, message, error and error.data)
        self.status = status

    @property
    def may_mean_session_ended(self) -> bool:
        """As the answer to a plain listing of tools, it does mean that we must connect anew.

        MCP wants a 404 for a session that is unknown, but many servers choose another status.
        """
        if self.code == jsonrpc.METHOD_NOT_FOUND:
            return False
        names_session = "session" in str(self).lower() and self.status != 429
        return self.status in (400, 404, 405, 410, 421) or names_session


def is_stream(response: httpx.Response) -> bool:
    return response.is_success and sse.MEDIA_TYPE in _media_type(response)


async def read_events(
    response: httpx.Response, parser: sse.EventParser
) -> AsyncGenerator[sse.ServerEvent, None]:
    async for chunk in response.aiter_raw():
        try:
            events = parser.feed(chunk)
        except sse.EventTooLarge:
            raise DownloadFailed("too_large") from None
        for event in events:
            yield event


async def message_in_event(event: sse.ServerEvent) -> Message | None:
    """Return None for a heartbeat, which servers send under any name and with any text."""
    if not event.data[:1024].removeprefix(BOM_UTF8).lstrip().startswith(b"{"):
        return None
    try:
        return await as_message(event.data)
    except DownloadFailed:
        if event.name == "message":
            raise
        return None


async def as_message(data: bytes) -> Message | None:
    """Return None for JSON that is no JSON-RPC. Raises `DownloadFailed` for what is not JSON."""
    try:
        return await wire.decode_in_turns(data.removeprefix(BOM_UTF8), unpack=payloads.unpack)
    except RpcError as error:
        if error.code == jsonrpc.PARSE_ERROR:
            raise DownloadFailed("not_json", f"it {error}") from None
        return None


async def read_refusal(response: httpx.Response) -> HttpRefusal:
    body = b""
    if not any(kind in _media_type(response) for kind in ("html", sse.MEDIA_TYPE)):
        # A longer body is dropped whole, since a secret that was cut could not be redacted.
        with contextlib.suppress(DownloadFailed, httpx.HTTPError):
            body = await read_body(response, _REFUSAL_BYTES)
    return refusal_of(response.status_code, body, response.headers.get("retry-after", ""))


def refusal_of(status: int, body: bytes, retry_after: str = "") -> HttpRefusal:
    text, error = body.removeprefix(BOM_UTF8).decode(errors="replace").strip(), None
    with contextlib.suppress(ValueError, RpcError):
        document = jsontext.parse_leniently(text.encode())
        text = _words_in(document) or text
        message = jsonrpc.from_value(document)
        if isinstance(message, Response) and isinstance(message.outcome, RpcError):
            error = message.outcome
    said = f"It answered {status}: {text.rstrip('.')}." if text else f"It answered {status}."
    if retry_after.isdecimal() and len(retry_after) < 9:
        said += f" It asks for a pause of {retry_after} s."
    return HttpRefusal(status, said, error)


def _words_in(document: object) -> str | None:
    """The sentence for people in a JSON error, in any of the usual shapes."""
    if not isinstance(document, dict):
        return None
    values = (document.get(key) for key in _WORDS_KEYS)
    found = (value if isinstance(value, str) else _words_in(value) for value in values)
    return next(filter(None, found), None)


def _media_type(response: httpx.Response) -> str:
    return str(response.headers.get("content-type", "")).lower()


class Disconnected(CallFailed):
    """The connection is of no more use, though a new one may work."""


class Unauthorized(CallFailed):
    """The server does not let us in. The message says what the operator can do about it."""


class Interrupted(CallFailed):
    """The network failed during one exchange."""


class Credentials(Protocol):
    @property
    def expire(self) -> bool:
        """Whether the server may stop accepting them at any time."""

    async def headers(self) -> Mapping[str, str]:
        """Raises `Unauthorized`, or `CallFailed` if they cannot be had just now."""

    async def renew(self, refusal: httpx.Response, sent: Mapping[str, str], *, again: bool) -> bool:
        """Deal with a 401 or a 403, and return whether new credentials may overcome it.

        `again` says that the refused ones were new already. It raises as `headers` does.
        """


class Purpose(Enum):
    CALL = auto()  # It may have an effect, so it is sent once, whatever the answer.
    QUERY = auto()  # It has no effect, so it is repeated after a redirect or with a new token.
    ASIDE = auto()  # Nobody waits for it, and nothing is concluded from its answer.


class Endpoint:
    def __init__(
        self,
        transport: httpx.AsyncHTTPTransport,
        url: httpx.URL,
        address: str | None,
        credentials: Credentials,
        limit: int,
    ) -> None:
        self.url = url  # It follows the server's redirects.
        self.credentials = credentials
        self.limit = limit  # This is the most bytes that one message may have.
        self.lost: asyncio.Future[Failure] = asyncio.get_running_loop().create_future()
        self._first_url = url
        self.url_failed = False  # If so, the next query begins at the first URL again.
        self._transport = transport
        self._address = address
        self._users = 1  # Its owner counts as one, and so does each open exchange.

    @contextlib.asynccontextmanager
    async def exchange(
        self,
        purpose: Purpose,
        method: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        *,
        url: httpx.URL | None = None,
        on_send: OnSend | None = None,
    ) -> AsyncIterator[httpx.Response]:
        """Send a request to `url`, or else to the server's own. Raises `CallFailed`."""
        self._users += 1
        starts_over = self.url_failed and purpose is Purpose.QUERY
        target, renewed = url or (self._first_url if starts_over else self.url), False
        try:
            with self._explained(purpose):
                for _ in range(_MAX_REPEATS):
                    secrets = await self.credentials.headers()
                    request = self._build(method, target, {**secrets, **headers}, body)
                    async with send(self._transport, request, on_send) as response:
                        if purpose is Purpose.ASIDE:
                            yield response
                            return
                        if url is None:
                            self._note_outcome(target, response)
                        if response.has_redirect_location:
                            target = self._redirected(target, response)
                            why = "It has moved, and the next call goes to its new URL."
                        elif await self._renewed(response, secrets, again=renewed):
                            renewed = True
                            why = "It refused our token, and the next call has a new one."
                        else:
                            yield response
                            return
                    if purpose is Purpose.CALL:
                        raise CallFailed(why)
                raise self.disconnect("It redirects in a circle.")
        finally:
            await self.aclose()

    def disconnect(self, reason: str, private: str = "") -> Disconnected:
        """Have its owner connect anew, and return the error for the request that found out."""
        if not self.lost.done():
            self.lost.set_result(Failure(reason, private))
        return Disconnected(reason)

    async def aclose(self) -> None:
        """Exchanges that are under way may still finish. The last of them closes the sockets."""
        self._users -= 1
        if not self._users:
            await self._transport.aclose()

    def _build(
        self, method: str, url: httpx.URL, headers: Mapping[str, str], body: bytes | None
    ) -> httpx.Request:
        timeout = httpx.Timeout(None, connect=_CONNECT_SECONDS)
        return build_request(
            url, headers, timeout=timeout, body=body, address=self._address, method=method
        )

    def _note_outcome(self, target: httpx.URL, response: httpx.Response) -> None:
        is_page = "html" in response.headers.get("content-type", "")
        self.url_failed = is_page or not response.is_success
        if not response.is_redirect:
            self.url = target

    def _redirected(self, source: httpx.URL, redirect: httpx.Response) -> httpx.URL:
        location = redirect.headers["location"]
        if target := on_own_origin(location, source):
            return target
        raise self.disconnect(
            "It redirects to another origin, which is not followed.",
            f"If you trust it, make this its `url`: {redact(location)}",
        )

    async def _renewed(
        self, response: httpx.Response, sent: Mapping[str, str], *, again: bool
    ) -> bool:
        is_refusal = response.status_code in (401, 403)
        return is_refusal and await self.credentials.renew(response, sent, again=again)

    @contextlib.contextmanager
    def _explained(self, purpose: Purpose) -> Iterator[None]:
        try:
            with classified():
                yield
        except DownloadFailed as error:
            if error.reason == "too_large":
                raise CallFailed(
                    f"Its answer is over {self.limit} bytes ([limits] mcp_result)."
                ) from None
            if error.reason == "not_json":
                raise CallFailed(f"Its answer cannot be read: {error}.") from None
            if error.unreachable and purpose is not Purpose.ASIDE:
                raise self.disconnect(f"The connection failed: {error}.") from None
            raise Interrupted(f"The connection broke before its answer came: {error}.") from None


def on_own_origin(location: str, base: httpx.URL) -> httpx.URL | None:
    """The URL that a server at `base` means by `location`, unless that is on another origin."""
    url = http_url(location, base)
    if url is None:
        return None
    # A server behind a proxy that ends TLS for it often takes its own scheme for http.
    if (base.scheme, url.scheme) == ("https", "http") and url.port in (None, base.port):
        url = url.copy_with(scheme="https", port=base.port)
    return base.copy_with(raw_path=url.raw_path) if same_origin(url, base) else None
