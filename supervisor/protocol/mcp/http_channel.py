"""JSON-RPC to an MCP server over streamable HTTP, at one address and with no redirect."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any

import httpx
from mcp.shared import inbound
from mcp_types import PROTOCOL_VERSION_META_KEY

from supervisor.protocol.mcp.stdio_channel import CallFailed, Notify, Peer, outcome_of, unanswerable
from supervisor.runtime.errors import RpcError
from supervisor.runtime.fetch import (
    DownloadFailed,
    build_request,
    classified,
    parse_json,
    read_body,
)
from supervisor.runtime.lines import LineSplitter, Overlong
from supervisor.runtime.types import Json

_EVENTS = "text/event-stream"
_SESSION = "mcp-session-id"
_UNREACHABLE = ("connection_refused", "dns", "tls")  # one broken connection leaves the others be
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
        self.lost = asyncio.Event()
        self._transport = transport
        self._url = url
        self._address = address
        self._limit = limit
        self._on_notification = on_notification
        self._input_schema = input_schema
        self._ids = itertools.count(1)
        self._notices: set[asyncio.Task[None]] = set()
        self._headers = {"accept": f"application/json, {_EVENTS}"}
        if token:
            self._headers["authorization"] = f"Bearer {token}"

    async def request(self, method: str, params: Json, peer: Peer | None = None) -> Json:
        if self._notices:  # `initialized` must arrive before any request
            await asyncio.wait(self._notices)
        ident = next(self._ids)
        message = {"id": ident, "method": method, "params": params}
        try:
            async with self._exchange(message, self._routing(method, params)) as response:
                result = await self._result(response, ident)
        except asyncio.CancelledError:
            if _SESSION in self._headers:  # otherwise closing the stream has said it
                self.notify("notifications/cancelled", {"requestId": ident})
            raise
        if method == "initialize":
            self._headers[inbound.MCP_PROTOCOL_VERSION_HEADER] = str(result.get("protocolVersion"))
            if _SESSION in response.headers:
                self._headers[_SESSION] = response.headers[_SESSION]
        return result

    def notify(self, method: str, params: Json) -> None:
        self._post_later({"method": method, "params": params})

    async def listen(self) -> None:
        """Hear a 2025-era server's notifications, for as long as it offers a stream of them."""
        while True:
            with contextlib.suppress(CallFailed):
                async with self._exchange(None, {}) as response:
                    if not _is_stream(response):
                        return
                    async for message in self._messages(response):
                        self._hear(message)
            await asyncio.sleep(_REOPEN_SECONDS)

    async def aclose(self) -> None:
        for notice in self._notices:
            notice.cancel()
        await self._transport.aclose()

    @contextlib.asynccontextmanager
    async def _exchange(self, message: Json | None, extra: Json) -> AsyncIterator[httpx.Response]:
        body = message and {"jsonrpc": "2.0", **message}
        try:
            with classified():
                headers = self._headers | extra
                request = build_request(
                    self._url, headers, timeout=None, body=body, address=self._address
                )
                response = await self._transport.handle_async_request(request)
                async with contextlib.aclosing(response):
                    yield response
        except DownloadFailed as error:
            if error.reason == "too_large":
                raise CallFailed(
                    f"Its answer is over {self._limit} bytes ([limits] mcp_result)."
                ) from None
            if error.reason in _UNREACHABLE and message is not None:
                raise self._lose(f"The connection failed: {error}.") from None
            raise CallFailed(f"Its answer cannot be read: {error}.") from None

    async def _result(self, response: httpx.Response, ident: int) -> Json:
        status = response.status_code
        if status in (401, 403):
            raise CallFailed(f"It answered {status}: check `token_env`.")
        if response.is_redirect:
            raise CallFailed("It redirects, and no redirect is followed. Name its final URL.")
        if status in (400, 404) and _SESSION in self._headers:
            raise self._lose("It has ended our session.")
        if not response.is_success and "json" not in response.headers.get("content-type", ""):
            raise RpcError(0, f"it answered {status}")
        async with contextlib.aclosing(self._messages(response)) as messages:
            async for message in messages:
                if "method" in message:
                    self._hear(message)
                elif message.get("id") == ident or not response.is_success:
                    outcome = outcome_of(message, "server")
                    if isinstance(outcome, Exception):
                        raise outcome
                    return outcome
        raise CallFailed("It closed the response without an answer.")

    async def _messages(self, response: httpx.Response) -> AsyncGenerator[Json, None]:
        if not _is_stream(response):
            yield _as_message(await read_body(response, self._limit))
            return
        lines, data = LineSplitter(self._limit), bytearray()
        async for chunk in response.aiter_raw():
            for line in lines.feed(chunk):
                if isinstance(line, Overlong) or len(data) > self._limit:
                    raise DownloadFailed("too_large")
                if line.startswith(b"data:"):
                    data += line[5:] + b"\n"
                elif not line.strip() and data.strip():
                    yield _as_message(bytes(data))
                    data.clear()

    def _hear(self, message: Json) -> None:
        if "id" in message:
            self._post_later({"id": message["id"], **unanswerable(str(message.get("method")))})
        else:
            self._on_notification(str(message.get("method")), {})

    def _post_later(self, message: Json) -> None:
        async def post() -> None:
            with contextlib.suppress(CallFailed, TimeoutError):
                async with asyncio.timeout(_NOTICE_SECONDS), self._exchange(message, {}):
                    pass

        if len(self._notices) < 100:
            self._notices.add(task := asyncio.create_task(post()))
            task.add_done_callback(self._notices.discard)

    def _routing(self, method: str, params: Json) -> Json:
        """The 2026 era repeats parts of a request in its headers."""
        version = params.get("_meta", {}).get(PROTOCOL_VERSION_META_KEY)
        if version is None:
            return {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
        if method == "tools/call":
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(params["name"])
            mirrored = inbound.x_mcp_header_map(self._input_schema(params["name"]))
            headers |= inbound.mcp_param_headers(mirrored, params["arguments"])
        return headers

    def _lose(self, reason: str) -> CallFailed:
        self.lost.set()
        return CallFailed(reason)


def _is_stream(response: httpx.Response) -> bool:
    return response.is_success and _EVENTS in response.headers.get("content-type", "")


def _as_message(data: bytes) -> Json:
    message: Any = parse_json(data)
    return message if isinstance(message, dict) else {}
