"""The OAuth server's parts, put together. Making it reads files, so do that in a thread."""

import time

from starlette.requests import Request
from starlette.responses import Response

from supervisor.agent.lifecycle import Agent
from supervisor.door.access.token_store import TokenStore
from supervisor.features.oauth import sdk
from supervisor.features.oauth.codes import Codes
from supervisor.features.oauth.consent import ConsentEndpoint
from supervisor.features.oauth.requests import (
    FORM_TYPE,
    OAuthError,
    read_form,
)
from supervisor.runtime.lifetime import Lifetime
from supervisor.settings.model import Settings


class Server:
    def __init__(
        self, settings: Settings, store: TokenStore, agent: Agent, lifetime: Lifetime
    ) -> None:
        self._store = store
        self._codes = Codes(store, time.time)
        self.consent = ConsentEndpoint(settings, self._codes, agent, lifetime)

    async def register(self, request: Request) -> Response:
        response = await sdk.register(request)
        response.headers["cache-control"] = "no-store"
        return response

    async def token(self, request: Request) -> Response:
        return await sdk.token(request, await _posted_form(request), self._store, self._codes)

    async def revoke(self, request: Request) -> Response:
        return await sdk.revoke(request, await _posted_form(request), self._store, self._codes)


async def _posted_form(request: Request) -> dict[str, str]:
    if not request.headers.get("content-type", "").lower().startswith(FORM_TYPE):
        raise OAuthError("invalid_request", f"Send the parameters as {FORM_TYPE}.")
    return read_form(await request.body())
