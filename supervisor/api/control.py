"""The control flow: the relay, MCP for every other POST, and Starlette's router for the rest."""

from collections.abc import Sequence
from typing import NoReturn

from starlette.requests import ClientDisconnect
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from supervisor.api.mcp.transport import McpEndpoint
from supervisor.api.relay import RelayEndpoint
from supervisor.api.routes import CALLER, PRINCIPAL, Route
from supervisor.door.access.rules import Grant
from supervisor.door.exchange import Exchange
from supervisor.names import CONTROL_PREFIX, RELAY_PREFIX
from supervisor.runtime.errors import ClientGone, Problem

_MCP_PATHS = ("", "/", "/mcp")


class Control:
    def __init__(self, mcp: McpEndpoint, relay: RelayEndpoint, routes: Sequence[Route]) -> None:
        self.routes = routes
        self._mcp = mcp
        self._relay = relay
        self._router = Router(routes, redirect_slashes=False, default=self._not_found)

    async def serve(self, exchange: Exchange, grant: Grant) -> None:
        caller = exchange.caller
        if caller.path.startswith(RELAY_PREFIX):
            await self._relay.serve(exchange)
            return
        path = caller.path.removeprefix(CONTROL_PREFIX)
        if caller.method == "POST" or caller.websocket or path in _MCP_PATHS:
            await self._mcp.serve(exchange, grant)
            return
        ours = {"path": path, "root_path": "", CALLER: caller, PRINCIPAL: grant.principal}
        ours["raw_path"] = exchange.target.partition(b"?")[0]
        # With this version, a streaming response watches for the client's leaving.
        scope = {**exchange.scope, **ours, "asgi": {"version": "3.0", "spec_version": "2.3"}}
        try:
            await self._router(scope, exchange.receive, exchange.send_response)
        except ClientDisconnect:
            raise ClientGone from None

    async def _not_found(self, scope: Scope, receive: Receive, send: Send) -> NoReturn:
        paths = ", ".join(dict.fromkeys(["/mcp", *(route.path_format for route in self.routes)]))
        raise Problem("not_found", f"The supervisor has no such path. It has: {paths}.")
