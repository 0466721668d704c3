"""The response to one POST, and the client behind it as the agent's peer.

It is plain JSON unless there is something to send ahead of the answer. Then it is an event stream,
for clients that take one.
"""

import asyncio
import secrets

from supervisor.api.mcp.outbox import Outbox
from supervisor.door.exchange import Exchange
from supervisor.protocol import jsonrpc, sse
from supervisor.protocol.jsonrpc import (
    INTERNAL_ERROR,
    METHOD_NOT_FOUND,
    Message,
    Notification,
    Outcome,
    Request,
)
from supervisor.runtime.errors import ClientGone, RpcError
from supervisor.runtime.types import Json

# The requests that were put to clients, each by an id that only its client was told.
Questions = dict[str, asyncio.Future[Outcome]]

_EXPENDABLE = ("notifications/progress", "notifications/message")
_SLICE_BYTES = 256 * 1024
_JSON = b"application/json"
_EVENTS = sse.MEDIA_TYPE.encode()
_UNBUFFERED = [(name.encode(), value.encode()) for name, value in sse.UNBUFFERED.items()]


class Reply:
    def __init__(self, exchange: Exchange, heartbeat: float, questions: Questions) -> None:
        accept = exchange.caller.fields.get(b"accept", b"")
        self._exchange = exchange
        self._heartbeat = heartbeat
        self._questions = questions
        self._takes_events = _EVENTS in accept
        self._takes_json = not self._takes_events or _JSON in accept or b"*/*" in accept
        self._outbox = Outbox()
        self._overflowed = False
        self._news = asyncio.Event()

    def notify(self, method: str, params: Json) -> None:
        if not self._takes_events or self._overflowed:
            return
        event = _event(Notification(method, params))
        if method in _EXPENDABLE:
            self._outbox.add_expendable(event)
        elif not self._outbox.add_essential(event):
            self._overflowed = True  # The stream is ended, so the client knows that it has a gap.
        self._news.set()

    async def ask(self, method: str, params: Json) -> Json:
        """A 2025-era client answers in a POST of its own."""
        if not self._takes_events:
            raise RpcError(
                METHOD_NOT_FOUND, f"The agent needs {method}, and the client takes no events."
            )
        ident = secrets.token_urlsafe(16)
        if not self._outbox.add_essential(_event(Request(ident, method, params))):
            raise RpcError(INTERNAL_ERROR, "The client does not read its response.")
        self._news.set()
        self._questions[ident] = answer = asyncio.get_running_loop().create_future()
        try:
            outcome: Outcome = await answer
        finally:
            del self._questions[ident]
        if isinstance(outcome, RpcError):
            raise outcome
        return outcome

    async def follow(self, answer: asyncio.Future[tuple[int, jsonrpc.Response]]) -> None:
        """Keep the client informed until `answer` is done. If the client leaves, cancel it."""
        gone = asyncio.create_task(self._exchange.client_gone())
        for task in (answer, gone):
            task.add_done_callback(lambda _: self._news.set())
        try:
            while not answer.done() or self._outbox:
                if gone.done():
                    raise ClientGone
                if self._outbox:
                    await self._stream(self._outbox.take())
                elif self._overflowed:
                    raise ClientGone
                elif not await self._wait_for_news():
                    # JSON may begin with any amount of white space.
                    await self._stream(sse.HEARTBEAT if self._takes_events else b"\n")
            await self.finish(*answer.result())
        finally:
            answer.cancel()
            gone.cancel()

    async def finish(self, status: int, message: Message) -> None:
        as_json = not self._exchange.status and (self._takes_json or status != 200)
        data = _event(message) if self._takes_events and not as_json else jsonrpc.encode(message)
        if as_json:
            length = b"%d" % len(data)
            self._exchange.start(status, [(b"content-length", length), (b"content-type", _JSON)])
        await self._stream(data, more=False)

    async def _wait_for_news(self) -> bool:
        self._news.clear()
        try:
            async with asyncio.timeout(self._heartbeat):
                return await self._news.wait()
        except TimeoutError:
            return False

    async def _stream(self, data: bytes, more: bool = True) -> None:
        if not self._exchange.status:
            kind = _EVENTS if self._takes_events else _JSON
            self._exchange.start(200, [(b"content-type", kind), *_UNBUFFERED])
        # The server copies what it is given, so a large answer goes out in slices.
        for start in range(0, len(data), _SLICE_BYTES):
            end = start + _SLICE_BYTES
            await self._exchange.write(data[start:end], more or end < len(data))


def _event(message: Message) -> bytes:
    return sse.encode(jsonrpc.encode(message), name="message")
