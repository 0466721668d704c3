"""The OAuth server's routes. Until one is used, the server and its handlers are not loaded."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response

from supervisor.api.routes import Route, caller_of, json_response
from supervisor.door.access.principal import DEFAULT_SCOPES, TOKEN_SCOPES, Scope
from supervisor.door.access.sign_in_paths import (
    MCP_PATHS,
    REGISTER_PATH,
    RESOURCE_METADATA_PATH,
    REVOKE_PATH,
    TOKEN_PATH,
)
from supervisor.door.access.token_store import TokenStore
from supervisor.door.addresses import port_origin
from supervisor.feature import Api, Core, Feature
from supervisor.features.oauth.requests import (
    AUTHORIZE_PATH,
    CONSENT_PATH,
    PREFIXED_MCP_PATHS,
    SERVER_METADATA_PATH,
    OAuthError,
)
from supervisor.names import CONTROL_PREFIX, ROUTE
from supervisor.runtime.errors import Problem
from supervisor.runtime.tasks import in_thread
from supervisor.settings.model import Settings

if TYPE_CHECKING:
    from supervisor.features.oauth.server import Server

Endpoint = Callable[[Request], Awaitable[Response]]

_POST = ("POST",)
_AUTH_METHODS = ["none", "client_secret_post", "client_secret_basic"]


def declare(feature: Feature, core: Core) -> Api:
    """Local mode has no tokens to give out, and so none of these routes."""
    return Api(routes=_routes(core, core.tokens) if core.tokens else ())


def _routes(core: Core, store: TokenStore) -> list[Route]:
    def load() -> "Server":
        kind: type[Server] = import_module("supervisor.features.oauth.server").Server
        return kind(core.settings, store, core.agent, core.lifetime)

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
        *_metadata_routes(core.settings),
        Route(REGISTER_PATH, lazy(lambda s: s.register), needs=None, methods=_POST),
        Route(AUTHORIZE_PATH, lazy(lambda s: s.consent.page), needs=None),
        Route(
            CONSENT_PATH,
            lazy(lambda s: s.consent.answer),
            needs=Scope.ADMIN,
            methods=("GET", "POST"),
        ),
        Route(TOKEN_PATH, lazy(lambda s: s.token), needs=None, methods=_POST),
        Route(REVOKE_PATH, lazy(lambda s: s.revoke), needs=None, methods=_POST),
    ]


def _metadata_routes(settings: Settings) -> list[Route]:
    """The two documents from which a client learns how to sign in (RFC 9728 and RFC 8414).

    Each speaks of the origin at which it was asked for, so a forged Host misleads only its sender.
    They are never cached, which keeps it so.
    """

    async def resource(request: Request) -> Response:
        origin, path = caller_of(request).origin.decode(), request.path_params["path"]
        bare = MCP_PATHS if request.scope[ROUTE].port else ()
        if path.removesuffix("/") not in (*PREFIXED_MCP_PATHS, *bare):
            raise Problem("not_found", f"MCP is at {CONTROL_PREFIX}/mcp.")
        return json_response(
            {
                "resource": origin + path,
                "authorization_servers": [origin + CONTROL_PREFIX],
                "scopes_supported": list(DEFAULT_SCOPES),  # Clients ask for all that are here.
                "bearer_methods_supported": ["header"],
            }
        )

    async def server(request: Request) -> Response:
        caller = caller_of(request)
        issuer = caller.origin.decode() + CONTROL_PREFIX
        if (console := port_origin(settings, caller, settings.mcp_port)) is None:
            raise Problem(
                "not_found",
                "OAuth needs the console's origin for its consent page, and none is known. Set "
                "[web] domain, or have the edge carry MCP_PORT and send Fly-Forwarded-Port.",
            )
        return json_response(
            {
                "issuer": issuer,
                # A view's service worker can answer for any page on the default origin.
                "authorization_endpoint": console + AUTHORIZE_PATH,
                "token_endpoint": issuer + TOKEN_PATH,
                "registration_endpoint": issuer + REGISTER_PATH,
                "revocation_endpoint": issuer + REVOKE_PATH,
                "scopes_supported": list(TOKEN_SCOPES),
                "response_types_supported": ["code"],
                "response_modes_supported": ["query"],
                "grant_types_supported": ["authorization_code", "refresh_token"],
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": _AUTH_METHODS,
                "revocation_endpoint_auth_methods_supported": _AUTH_METHODS,
                "client_id_metadata_document_supported": True,
                "authorization_response_iss_parameter_supported": True,
            }
        )

    return [
        Route(RESOURCE_METADATA_PATH + "{path:path}", resource, needs=None),
        Route(SERVER_METADATA_PATH, server, needs=None),
    ]
