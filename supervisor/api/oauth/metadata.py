"""The two documents from which a client learns how to sign in (RFC 9728 and RFC 8414).

Each speaks of the origin at which it was asked for, so a forged Host misleads only its sender.
They are never cached, which keeps it so.
"""

from starlette.requests import Request
from starlette.responses import Response

from supervisor.api.oauth import paths
from supervisor.api.oauth.origins import PREFIXED_MCP_PATHS
from supervisor.api.routes import Route, caller_of, json_response
from supervisor.door.access.principal import DEFAULT_SCOPES, TOKEN_SCOPES
from supervisor.door.access.sign_in_paths import MCP_PATHS, RESOURCE_METADATA_PATH
from supervisor.door.addresses import port_origin
from supervisor.names import CONTROL_PREFIX, ROUTE
from supervisor.runtime.errors import Problem
from supervisor.settings.model import Settings

_AUTH_METHODS = ["none", "client_secret_post", "client_secret_basic"]


def routes(settings: Settings) -> list[Route]:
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
                "authorization_endpoint": console + paths.AUTHORIZE_PATH,
                "token_endpoint": issuer + paths.TOKEN_PATH,
                "registration_endpoint": issuer + paths.REGISTER_PATH,
                "revocation_endpoint": issuer + paths.REVOKE_PATH,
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
        Route(paths.SERVER_METADATA_PATH, server, needs=None),
    ]
