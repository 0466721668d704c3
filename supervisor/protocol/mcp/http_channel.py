"""What MCP's two HTTP transports have in common."""

import asyncio
import contextlib
import itertools
import math
import time
from abc import ABC, abstractmethod

from supervisor.protocol.jsonrpc import Message, Notification, Request, Response
from supervisor.protocol.mcp.channel import Notify, OnSend, Peer, answer_without_client
from supervisor.protocol.mcp.http_answers import HttpRefusal
from supervisor.protocol.mcp.http_endpoint import Endpoint, Purpose
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import Failure, RpcError
from supervisor.runtime.types import Json

_GREETINGS = ("initialize", "server/discover")
_NOTICE_SECONDS = 10.0
_MOST_NOTICES = 100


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

        if len(self._notices) >= _MOST_NOTICES:
            return None
        self._notices.add(task := asyncio.create_task(post()))
        task.add_done_callback(self._notices.discard)
        return task


def result_of(response: Response) -> Json:
    if isinstance(response.outcome, RpcError):
        raise response.outcome
    return response.outcome
