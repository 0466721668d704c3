"""Proxying a WebSocket: message by message, or as a tunnel of its frames."""

import asyncio
from collections.abc import Container
from functools import partial

from websockets.frames import Close, CloseCode, Frame, Opcode

from supervisor.door.exchange import AsgiExchange, Exchange, RawExchange
from supervisor.door.proxy import headers, http
from supervisor.door.proxy.connection import ViewConnection
from supervisor.door.proxy.messages import MessageRelay
from supervisor.door.proxy.pool import Pool
from supervisor.runtime.types import Headers

_LENGTH_BYTES = {126: 2, 127: 8}
_CONTINUATION = 0
_FIRST_CONTROL = 8
_LINGER_SECONDS = 2.0
# A plain ASGI server has a handshake of its own with the client, so these headers cannot pass.
_EXTENSIONS = frozenset({b"sec-websocket-extensions"})
_HANDSHAKE = _EXTENSIONS | {b"sec-websocket-accept", b"sec-websocket-protocol"}
_BODY = frozenset({b"content-length", b"transfer-encoding"})


class FrameMeter:
    """Follows one direction of a WebSocket, to limit its messages and to end it between frames."""

    def __init__(self, limit: int) -> None:
        self.stopped = False  # Once this is set, no further frame is passed on.
        self.too_big = False
        self._limit = limit
        self._missing = 0  # So many bytes of the current frame are still to come.
        self._message = 0  # The current message has so many bytes so far.
        self._held = b""  # This is the start of a frame's header.

    @property
    def between_frames(self) -> bool:
        return self._missing == 0

    def feed(self, data: bytes) -> bytes:
        """Return the bytes to pass on. A frame's header is held back until it is whole."""
        if self._held:
            data, self._held = self._held + data, b""
        at, end = self._missing, len(data)
        while at < end and not self.stopped:
            second = data[at + 1] if at + 1 < end else 0
            size = second & 0x7F
            extra = _LENGTH_BYTES.get(size, 0)
            payload = at + 2 + extra + (4 if second & 0x80 else 0)
            if payload > end:
                self._held = data[at:]
                break
            if extra:
                size = int.from_bytes(data[at + 2 : at + 2 + extra])
            opcode = data[at] & 0x0F
            if opcode < _FIRST_CONTROL:
                self._message = size + (self._message if opcode == _CONTINUATION else 0)
                if self._message > self._limit:
                    self.stopped = self.too_big = True
                    break
            at = payload + size
        self._missing = max(at - end, 0)
        return data[:at]


class Tunnel:
    def __init__(self, message_limit: int) -> None:
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.message_limit = message_limit
        self._ends: list[_End] = []  # Only the ends that are still open are listed.
        self._timer: asyncio.TimerHandle | None = None

    def join(
        self,
        view: asyncio.Transport,
        from_view: bytes,
        client: asyncio.Transport,
        from_client: bytes,
    ) -> None:
        """Take both sockets over, with the bytes that each sent after its handshake."""
        client_end, view_end = _End(self, client, masks=False), _End(self, view, masks=True)
        client_end.other, view_end.other = view_end, client_end
        self._ends = [client_end, view_end]
        for end, data in ((client_end, from_client), (view_end, from_view)):
            end.transport.set_protocol(end)
            end.transport.resume_reading()
            end.data_received(data)
        if view.is_closing():  # It closed before we took over, so no callback will tell us.
            self.end_lost(view_end)

    def close(self, code: int, reason: str) -> None:
        """Send both peers a close frame, as soon as the frame that each is receiving is whole."""
        for end in self._ends:
            end.stop(Close(code, reason))
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.abort)

    def abort(self) -> None:
        for end in self._ends:
            end.transport.abort()

    def end_lost(self, lost: "_End") -> None:
        if lost in self._ends:
            self._ends.remove(lost)
        if self._timer is None:
            lost.other.transport.close()  # It first sends what it still has to write.
        if not self._ends and not self.closed.done():
            self.closed.set_result(None)


class _End(asyncio.Protocol):
    """One end of a tunnel, which reads its own socket and writes to the other end's."""

    other: "_End"

    def __init__(self, tunnel: Tunnel, transport: asyncio.Transport, *, masks: bool) -> None:
        self.transport = transport
        self._tunnel = tunnel
        self._masks = masks  # Frames that go to a server must be masked.
        self._meter = FrameMeter(tunnel.message_limit)
        self._pending_close: Close | None = None

    def data_received(self, data: bytes) -> None:
        meter, onward = self._meter, self.other.transport
        if (data := meter.feed(data)) and not onward.is_closing():
            onward.write(data)
        if meter.too_big:
            meter.too_big = False
            limit = self._tunnel.message_limit
            reason = f"A message is over {limit} bytes ([limits] websocket_message)."
            self._pending_close = Close(CloseCode.MESSAGE_TOO_BIG, reason)
            self._tunnel.close(CloseCode.MESSAGE_TOO_BIG, reason)
        if meter.stopped:
            self._send_close_frame()

    def stop(self, close: Close) -> None:
        if not self._meter.stopped:
            self._meter.stopped = True
            self._pending_close = close
        self._send_close_frame()

    def pause_writing(self) -> None:
        self.other.transport.pause_reading()

    def resume_writing(self) -> None:
        self.other.transport.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self.other.transport.resume_reading()
        self._tunnel.end_lost(self)

    def _send_close_frame(self) -> None:
        onward = self.other.transport
        if self._pending_close and self._meter.between_frames and not onward.is_closing():
            frame = Frame(Opcode.CLOSE, self._pending_close.serialize())
            self._pending_close = None
            onward.write(frame.serialize(mask=self.other._masks))
            onward.write_eof()  # A full close on unread input would reset, and lose the frame.


class WebSocketProxy:
    def __init__(self, pool: Pool, message_limit: int, keep_host: Container[int] = ()) -> None:
        self._pool = pool
        self._keep_host = keep_host
        self._message_limit = message_limit
        self._tunnels: set[Tunnel] = set()

    async def relay(self, exchange: Exchange, port: int) -> None:
        raw = isinstance(exchange, RawExchange)
        sent = headers.to_view(
            exchange.scope["headers"],
            exchange.caller,
            port,
            keep_host=port in self._keep_host,
            calling_port=exchange.calling_port,
        )
        sent = headers.without(sent, _BODY if raw else _BODY | _EXTENSIONS)
        view = await self._pool.dial(port)
        watcher = asyncio.create_task(http.watch_client(exchange, view))
        try:
            head = headers.serialize("GET", exchange.target, sent)
            response = await view.request(head, bodiless=False)
            if response.status != 101:
                await http.respond(exchange, view, response)
                return
            watcher.cancel()
            answer = headers.to_client(
                response.headers, exchange.caller, port, exchange.calling_port
            )
            if isinstance(exchange, RawExchange):
                await self._tunnel(exchange, view, answer)
            elif isinstance(exchange, AsgiExchange):
                await self._relay_messages(exchange, view, answer)
        finally:
            watcher.cancel()
            view.close()

    def drain(self) -> None:
        """Close every tunnel. A plain ASGI server closes its WebSockets itself."""
        for tunnel in self._tunnels:
            tunnel.close(CloseCode.SERVICE_RESTART, "The supervisor is shutting down.")

    async def _tunnel(self, exchange: RawExchange, view: ViewConnection, answer: Headers) -> None:
        tunnel = Tunnel(self._message_limit)
        self._tunnels.add(tunnel)
        try:
            exchange.hand_over(answer, partial(tunnel.join, view.transport, view.take()))
            await asyncio.shield(tunnel.closed)
        finally:
            self._tunnels.remove(tunnel)
            tunnel.abort()

    async def _relay_messages(
        self, exchange: AsgiExchange, view: ViewConnection, answer: Headers
    ) -> None:
        chosen = dict(answer).get(b"sec-websocket-protocol", b"").decode("latin-1")
        await exchange.accept(chosen or None, headers.without(answer, _HANDSHAKE))
        await MessageRelay(exchange, view, self._message_limit).run()
