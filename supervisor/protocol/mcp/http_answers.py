"""Reading an MCP server's HTTP responses: their messages, their events and their refusals."""

import contextlib
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator

import httpx

from supervisor.protocol import jsonrpc, sse
from supervisor.protocol.jsonrpc import Message, Response
from supervisor.protocol.mcp import payloads
from supervisor.runtime import jsontext
from supervisor.runtime.errors import RpcError
from supervisor.runtime.fetch import DownloadFailed, read_body

_REFUSAL_BYTES = 64 * 1024
_WORDS_KEYS = ("error_description", "message", "detail", "error", "title")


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
        return await jsonrpc.decode_in_turns(data.removeprefix(BOM_UTF8), unpack=payloads.unpack)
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
