"""The response to one POST, and the client behind it as the agent's peer.

It is plain JSON unless there is something to send ahead of the answer. Then it is an event stream,
for clients that take one.
"""

import asyncio
import secrets
from collections import deque

from starlette.responses import Response

from supervisor.door.exchange import Exchange
from supervisor.protocol import jsonrpc, sse
from supervisor.protocol.jsonrpc import METHOD_NOT_FOUND, Message, Notification, Outcome, Request
from supervisor.runtime.errors import ClientGone, RpcError
from supervisor.runtime.types import Json

Questions = dict[str, asyncio.Future[Outcome]]  # put to clients, by an id that only they were told

_MOST_WAITING_BYTES = 8 * 1024 * 1024  # for a client that does not read; the oldest give way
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
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._news = asyncio.Event()

    def notify(self, method: str, params: Json) -> None:
        if self._takes_events:
            self._queue(Notification(method, params))

    async def ask(self, method: str, params: Json) -> Json:
        """A 2025-era client answers in a POST of its own."""
        if not self._takes_events:
            raise RpcError(
                METHOD_NOT_FOUND, f"The agent needs {method}, and the client takes no events."
            )
        ident = secrets.token_urlsafe(16)
        self._questions[ident] = answer = asyncio.get_running_loop().create_future()
        try:
            self._queue(Request(ident, method, params))
            outcome: Outcome = await answer
        finally:
            del self._questions[ident]
        if isinstance(outcome, RpcError):
            raise outcome
        return outcome

    async def follow(self, answer: asyncio.Task[tuple[int, Message]]) -> None:
        """Keep the client informed until `answer` is done. If the client leaves, cancel it."""
        gone = asyncio.create_task(self._exchange.client_gone())
        for task in (answer, gone):
            task.add_done_callback(lambda _: self._news.set())
        try:
            while not answer.done() or self._waiting:
                if gone.done():
                    raise ClientGone
                if self._waiting:
                    await self._stream(self._next_event())
                elif not await self._wait_for_news():
                    # JSON may begin with any amount of white space.
                    await self._stream(sse.HEARTBEAT if self._takes_events else b"\n")
            await self.finish(*answer.result())
        finally:
            answer.cancel()
            gone.cancel()

    async def finish(self, status: int, message: Message) -> None:
        exchange = self._exchange
        if not exchange.status and (self._takes_json or status != 200):
            await exchange.respond(
                Response(jsonrpc.encode(message), status, media_type=_JSON.decode())
            )
        else:
            await self._stream(
                _event(message) if self._takes_events else jsonrpc.encode(message), False
            )

    def _queue(self, message: Message) -> None:
        while self._waiting_bytes > _MOST_WAITING_BYTES:
            self._next_event()
        self._waiting.append(event := _event(message))
        self._waiting_bytes += len(event)
        self._news.set()

    def _next_event(self) -> bytes:
        self._waiting_bytes -= len(self._waiting[0])
        return self._waiting.popleft()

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
        await self._exchange.write(data, more)


def _event(message: Message) -> bytes:
    return sse.encode(jsonrpc.encode(message), name="message")
