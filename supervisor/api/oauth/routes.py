"""The OAuth server's routes. Until one is used, the server and its handlers are not loaded."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response

from supervisor.agent.lifecycle import Agent
from supervisor.api.oauth import metadata, paths
from supervisor.api.oauth.errors import OAuthError
from supervisor.api.routes import Route, json_response
from supervisor.door.access.principal import Scope
from supervisor.door.access.token_store import TokenStore
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.tasks import in_thread
from supervisor.settings.model import Settings

if TYPE_CHECKING:
    from supervisor.api.oauth.server import Server

Endpoint = Callable[[Request], Awaitable[Response]]

_POST = ("POST",)


def oauth_routes(
    settings: Settings, store: TokenStore | None, agent: Agent, lifetime: Lifetime
) -> list[Route]:
    """Local mode has no tokens to give out, and so none of these routes."""
    if store is None:
        return []

    def load() -> "Server":
        kind: type[Server] = import_module("supervisor.api.oauth.server").Server
        return kind(settings, store, agent, lifetime)

    loading: asyncio.Future[Server] | None = None

    def lazy(method_of: Callable[["Server"], Endpoint]) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            nonlocal loading
            loading = loading or in_thread(load)
            try:
                return await method_of(await asyncio.shield(loading))(request)
            except OAuthError as error:
                return json_response({"error": error.code, "error_description": str(error)}, 400)

        return endpoint

    return [
        *metadata.routes(settings),
        Route(paths.REGISTER_PATH, lazy(lambda s: s.register), needs=None, methods=_POST),
        Route(paths.AUTHORIZE_PATH, lazy(lambda s: s.consent.page), needs=None),
        Route(
            paths.CONSENT_PATH,
            lazy(lambda s: s.consent.answer),
            needs=Scope.ADMIN,
            methods=("GET", "POST"),
        ),
        Route(paths.TOKEN_PATH, lazy(lambda s: s.token), needs=None, methods=_POST),
        Route(paths.REVOKE_PATH, lazy(lambda s: s.revoke), needs=None, methods=_POST),
    ]
