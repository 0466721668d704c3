"""An open WebSocket, relayed message by message, which is all that plain ASGI offers."""

import asyncio
import contextlib

from websockets.exceptions import InvalidState
from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Protocol, Side

from supervisor.door.exchange import AsgiExchange
from supervisor.door.proxy.connection import ViewConnection
from supervisor.runtime.errors import Problem

_CLOSING_SECONDS = 2.0


class MessageRelay:
    def __init__(self, exchange: AsgiExchange, view: ViewConnection, message_limit: int) -> None:
        self._exchange = exchange
        self._view = view
        self._protocol = Protocol(Side.CLIENT, max_size=message_limit)
        self._parts: list[bytes] = []
        self._text = False

    async def run(self) -> None:
        """Relay until one side closes, and tell the other why."""
        directions = [asyncio.create_task(self._to_view()), asyncio.create_task(self._to_client())]
        try:
            await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
            if self._protocol.close_sent:
                await asyncio.wait(directions, timeout=_CLOSING_SECONDS)
        finally:
            for task in directions:
                task.cancel()

    async def _to_view(self) -> None:
        protocol = self._protocol
        with contextlib.suppress(InvalidState):  # It is raised once the view has closed.
            while (message := await self._exchange.receive())["type"] != "websocket.disconnect":
                if message.get("text") is not None:
                    protocol.send_text(message["text"].encode())
                elif message.get("bytes") is not None:
                    protocol.send_binary(message["bytes"])
                await self._flush()
            code = message.get("code", CloseCode.NO_STATUS_RCVD)
            if code == CloseCode.NO_STATUS_RCVD:
                protocol.send_close()
            elif code != CloseCode.ABNORMAL_CLOSURE:
                protocol.send_close(code, message.get("reason") or "")
            await self._flush()

    async def _to_client(self) -> None:
        protocol = self._protocol
        # A server raises OSError or RuntimeError once its client is gone.
        with contextlib.suppress(Problem, OSError, RuntimeError):
            while not protocol.close_rcvd and not protocol.parser_exc:
                if not (data := await self._view.read()):
                    return
                protocol.receive_data(data)
                for frame in protocol.events_received():
                    assert isinstance(frame, Frame)
                    await self._forward(frame)
                await self._flush()
            if close := protocol.close_rcvd or protocol.close_sent:
                code = 1000 if close.code == CloseCode.NO_STATUS_RCVD else close.code
                await self._exchange.send(
                    {"type": "websocket.close", "code": code, "reason": close.reason}
                )

    async def _forward(self, frame: Frame) -> None:
        if frame.opcode not in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
            return
        if frame.opcode is not Opcode.CONT:
            self._text = frame.opcode is Opcode.TEXT
        self._parts.append(bytes(frame.data))
        if frame.fin:
            data, self._parts = b"".join(self._parts), []
            content = {"text": data.decode(errors="replace")} if self._text else {"bytes": data}
            await self._exchange.send({"type": "websocket.send", **content})

    async def _flush(self) -> None:
        if data := b"".join(self._protocol.data_to_send()):
            await self._view.write(data)
