"""JSON-RPC to an MCP server over streamable HTTP, at one address and with no redirect."""

import asyncio
import contextlib
import itertools
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterator, Callable

import httpx

from supervisor.protocol import jsonrpc, sse
from supervisor.protocol.jsonrpc import Message, Notification, Request, Response
from supervisor.protocol.mcp import payloads
from supervisor.protocol.mcp.channel import Notify, OnSend, Peer, answer_without_client
from supervisor.protocol.mcp.constants import MCP_PROTOCOL_VERSION_HEADER
from supervisor.protocol.mcp.http_rules import routing_headers
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import Failure, RpcError
from supervisor.runtime.fetch import (
    DownloadFailed,
    build_request,
    classified,
    read_body,
    send,
)
from supervisor.runtime.types import Json

_SESSION = "mcp-session-id"
# These failures mean that the server is gone. Any other one fails only its own request.
_UNREACHABLE = ("connection_refused", "dns", "tls")
_NOTICE_SECONDS = 10.0
_REOPEN_SECONDS = 5.0


class HttpChannel:
    def __init__(
        self,
        transport: httpx.AsyncHTTPTransport,
        url: httpx.URL,
        address: str | None,
        token: str | None,
        limit: int,
        on_notification: Notify,
        input_schema: Callable[[str], Json],
    ) -> None:
        self._lost: asyncio.Future[Failure] = asyncio.get_running_loop().create_future()
        self._transport = transport
        self._url = url
        self._address = address
        self._limit = limit
        self._on_notification = on_notification
        self._input_schema = input_schema
        self._ids = itertools.count(1)
        self._notices: set[asyncio.Task[None]] = set()
        self._headers = {"accept": f"application/json, {sse.MEDIA_TYPE}"}
        if token:
            self._headers["authorization"] = f"Bearer {token}"

    async def request(
        self, method: str, params: Json, peer: Peer | None = None, on_send: OnSend | None = None
    ) -> Json:
        if self._notices:  # `initialized` must arrive before any request.
            await asyncio.wait(self._notices)
        ident = next(self._ids)
        message = Request(ident, method, params)
        headers = await routing_headers(method, params, self._input_schema)
        try:
            async with self._exchange(message, headers, on_send) as response:
                result = await self._result(response, ident)
        except asyncio.CancelledError:
            if _SESSION in self._headers:  # Without a session, closing the stream cancels.
                self.notify("notifications/cancelled", {"requestId": ident})
            raise
        if method == "initialize":
            self._headers[MCP_PROTOCOL_VERSION_HEADER] = str(result.get("protocolVersion"))
            if _SESSION in response.headers:
                self._headers[_SESSION] = response.headers[_SESSION]
        return result

    def notify(self, method: str, params: Json) -> None:
        self._post_later(Notification(method, params))

    async def ended(self) -> Failure:
        return await asyncio.shield(self._lost)

    async def listen(self) -> None:
        """Receive a 2025-era server's notifications, for as long as it offers a stream of them."""
        while True:
            with contextlib.suppress(CallFailed):
                async with self._exchange(None, {}) as response:
                    if not _is_stream(response):
                        return
                    async for message in self._messages(response):
                        self._receive(message)
            await asyncio.sleep(_REOPEN_SECONDS)

    async def aclose(self) -> None:
        for notice in self._notices:
            notice.cancel()
        await self._transport.aclose()

    @contextlib.asynccontextmanager
    async def _exchange(
        self, message: Message | None, extra: Json, on_send: OnSend | None = None
    ) -> AsyncIterator[httpx.Response]:
        body = message and jsonrpc.encode(message)
        try:
            with classified():
                headers = self._headers | extra
                request = build_request(
                    self._url, headers, timeout=None, body=body, address=self._address
                )
                async with send(self._transport, request, on_send) as response:
                    yield response
        except DownloadFailed as error:
            if error.reason == "too_large":
                raise CallFailed(
                    f"Its answer is over {self._limit} bytes ([limits] mcp_result)."
                ) from None
            if error.reason in _UNREACHABLE and message is not None:
                raise self._mark_lost(f"The connection failed: {error}.") from None
            raise CallFailed(f"Its answer cannot be read: {error}.") from None

    async def _result(self, response: httpx.Response, ident: int) -> Json:
        status = response.status_code
        if status in (401, 403):
            raise CallFailed(f"It answered {status}: check `token_env`.")
        if response.is_redirect:
            raise CallFailed("It redirects, and no redirect is followed. Name its final URL.")
        if status in (400, 404) and _SESSION in self._headers:
            raise self._mark_lost("It has ended our session.")
        if not response.is_success and "json" not in response.headers.get("content-type", ""):
            raise RpcError(0, f"it answered {status}")
        async with contextlib.aclosing(self._messages(response)) as messages:
            async for message in messages:
                if not isinstance(message, Response):
                    self._receive(message)
                elif message.id == ident or not response.is_success:
                    if isinstance(message.outcome, RpcError):
                        raise message.outcome
                    return message.outcome
        if not response.is_success:
            raise RpcError(0, f"it answered {status}")
        raise CallFailed("It closed the response without an answer.")

    async def _messages(self, response: httpx.Response) -> AsyncGenerator[Message, None]:
        if not _is_stream(response):
            if message := await _as_message(await read_body(response, self._limit)):
                yield message
            return
        parser = sse.EventParser(self._limit)
        async for chunk in response.aiter_raw():
            try:
                events = parser.feed(chunk)
            except sse.EventTooLarge:
                raise DownloadFailed("too_large") from None
            for event in events:
                if event.data.strip() and (message := await _as_message(event.data)):
                    yield message

    def _receive(self, message: Message) -> None:
        if isinstance(message, Request):
            self._post_later(Response(message.id, answer_without_client(message.method)))
        elif isinstance(message, Notification):
            self._on_notification(message.method, {})

    def _post_later(self, message: Message) -> None:
        async def post() -> None:
            with contextlib.suppress(CallFailed, TimeoutError):
                async with asyncio.timeout(_NOTICE_SECONDS), self._exchange(message, {}):
                    pass

        if len(self._notices) < 100:
            self._notices.add(task := asyncio.create_task(post()))
            task.add_done_callback(self._notices.discard)

    def _mark_lost(self, reason: str) -> CallFailed:
        if not self._lost.done():
            self._lost.set_result(Failure(reason))
        return CallFailed(reason)


def _is_stream(response: httpx.Response) -> bool:
    return response.is_success and sse.MEDIA_TYPE in response.headers.get("content-type", "")


async def _as_message(data: bytes) -> Message | None:
    """Return None for JSON that is no JSON-RPC. Raises `DownloadFailed` for what is not JSON."""
    try:
        return await jsonrpc.decode_in_turns(data.removeprefix(BOM_UTF8), unpack=payloads.unpack)
    except RpcError as error:
        if error.code == jsonrpc.PARSE_ERROR:
            raise DownloadFailed("not_json", f"it {error}") from None
        return None
