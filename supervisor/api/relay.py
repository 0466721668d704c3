"""`/_supervisor/relay/NAME`: hands a call to the relay of the provider that it names."""

from collections.abc import Mapping

from supervisor.door.exchange import Exchange
from supervisor.gateway.relay.service import Relay
from supervisor.gateway.relay.upstream import Call
from supervisor.names import RELAY_PREFIX
from supervisor.runtime.errors import Problem


class RelayEndpoint:
    def __init__(self, relays: Mapping[str, Relay]) -> None:
        self._relays = relays

    async def serve(self, exchange: Exchange) -> None:
        caller = exchange.caller
        name, _, path = caller.path.removeprefix(RELAY_PREFIX).partition("/")
        if (relay := self._relays.get(name)) is None:
            raise Problem("not_found", f"No provider named {name[:64]!r} has relay = true.")
        if caller.websocket:
            raise Problem("bad_request", "The relay takes no WebSocket. Use plain HTTP.")
        call = Call(caller.method, path, caller.query, exchange.scope["headers"])
        await relay.serve(call, exchange)
