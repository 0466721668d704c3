"""The control flow: features' own paths, the routes, and MCP for each POST that none takes."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NoReturn

from starlette.requests import ClientDisconnect
from starlette.routing import Router
from starlette.types import Message, Receive, Scope, Send

from supervisor.api import cors
from supervisor.api.mcp.transport import McpEndpoint
from supervisor.api.routes import CALLER, CONCEAL, PRINCIPAL, Route
from supervisor.api.secrets import Secrets
from supervisor.door.access.principal import ANYONE
from supervisor.door.access.rules import Grant
from supervisor.door.access.sign_in_paths import MCP_PATHS
from supervisor.door.exchange import Exchange
from supervisor.names import CONTROL_PREFIX
from supervisor.runtime.errors import ClientGone, Problem

_POST_BYTES = 16 * 1024  # Strangers may post to these routes, which take only short forms.
_POST_SECONDS = 10


class Control:
    def __init__(
        self,
        mcp: McpEndpoint,
        prefixes: Mapping[str, Callable[[Exchange], Awaitable[None]]],
        routes: Sequence[Route],
        secrets: Secrets,
    ) -> None:
        self._secrets = secrets
        self.routes = routes
        self._mcp = mcp
        self._prefixes = prefixes
        self._posted = {route.path for route in routes if "POST" in (route.methods or ())}
        self._router = Router(routes, redirect_slashes=False, default=self._not_found)

    async def serve(self, exchange: Exchange, grant: Grant) -> None:
        caller = exchange.caller
        for prefix, serve in self._prefixes.items():
            if caller.path.startswith(prefix):
                await serve(exchange)
                return
        path = caller.path.removeprefix(CONTROL_PREFIX)
        if cors.applies(caller, path):
            exchange.stamp = exchange.stamp + cors.HEADERS  # So that refusals have them too.
            if answer := cors.preflight(caller):
                await exchange.respond(answer)
                return
        posted = caller.method == "POST"
        # A POST that was admitted with no token is for a route, even if none has its path.
        for_route = not posted or path in self._posted or grant.principal is ANYONE
        conceal = self._secrets.conceal_from(grant.principal)
        if not for_route or caller.websocket or path in MCP_PATHS:
            await self._mcp.serve(exchange, grant, conceal)
            return
        ours = {"path": path, "root_path": "", CALLER: caller, PRINCIPAL: grant.principal}
        ours |= {"raw_path": exchange.target.partition(b"?")[0], CONCEAL: conceal}
        # With this version, a streaming response watches for the client's leaving.
        scope = {**exchange.scope, **ours, "asgi": {"version": "3.0", "spec_version": "2.3"}}
        receive = await _read_ahead(exchange) if posted else exchange.receive
        try:
            await self._router(scope, receive, exchange.send_response)
        except ClientDisconnect:
            raise ClientGone from None

    async def _not_found(self, scope: Scope, receive: Receive, send: Send) -> NoReturn:
        paths = ", ".join(dict.fromkeys(["/mcp", *(route.path_format for route in self.routes)]))
        raise Problem("not_found", f"The supervisor has no such path. It has: {paths}.")


async def _read_ahead(exchange: Exchange) -> Receive:
    """Read a POST's body within its limits, and return an ASGI `receive` that hands it over."""
    try:
        async with asyncio.timeout(_POST_SECONDS):
            body = await exchange.read(_POST_BYTES, "", 2 * _POST_SECONDS)
    except TimeoutError:
        detail = f"The body must arrive within {_POST_SECONDS} s."
        raise Problem("request_timeout", detail, {"connection": "close"}) from None
    except Problem as refusal:
        raise Problem(refusal.code, f"This path takes at most {_POST_BYTES} bytes.") from None
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return unread.pop() if unread else await exchange.receive()

    return receive
