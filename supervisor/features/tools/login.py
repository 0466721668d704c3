"""One server's OAuth login: making it, using it and ending it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

import httpx

from supervisor.features.tools.credentials import Secrets
from supervisor.features.tools.location import Location
from supervisor.features.tools.login_store import LoginStore
from supervisor.protocol.mcp.http_endpoint import Credentials
from supervisor.runtime.errors import SupervisorError
from supervisor.settings.model import ServerSettings

if TYPE_CHECKING:
    from supervisor.features.tools.oauth import LoginClient

_BEARER = "Bearer "


class Login:
    """Its methods raise `SupervisorError`. Tokens are bound to the server's name and its URL."""

    def __init__(
        self,
        settings: ServerSettings,
        store: LoginStore,
        secrets: Secrets,
        locate: Callable[[], Awaitable[Location]],
    ) -> None:
        self._settings = settings
        self._store = store
        self._secrets = secrets
        self._locate = locate
        self._client: LoginClient | None = None

    async def start(self, redirect_port: int) -> tuple[str, str]:
        """Return the URL to open in a browser, and the `state` that its callback will have."""
        client = await self._client_at(await self._locate())
        return await client.start(redirect_port)

    async def finish(self, callback_url: str) -> list[str]:
        """Store the tokens that a callback stands for, and return their scopes."""
        location = await self._locate()
        scopes = await (await self._client_at(location)).finish(callback_url)
        await self._store.forget(self._settings.name, but_for_url=str(location.url))
        return scopes

    async def revoke(self) -> bool:
        """Drop the tokens, and return whether the authorization server has revoked them too."""
        try:
            return await (await self._client_at(await self._locate())).revoke()
        except SupervisorError:
            return False

    async def credentials(self, location: Location, others: Credentials) -> Credentials:
        """What a connection to `location` sends: our access token, beside the `others`."""
        return _Bearer(await self._client_at(location), others)

    async def _client_at(self, location: Location) -> "LoginClient":
        make_client = await asyncio.to_thread(_load_client_class)
        if self._client is None or self._client.location.url != location.url:
            self._client = make_client(self._settings, location, self._store, self._secrets)
        self._client.location = location
        return self._client


class _Bearer:
    expire = True

    def __init__(self, client: "LoginClient", others: Credentials) -> None:
        self._client = client
        self._others = others

    async def headers(self) -> Mapping[str, str]:
        token = await self._client.access_token()
        return {**await self._others.headers(), "authorization": _BEARER + token}

    async def renew(self, refusal: httpx.Response, sent: Mapping[str, str], *, again: bool) -> bool:
        token = sent["authorization"].removeprefix(_BEARER)
        return await self._client.replace(token, refusal, again=again)


def _load_client_class() -> type["LoginClient"]:
    """The SDK's OAuth client takes time and memory, which a supervisor with no login is spared."""
    from supervisor.features.tools.oauth import LoginClient

    return LoginClient
