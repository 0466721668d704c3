"""The MCP SDK's OAuth client, with our store, our vetting of addresses and our words for errors.

No other module imports `mcp.client.oauth`.
"""

import contextlib
from collections.abc import Iterator, Sequence

import httpx
import httpx2
from mcp.client import oauth

from supervisor.features.tools.credentials import Secrets, secret_in
from supervisor.features.tools.location import Location
from supervisor.features.tools.login_store import LoginStore
from supervisor.names import NAME, VERSION
from supervisor.protocol import sse
from supervisor.protocol.hops import HopChecker
from supervisor.protocol.mcp.http_endpoint import Unauthorized
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import StorageError, SupervisorError
from supervisor.runtime.fetch import DownloadFailed, fetch, read_body, same_origin
from supervisor.settings.model import ServerSettings
from supervisor.settings.servers import OAuthSettings

_SESSION = "command line"  # The SDK ties a login to a browser's session, and ours have none.
_REQUEST_SECONDS = 30.0
_DOCUMENT_BYTES = 256 * 1024
_REFUSED_HOPS = {
    "own_port": "it leads to the supervisor's own port",
    "private_address": "a public server may not lead to a private address",
}


class LoginClient:
    """The tokens for one server at one URL. The SDK makes one refresh at a time."""

    def __init__(
        self, server: ServerSettings, location: Location, store: LoginStore, secrets: Secrets
    ) -> None:
        assert server.oauth is not None
        self.location = location
        self._server = server
        self._secrets = secrets
        self._url = url = str(location.url)
        self._challenge: oauth.Challenge | None = None  # The next login must answer this one.
        app = oauth.OAuthApp(
            NAME,
            store=_Records(store, server.name, url),
            server_settings={url: _sdk_settings(server.oauth)},
            steps=_Steps(self, server.oauth.client_id),
            http_client_factory=lambda: httpx2.AsyncClient(
                transport=_VettedTransport(self), headers={"user-agent": f"{NAME}/{VERSION}"}
            ),
        )
        with _for_the_operator(self._secrets):
            self._auth = app.auth(url, user_id=server.name)

    async def start(self, redirect_port: int) -> tuple[str, str]:
        redirect = f"http://127.0.0.1:{redirect_port}/{{issuer_hash}}/callback"
        with _for_the_operator(self._secrets):
            request = await self._auth.start_authorization(
                self._challenge, session_id=_SESSION, redirect_uri=redirect
            )
        added = self._server.oauth.parameters if self._server.oauth else {}
        url = str(httpx.URL(request.url).copy_merge_params(added)) if added else request.url
        return url, request.state

    async def finish(self, callback_url: str) -> list[str]:
        with _for_the_operator(self._secrets):
            await self._auth.finish_authorization(callback_url, session_id=_SESSION)
            self._challenge = None
            return list((await self._auth.status()).scopes)

    async def revoke(self) -> bool:
        self._challenge = None
        with _for_the_operator(self._secrets):
            return await self._auth.delete_tokens()

    async def access_token(self) -> str:
        """Refresh the token if it is about to expire. Raises `Unauthorized` or `CallFailed`."""
        with self._for_the_agent():
            return await self._kept_secret(await self._auth.get_access_token())

    async def replace(self, token: str, refusal: httpx.Response, *, again: bool) -> bool:
        """Replace a refused token. Return False if the refusal is not about the token."""
        response = httpx2.Response(refusal.status_code, headers=refusal.headers.raw)
        challenge = oauth.Challenge.from_response(response, self._url)
        if challenge is None:
            return False
        with self._for_the_agent(challenge):
            if again:
                reason = "insufficient_scope" if challenge.insufficient_scope else "token_rejected"
                raise oauth.AuthorizationRequiredError(reason=reason)
            new = await self._auth.get_access_token(rejected_token=token, challenge=challenge)
            await self._kept_secret(new)
        return True

    async def vet(self, url: httpx.URL, hops: HopChecker) -> str | None:
        """Return the address for a URL that the server has named, or None to use the proxy."""
        if same_origin(url, self.location.url):
            return self.location.address
        origin = f"{url.scheme}://{url.netloc.decode()}"
        try:
            return await (hops(url) if self._server.card else hops.unless_proxied(url))
        except DownloadFailed as error:
            if why := _REFUSED_HOPS.get(error.reason):
                raise oauth.OAuthError(f"{origin} is refused: {why}", reason="unsafe_url") from None
            raise _unreachable(url, error) from None

    async def _kept_secret(self, token: str) -> str:
        if not self._secrets.knows(token):
            tokens = await self._auth.get_tokens()
            client_secret = tokens.client.client_secret if tokens and tokens.client else None
            self._secrets.learn(token, tokens.refresh_token if tokens else None, client_secret)
        return token

    @contextlib.contextmanager
    def _for_the_agent(self, challenge: oauth.Challenge | None = None) -> Iterator[None]:
        """The SDK's messages may quote a server, so only its word for the reason is passed on."""
        try:
            yield
        except oauth.OAuthUnavailableError as error:
            why = error.reason.replace("_", " ")
            raise CallFailed(f"Its login cannot be refreshed just now ({why}).") from None
        except oauth.OAuthError as error:
            self._challenge = challenge or self._challenge
            states = {
                "no_tokens": "It needs a login",
                "insufficient_scope": "Its login lacks a scope that it wants",
            }
            state = states.get(error.reason, "Its login has lapsed")
            cure = f"supervisor login {self._server.name}"
            raise Unauthorized(f"{state}. The operator must run `{cure}`.") from None


class _Steps(oauth.OAuthSteps):
    def __init__(self, owner: LoginClient, client_id: str | None) -> None:
        self._owner = owner
        self._client_id = client_id

    async def discover(self, ctx: oauth.StepContext, /) -> oauth.Discovery:
        """Vet the issuer's endpoints as hops that come after it, even the one for the browser."""
        discovery = await super().discover(ctx)
        server, hops = discovery.authorization_server, self._owner.location.hops.branch()
        await self._owner.vet(httpx.URL(server.issuer), hops)
        for endpoint in (
            server.authorization_endpoint,
            server.token_endpoint,
            server.registration_endpoint,
            server.revocation_endpoint,
        ):
            if endpoint:
                await self._owner.vet(httpx.URL(endpoint), hops.branch())
        return discovery

    async def get_client(
        self, ctx: oauth.StepContext, discovery: oauth.Discovery, scopes: Sequence[str], /
    ) -> oauth.RegisteredClient:
        """A client with no secret can be used with whichever issuer the server names."""
        if self._client_id and ctx.settings.client is None:
            issuer = discovery.authorization_server.issuer
            return oauth.RegisteredClient(issuer=issuer, client_id=self._client_id)
        return await super().get_client(ctx, discovery, scopes)


class _VettedTransport(httpx2.AsyncBaseTransport):
    """Carries the SDK's requests, each to an address that has just been vetted."""

    def __init__(self, owner: LoginClient) -> None:
        self._owner = owner

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, body = httpx.URL(str(request.url)), await request.aread()
        address = await self._owner.vet(url, self._owner.location.hops.branch())
        try:
            async with fetch(
                url, request.headers, timeout=_REQUEST_SECONDS, body=body or None, address=address
            ) as response:
                content = b""
                if sse.MEDIA_TYPE not in response.headers.get("content-type", ""):
                    with contextlib.suppress(DownloadFailed):  # What is that large is no metadata.
                        content = await read_body(response, _DOCUMENT_BYTES)
        except DownloadFailed as error:
            raise _unreachable(url, error) from None
        headers = [pair for pair in response.headers.raw if b"content-" not in pair[0].lower()]
        return httpx2.Response(response.status_code, headers=headers, content=content)


class _Records:
    """One server's part of the store, as the SDK's `OAuthStore`."""

    def __init__(self, store: LoginStore, server: str, url: str) -> None:
        self._store = store
        self._server = server
        self._url = url

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        return await self._store.get(str(key))

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self._store.swap(
            str(key), expected, value, server=self._server, url=self._url, ttl=ttl
        )


def _sdk_settings(settings: OAuthSettings) -> oauth.ServerSettings:
    client = None
    if settings.client_id and settings.issuer:
        secret = settings.client_secret_env and secret_in(settings.client_secret_env)
        client = oauth.RegisteredClient(
            issuer=settings.issuer, client_id=settings.client_id, client_secret=secret
        )
    return oauth.ServerSettings(client=client, issuer=settings.issuer, scopes=settings.scopes)


def _unreachable(url: httpx.URL, error: DownloadFailed) -> oauth.OAuthError:
    message = f"{url.netloc.decode()} cannot be reached: {error}"
    return oauth.OAuthUnavailableError(message, reason=error.reason)


@contextlib.contextmanager
def _for_the_operator(secrets: Secrets) -> Iterator[None]:
    try:
        yield
    except oauth.PreRegistrationRequiredError as error:
        raise SupervisorError(
            f"{error.issuer} does not let clients register themselves. Register one there, with "
            f'the redirect URI {error.redirect_uri}, and set: oauth = {{ client_id = "…", '
            f'client_secret_env = "VARIABLE", issuer = "{error.issuer}" }}'
        ) from None
    except oauth.OAuthError as error:
        if isinstance(error.__cause__, StorageError):
            raise error.__cause__ from None
        # The SDK's advice names its own Python arguments, which an operator cannot set.
        parts = [part for part in str(error).split(". ") if "ServerSettings" not in part]
        if error.reason == "insecure_server_url":
            parts.append("OAuth needs https, except on this machine")
        if error.description:
            parts.append(f"It said: {error.description.rstrip('.')}")
        said = secrets.redactor.text(". ".join(parts))[:1000]
        raise SupervisorError(f"The login failed. {said}.") from None
