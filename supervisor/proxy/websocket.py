"""A WebSocket's handshake. The view is asked first, so the client gets the view's own answer."""

import asyncio

from websockets.frames import CloseCode

from supervisor.contract import TAKEOVER, TARGET
from supervisor.exchange import Exchange
from supervisor.proxy import headers, http
from supervisor.proxy.connection import ViewConnection
from supervisor.proxy.messages import MessageRelay
from supervisor.proxy.pool import Pool
from supervisor.proxy.tunnel import Tunnel

# A plain ASGI server has a handshake of its own with the client.
_EXTENSIONS = frozenset({b"sec-websocket-extensions"})
_HANDSHAKE = _EXTENSIONS | {b"sec-websocket-accept", b"sec-websocket-protocol", b"content-length"}
_BODY = frozenset({b"content-length", b"transfer-encoding"})


class WebSocketProxy:
    def __init__(self, pool: Pool, message_limit: int) -> None:
        self._pool = pool
        self._message_limit = message_limit
        self._tunnels: set[Tunnel] = set()

    async def relay(self, exchange: Exchange, port: int) -> None:
        raw = TARGET in exchange.scope
        sent = headers.to_view(exchange.scope["headers"], exchange.caller, port)
        sent = headers.without(sent, _BODY if raw else _BODY | _EXTENSIONS)
        view = await self._pool.dial(port)
        watcher = asyncio.create_task(http.watch(exchange, view))
        try:
            view.request(headers.serialize("GET", exchange.target, sent), bodiless=False)
            while not view.status:
                await view.arrival()
            if view.status != 101:
                await http.respond(exchange, view)
                return
            watcher.cancel()
            await (self._tunnel if raw else self._relay_messages)(exchange, view)
        finally:
            watcher.cancel()
            if view.transport.get_protocol() is view:
                view.close()

    def drain(self) -> None:
        """Close every tunnel. A plain ASGI server closes its WebSockets itself."""
        for tunnel in self._tunnels:
            tunnel.close(CloseCode.SERVICE_RESTART, "The supervisor is shutting down.")

    async def _tunnel(self, exchange: Exchange, view: ViewConnection) -> None:
        tunnel = Tunnel(self._message_limit)

        def join(client: asyncio.Transport, early: bytes) -> None:
            tunnel.join(view.transport, view.take(), client, early)

        self._tunnels.add(tunnel)
        try:
            answer = http.response_headers(exchange, view)
            await exchange.accept({"type": TAKEOVER, "join": join}, answer)
            await asyncio.shield(tunnel.closed)
        except BaseException:
            tunnel.abort()
            raise
        finally:
            self._tunnels.remove(tunnel)

    async def _relay_messages(self, exchange: Exchange, view: ViewConnection) -> None:
        chosen = dict(view.headers).get(b"sec-websocket-protocol", b"").decode("latin-1")
        answer = headers.without(http.response_headers(exchange, view), _HANDSHAKE)
        await exchange.accept({"type": "websocket.accept", "subprotocol": chosen or None}, answer)
        await MessageRelay(exchange, view, self._message_limit).run()
