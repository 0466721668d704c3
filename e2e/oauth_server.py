"""An MCP server behind OAuth, with the SDK's own authorization server: `oauth_server.py PORT`.

Its user agrees to everything. A refresh token works once. /control shows and changes its state.
"""

import secrets
import sys
import time

import anyio
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from starlette.responses import JSONResponse

PORT = int(sys.argv[1])
ORIGIN = f"http://127.0.0.1:{PORT}"

state = {"lifetime": 3600, "denies": None, "refreshes": 0, "notes": [], "issued": []}
clients, codes, access, refresh = {}, {}, {}, {}


def issue(grant):
    fields = {"client_id": grant.client_id, "scopes": grant.scopes, "resource": grant.resource}
    first, second = secrets.token_hex(16), secrets.token_hex(16)
    access[first] = AccessToken(token=first, **fields)
    refresh[second] = RefreshToken(token=second, **fields)
    state["issued"] += [first, second]
    return OAuthToken(
        access_token=first,
        refresh_token=second,
        expires_in=state["lifetime"],
        scope=" ".join(grant.scopes),
    )


class Provider:
    async def get_client(self, client_id):
        return clients.get(client_id)

    async def register_client(self, client):
        clients[client.client_id] = client

    async def authorize(self, client, params):
        back = str(params.redirect_uri)
        if why := state["denies"]:
            denial = {"error": "access_denied", "error_description": why}
            return construct_redirect_uri(back, state=params.state, **denial)
        code = secrets.token_hex(16)
        codes[code] = AuthorizationCode(
            code=code,
            client_id=client.client_id,
            expires_at=time.time() + 600,
            **params.model_dump(exclude={"state"}),
        )
        return construct_redirect_uri(back, code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return codes.get(code)

    async def exchange_authorization_code(self, client, code):
        return issue(codes.pop(code.code))

    async def load_refresh_token(self, client, token):
        return refresh.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        state["refreshes"] += 1
        await anyio.sleep(0.2)  # Other calls have time to want a refresh too.
        return issue(token)

    async def load_access_token(self, token):
        return access.get(token)

    async def revoke_token(self, token):
        access.clear()
        refresh.clear()


server = MCPServer(
    "notes",
    auth_server_provider=Provider(),
    auth=AuthSettings(
        issuer_url=ORIGIN,
        resource_server_url=f"{ORIGIN}/mcp",
        validate_token_resource=True,
        required_scopes=["notes"],
        client_registration_options=ClientRegistrationOptions(enabled=True),
        revocation_options=RevocationOptions(enabled=True),
    ),
)


@server.tool()
def add_note(text: str) -> dict[str, str]:
    """Add a note."""
    state["notes"].append(text)
    return {"added": text}


@server.tool()
def show_tokens() -> dict[str, list[str]]:
    """Show the caller's own tokens."""
    return {"tokens": [get_access_token().token, *refresh]}


@server.custom_route("/control", methods=["POST"])
async def control(request):
    changes = await request.json()
    for name in changes.pop("forget", ()):
        {"access": access, "refresh": refresh}[name].clear()
    state.update(changes)
    return JSONResponse(state | {"live": len(access) + len(refresh)})


server.run("streamable-http", host="127.0.0.1", port=PORT)
