"""A WebSocket's handshake. The view is asked first, so the client gets the view's own answer."""

import asyncio
from collections.abc import Container
from functools import partial

from websockets.frames import CloseCode

from supervisor.door.exchange import AsgiExchange, Exchange, RawExchange
from supervisor.door.proxy import headers, http
from supervisor.door.proxy.connection import ViewConnection
from supervisor.door.proxy.messages import MessageRelay
from supervisor.door.proxy.pool import Pool
from supervisor.door.proxy.tunnel import Tunnel
from supervisor.runtime.types import Headers

# A plain ASGI server has a handshake of its own with the client, so these headers cannot pass.
_EXTENSIONS = frozenset({b"sec-websocket-extensions"})
_HANDSHAKE = _EXTENSIONS | {b"sec-websocket-accept", b"sec-websocket-protocol"}
_BODY = frozenset({b"content-length", b"transfer-encoding"})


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
