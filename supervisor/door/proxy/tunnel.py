"""An open WebSocket, which `supervisor serve` relays as raw bytes between two sockets."""

import asyncio

from websockets.frames import Close, CloseCode, Frame, Opcode

from supervisor.door.proxy.frames import FrameMeter

_LINGER_SECONDS = 2.0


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
