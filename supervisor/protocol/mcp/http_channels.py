"""MCP's two HTTP transports: streamable HTTP, and the older HTTP+SSE."""

import asyncio
import contextlib
import itertools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

import httpx

from supervisor.protocol import sse, wire
from supervisor.protocol.jsonrpc import (
    METHOD_NOT_FOUND,
    Id,
    Message,
    Notification,
    Request,
    Response,
)
from supervisor.protocol.mcp.channel import Notify, OnSend, Peer, answer_without_client
from supervisor.protocol.mcp.constants import MCP_PROTOCOL_VERSION_HEADER
from supervisor.protocol.mcp.http_endpoint import (
    Disconnected,
    Endpoint,
    HttpRefusal,
    Interrupted,
    Purpose,
    Unauthorized,
    as_message,
    is_stream,
    message_in_event,
    on_own_origin,
    read_events,
    read_refusal,
)
from supervisor.protocol.mcp.http_rules import routing_headers
from supervisor.protocol.mcp.session import Session
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import Failure, RpcError
from supervisor.runtime.fetch import (
    read_body,
)
from supervisor.runtime.tasks import first_of, stop, unobserved
from supervisor.runtime.types import Json

_PING_SECONDS = 2.0
_LISTING_SECONDS = 5.0
_TRUSTED_SECONDS = 1.0
_GREETINGS = ("initialize", "server/discover")
_NOTICE_SECONDS = 10.0
_MAX_NOTICES = 100
_SESSION = "mcp-session-id"
_ACCEPT = {"accept": f"application/json, {sse.MEDIA_TYPE}"}
_REOPEN_SECONDS = 5.0
_RESUME_SECONDS = 0.5  # This is the pause before resuming, unless the stream names one.
_RESUME_BOUNDS = (0.05, 60.0)
_MAX_FAILED_RESUMES = 3
_GOODBYE_SECONDS = 2.0


class HttpChannel(ABC):
    """JSON-RPC to one server. A `tools/call` is never sent twice."""

    def __init__(self, endpoint: Endpoint, on_notification: Notify) -> None:
        self.endpoint = endpoint
        self._on_notification = on_notification
        self._ids = itertools.count(1)
        self._notices: set[asyncio.Task[None]] = set()
        self._initialized: asyncio.Task[None] | None = None
        # These three tell the preflight what to send before the next call.
        self.answered_at = -math.inf
        self.refused_call: HttpRefusal | None = None  # It is set if the last failed call had one.
        self.ignores_pings = False

    @property
    @abstractmethod
    def has_session(self) -> bool: ...

    async def request(
        self, method: str, params: Json, peer: Peer | None = None, on_send: OnSend | None = None
    ) -> Json:
        if self._initialized and not self._initialized.done():  # It must precede any request.
            await asyncio.wait([self._initialized])
        request = Request(next(self._ids), method, params)
        purpose = Purpose.CALL if method == "tools/call" else Purpose.QUERY
        try:
            result = await self._ask(request, purpose, on_send)
        except asyncio.CancelledError:
            # Without a session, closing the response is what cancels.
            if self.has_session and method not in _GREETINGS:
                self.notify("notifications/cancelled", {"requestId": request.id})
            raise
        except (HttpRefusal, CallFailed) as error:
            refusal = error if isinstance(error, HttpRefusal) else None
            if purpose is Purpose.CALL:
                self.refused_call = refusal
            # Any other request may be refused for its parameters, which must not end other calls.
            is_plain_listing = method == "tools/list" and "cursor" not in params
            if is_plain_listing and self.has_session and refusal and refusal.may_mean_session_ended:
                raise self.endpoint.disconnect("It has ended our session.") from None
            raise
        self.answered_at = time.monotonic()
        return result

    def notify(self, method: str, params: Json) -> None:
        posting = self._post_later(Notification(method, params))
        if method == "notifications/initialized":
            self._initialized = posting

    async def ended(self) -> Failure:
        return await asyncio.shield(self.endpoint.lost)

    @abstractmethod
    async def listen(self) -> None:
        """Receive a 2025-era server's notifications, for as long as it offers a stream of them."""

    async def aclose(self) -> None:
        """Tell the server that we are done with its session."""
        for notice in self._notices:
            notice.cancel()

    @abstractmethod
    async def _ask(self, request: Request, purpose: Purpose, on_send: OnSend | None) -> Json: ...

    @abstractmethod
    async def _post(self, message: Message) -> None:
        """Send a message that gets no answer."""

    def _receive(self, message: Message | None) -> None:
        if isinstance(message, Request):
            self._post_later(Response(message.id, answer_without_client(message.method)))
        elif isinstance(message, Notification):
            self._on_notification(message.method, {})

    def _post_later(self, message: Message) -> asyncio.Task[None] | None:
        async def post() -> None:
            with contextlib.suppress(CallFailed, TimeoutError):
                async with asyncio.timeout(_NOTICE_SECONDS):
                    await self._post(message)

        if len(self._notices) >= _MAX_NOTICES:
            return None
        self._notices.add(task := asyncio.create_task(post()))
        task.add_done_callback(self._notices.discard)
        return task


def result_of(response: Response) -> Json:
    if isinstance(response.outcome, RpcError):
        raise response.outcome
    return response.outcome


class StreamableChannel(HttpChannel):
    def __init__(
        self, endpoint: Endpoint, on_notification: Notify, input_schema: Callable[[str], Json]
    ) -> None:
        super().__init__(endpoint, on_notification)
        self._input_schema = input_schema
        self._headers = dict(_ACCEPT)  # The 2025 era's handshake adds to these.

    @property
    def has_session(self) -> bool:
        return _SESSION in self._headers

    async def listen(self) -> None:
        while True:
            with contextlib.suppress(CallFailed, HttpRefusal):
                async with self.endpoint.exchange(Purpose.ASIDE, "GET", self._headers) as response:
                    if not is_stream(response):
                        return
                    await self._answer_in_stream(response, sse.EventParser(self.endpoint.limit))
            await asyncio.sleep(_REOPEN_SECONDS)

    async def aclose(self) -> None:
        await super().aclose()
        if not self.has_session:
            return
        headers, self._headers = self._headers, dict(_ACCEPT)
        with contextlib.suppress(CallFailed, TimeoutError):
            goodbye = self.endpoint.exchange(Purpose.ASIDE, "DELETE", headers)
            async with asyncio.timeout(_GOODBYE_SECONDS), goodbye:
                pass

    async def _ask(self, request: Request, purpose: Purpose, on_send: OnSend | None) -> Json:
        modern = await routing_headers(request.method, request.params, self._input_schema)
        headers = _ACCEPT | modern if modern else self._headers
        parser, answer = sse.EventParser(self.endpoint.limit), None
        try:
            async with self.endpoint.exchange(
                purpose, "POST", headers, wire.encode(request), on_send=on_send
            ) as response:
                if not response.is_success:
                    raise await read_refusal(response)
                if request.method == "initialize" and _SESSION in response.headers:
                    self._headers[_SESSION] = response.headers[_SESSION]
                if is_stream(response):
                    answer = await self._answer_in_stream(response, parser, request.id)
                elif body := await read_body(response, self.endpoint.limit):
                    answer = _as_answer(await as_message(body), request.id)
        except Interrupted:
            if modern or not parser.last_id:
                raise
        if answer is None and parser.last_id and not modern:  # The 2026 era resumes no stream.
            answer = await self._resume(parser, request.id)
        if answer is None:
            raise CallFailed("It closed the response without an answer.")
        result = result_of(answer)
        if request.method == "initialize":
            self._headers[MCP_PROTOCOL_VERSION_HEADER] = str(result.get("protocolVersion"))
        return result

    async def _resume(self, parser: sse.EventParser, ident: Id) -> Response | None:
        """Ask for the rest of a stream. A server may close it any number of times."""
        failures, (shortest, longest) = 0, _RESUME_BOUNDS
        while failures < _MAX_FAILED_RESUMES and parser.last_id:
            pause = _RESUME_SECONDS if parser.retry is None else parser.retry
            await asyncio.sleep(min(max(pause, shortest), longest))
            parser.restart()
            failures += 1
            headers = {**self._headers, "accept": sse.MEDIA_TYPE, "last-event-id": parser.last_id}
            with contextlib.suppress(Interrupted):
                async with self.endpoint.exchange(Purpose.QUERY, "GET", headers) as response:
                    if is_stream(response):
                        failures = 0
                        if answer := await self._answer_in_stream(response, parser, ident):
                            return answer
        return None

    async def _answer_in_stream(
        self, response: httpx.Response, parser: sse.EventParser, ident: Id | None = None
    ) -> Response | None:
        async with contextlib.aclosing(read_events(response, parser)) as events:
            async for event in events:
                if event.name == "endpoint":
                    raise HttpRefusal(405, "It speaks HTTP+SSE.")
                message = await message_in_event(event)
                if ident is not None and (answer := _as_answer(message, ident)):
                    return answer
                self._receive(message)
        return None

    async def _post(self, message: Message) -> None:
        body = wire.encode(message)
        async with self.endpoint.exchange(Purpose.ASIDE, "POST", self._headers, body):
            pass


def _as_answer(message: Message | None, ident: Id) -> Response | None:
    """An error may have no id, and some servers give a number back as a string."""
    if isinstance(message, Response) and message.id in (ident, str(ident), None):
        return message
    return None


class SseChannel(HttpChannel):
    """The session lasts as long as the stream, which is opened at once."""

    def __init__(self, endpoint: Endpoint, on_notification: Notify) -> None:
        super().__init__(endpoint, on_notification)
        self._post_url: httpx.URL | None = None
        self._greeted = asyncio.Event()
        self._waiting: dict[str, asyncio.Future[Response]] = {}
        self._reader = unobserved(asyncio.create_task(self._read()))

    @property
    def has_session(self) -> bool:
        return True

    async def opened(self) -> None:
        """Wait until the server has said where to POST. Raises `RpcError` or `CallFailed`."""
        await first_of(self._greeted.wait(), asyncio.wait([self._reader]))
        if not self._greeted.is_set():
            self._reader.result()
            raise CallFailed("Its event stream names no endpoint.")

    async def listen(self) -> None:
        await asyncio.wait([self._reader])

    async def aclose(self) -> None:
        await super().aclose()
        with contextlib.suppress(CallFailed, RpcError):
            await stop(self._reader)

    async def _ask(self, request: Request, purpose: Purpose, on_send: OnSend | None) -> Json:
        if self._reader.done():
            raise self.endpoint.disconnect("It closed its event stream.")
        key, body = str(request.id), wire.encode(request)
        self._waiting[key] = answer = unobserved(asyncio.get_running_loop().create_future())
        try:
            async with self.endpoint.exchange(
                purpose, "POST", _ACCEPT, body, url=self._post_url, on_send=on_send
            ) as response:
                if not response.is_success:
                    raise await read_refusal(response)
            return result_of(await answer)
        finally:
            del self._waiting[key]

    async def _post(self, message: Message) -> None:
        body = wire.encode(message)
        async with self.endpoint.exchange(Purpose.ASIDE, "POST", _ACCEPT, body, url=self._post_url):
            pass

    async def _read(self) -> None:
        why, headers = "It closed its event stream.", {"accept": sse.MEDIA_TYPE}
        try:
            async with self.endpoint.exchange(Purpose.QUERY, "GET", headers) as response:
                if not response.is_success:
                    raise await read_refusal(response)
                if not is_stream(response):
                    raise CallFailed("It answers with no event stream.")
                parser = sse.EventParser(self.endpoint.limit)
                async with contextlib.aclosing(read_events(response, parser)) as events:
                    async for event in events:
                        await self._take(event)
        except CallFailed as error:
            why = str(error)
            raise
        finally:
            if self._greeted.is_set():
                disconnected = self.endpoint.disconnect(why)
                for answer in self._waiting.values():
                    if not answer.done():
                        answer.set_exception(disconnected)

    async def _take(self, event: sse.ServerEvent) -> None:
        if event.name == "endpoint":
            location = event.data[:8192].decode(errors="replace").strip()
            self._post_url = on_own_origin(location, self.endpoint.url)
            if self._post_url is None:
                raise self.endpoint.disconnect("It wants its messages sent to another origin.")
            self._greeted.set()
        message = await message_in_event(event)
        if not isinstance(message, Response):
            self._receive(message)
        elif (answer := self._waiting.get(str(message.id))) and not answer.done():
            answer.set_result(message)


async def preflight(session: Session) -> None:
    """Follow a redirect and renew a refused token, so that the call meets neither.

    It raises `Disconnected` if the server has gone, has forgotten us or no longer lets us in.
    Other failures are left to the call.
    """
    channel = session.channel
    if not isinstance(channel, HttpChannel) or not _is_needed(channel):
        return
    try:
        # A server may dislike pings, or answer them for any session. Every server lists its tools.
        if not _trusts_pings(channel) or not await _ping(session, channel):
            await _list_tools(session, channel)
    except Unauthorized as error:
        raise channel.endpoint.disconnect(str(error)) from None
    if channel.endpoint.lost.done():  # Another request has found it out meanwhile.
        raise Disconnected(channel.endpoint.lost.result().public)


def _is_needed(channel: HttpChannel) -> bool:
    if channel.has_session or channel.endpoint.credentials.expire:
        return True
    if channel.refused_call and channel.refused_call.status == 429:
        return False  # Only a move could be found, and the ping would use up the call's quota.
    return channel.endpoint.url_failed or time.monotonic() - channel.answered_at > _TRUSTED_SECONDS


def _trusts_pings(channel: HttpChannel) -> bool:
    refusal = channel.refused_call
    return not channel.ignores_pings and not (refusal and refusal.may_mean_session_ended)


async def _ping(session: Session, channel: HttpChannel) -> bool:
    """Return False if the outcome leaves it open whether the server still knows us."""
    try:
        async with asyncio.timeout(_PING_SECONDS):
            await session.request("server/discover" if session.modern else "ping", {})
    except TimeoutError:
        channel.ignores_pings = True
        return False
    except (Disconnected, Unauthorized):
        raise
    except CallFailed:
        return False
    except RpcError as error:
        is_rate_limited = isinstance(error, HttpRefusal) and error.status == 429
        return is_rate_limited or error.code == METHOD_NOT_FOUND
    return True


async def _list_tools(session: Session, channel: HttpChannel) -> None:
    channel.refused_call = None
    try:
        async with asyncio.timeout(_LISTING_SECONDS):
            await session.request("tools/list", {})
    except HttpRefusal as refusal:
        if refusal.may_mean_session_ended:
            raise channel.endpoint.disconnect("It has ended our session.") from None
    except (Disconnected, Unauthorized):
        raise
    except (RpcError, CallFailed, TimeoutError):
        pass
