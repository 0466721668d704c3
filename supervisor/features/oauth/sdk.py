"""The MCP SDK's OAuth handlers, fitted to our clients, codes and tokens.

They come from `mcp.server.auth`, which the SDK may change in any release. No other module imports
it, and this one is loaded when an OAuth route is first used.
"""

import base64
import contextlib
import json
import re
import time
from typing import Any, cast
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from mcp.server.auth import provider
from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import AuthenticationError, ClientAuthenticator
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import InvalidRedirectUriError, OAuthClientInformationFull, OAuthToken
from pydantic import AnyUrl
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message

from supervisor.door.access.principal import in_order
from supervisor.door.access.token_store import TokenStore
from supervisor.door.access.tokens import Issued
from supervisor.features.oauth import clients
from supervisor.features.oauth.clients import document_url, is_listed
from supervisor.features.oauth.codes import Authorization, Codes
from supervisor.features.oauth.requests import FORM_TYPE, OAuthError, canonical

Form = dict[str, str]

_CHALLENGE = re.compile(r"[A-Za-z0-9_-]{43}")  # This is a SHA-256 hash in Base64.


async def register(request: Request) -> Response:
    metadata = json.dumps(clients.read_metadata(await request.body())).encode()
    handler = RegistrationHandler(_partly(_Registrar()), ClientRegistrationOptions())
    return await handler.handle(_with_body(request, "application/json", metadata))


async def read_authorization(form: Form, client: clients.OAuthClient) -> Authorization:
    """Check an authorization request, or raise `OAuthError`.

    The SDK would redirect with an error. Anyone can register any redirect, so that would let
    strangers send people anywhere from the owner's address (RFC 9700 section 4.11.2).
    """
    reader = _AuthorizationReader(client)
    query = urlencode(form).encode()
    request = Request({"type": "http", "method": "GET", "query_string": query})
    response = await AuthorizationHandler(_partly(reader)).handle(request)
    if (params := reader.params) is None:
        location = response.headers.get("location")
        said = dict(parse_qsl(urlsplit(location).query)) if location else None
        said = said or json.loads(bytes(response.body))
        raise OAuthError(said["error"], said["error_description"])
    # The SDK takes a missing method for S256, where the standard takes it for plain.
    if "code_challenge_method" not in form or not _CHALLENGE.fullmatch(params.code_challenge):
        raise OAuthError("invalid_request", "The client must use PKCE, with the method S256.")
    return Authorization(
        client=client,
        redirect_uri=str(params.redirect_uri),
        challenge=params.code_challenge,
        state=params.state,
        asked_scopes=frozenset(params.scopes or ()),
        resource=params.resource,
    )


async def token(request: Request, form: Form, store: TokenStore, codes: Codes) -> Response:
    grants = _partly(_Grants(store, codes, form))
    # A grant's scopes are those that the owner ticked. A client that refreshes with the ones that
    # it first asked for is told which it has, where the SDK would refuse it.
    form = {name: value for name, value in form.items() if name != "scope"}
    handler = TokenHandler(grants, _Authenticator(grants))
    return cast(Response, await handler.handle(_with_form(request, form)))


async def revoke(request: Request, form: Form, store: TokenStore, codes: Codes) -> Response:
    grants = _partly(_Grants(store, codes, form))
    form = {name: value for name, value in form.items() if name != "token_type_hint"}
    return await RevocationHandler(grants, _Authenticator(grants)).handle(_with_form(request, form))


class _Client(OAuthClientInformationFull):
    """One of our clients, as the SDK sees it. It looks public, as we check secrets ourselves."""

    ours: clients.OAuthClient

    @classmethod
    def of(cls, client: clients.OAuthClient) -> "_Client":
        return cls(client_id=client.id, token_endpoint_auth_method="none", ours=client)

    def validate_scope(self, requested_scope: str | None) -> list[str] | None:
        """The owner chooses the scopes, so a client may ask for any, and even for unknown ones."""
        return requested_scope.split() if requested_scope else None

    def validate_redirect_uri(self, redirect_uri: AnyUrl | None) -> AnyUrl:
        listed = self.ours.redirect_uris
        if redirect_uri is None and len(listed) == 1:
            return AnyUrl(listed[0])
        if redirect_uri is None or not is_listed(str(redirect_uri), listed):
            raise InvalidRedirectUriError("The redirect_uri is not one that the client registered.")
        return redirect_uri


class _Authenticator(ClientAuthenticator):
    """The SDK compares a client's secret with a stored copy, and we have only its hash."""

    async def authenticate_request(self, request: Request) -> OAuthClientInformationFull:
        client = await super().authenticate_request(request)
        assert isinstance(client, _Client)
        secret = str((await request.form()).get("client_secret", ""))
        scheme, _, login = request.headers.get("authorization", "").partition(" ")
        if scheme == "Basic":
            with contextlib.suppress(ValueError):
                secret = unquote(base64.b64decode(login).decode().partition(":")[2]) or secret
        if not client.ours.accepts(secret):
            raise AuthenticationError("The client_secret is missing or wrong.")
        return client


class _Registrar:
    async def register_client(self, info: OAuthClientInformationFull) -> None:
        """Put our id in place of the SDK's. The SDK then sends `info` to the client."""
        asked = map(str, info.redirect_uris or ())
        info.client_id = clients.register(info.client_name, asked, info.client_secret).id


class _AuthorizationReader:
    """Keeps what the SDK's handler makes of one request."""

    def __init__(self, client: clients.OAuthClient) -> None:
        self._client = _Client.of(client)
        self.params: provider.AuthorizationParams | None = None

    async def get_client(self, client_id: str) -> _Client:
        return self._client

    async def authorize(self, client: _Client, params: provider.AuthorizationParams) -> str:
        self.params = params
        return "/"


class _Grants:
    """Serves one request to the token or the revocation endpoint."""

    def __init__(self, store: TokenStore, codes: Codes, form: Form) -> None:
        self._store = store
        self._codes = codes
        self._form = form

    async def get_client(self, client_id: str) -> _Client | None:
        # A document is not fetched here. The code or the grant says which client it belongs to.
        is_url = document_url(client_id) is not None
        client = clients.OAuthClient(client_id) if is_url else clients.registered(client_id)
        return _Client.of(client) if client else None

    async def load_authorization_code(
        self, client: _Client, code: str
    ) -> provider.AuthorizationCode | None:
        if (consent := self._codes.find(code)) is None:
            return None
        return provider.AuthorizationCode(
            code=code,
            scopes=in_order(consent.scopes),
            expires_at=consent.expires,
            client_id=consent.asked.client.id,
            code_challenge=consent.asked.challenge,
            redirect_uri=AnyUrl(consent.asked.redirect_uri),
            # OAuth 2.1 lets a token request leave its redirect out. One that is sent must match.
            redirect_uri_provided_explicitly="redirect_uri" in self._form,
        )

    async def exchange_authorization_code(
        self, client: _Client, code: provider.AuthorizationCode
    ) -> OAuthToken:
        if (consent := self._codes.find(code.code)) is None:
            raise OAuthError("invalid_grant", "The code has expired.")
        self._check_resource(consent.audience)
        return _token_response(await self._codes.redeem(consent))

    async def load_refresh_token(
        self, client: _Client, secret: str
    ) -> provider.RefreshToken | None:
        grant = self._store.by_refresh(secret)
        if grant is None or grant.client is None:
            return None
        return provider.RefreshToken(
            token=secret,
            client_id=grant.client.id,
            scopes=in_order(grant.scopes),
            resource=grant.client.audience,
            subject=grant.id,
        )

    async def exchange_refresh_token(
        self, client: _Client, refresh: provider.RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        self._check_resource(refresh.resource)
        if (issued := await self._store.rotate(refresh.token)) is None:
            raise OAuthError("invalid_grant", "The refresh token was used before. Connect again.")
        return _token_response(issued)

    async def load_access_token(self, secret: str) -> provider.AccessToken | None:
        grant = self._store.by_access(secret)
        if grant is None or grant.client is None:
            return None
        return provider.AccessToken(
            token=secret, client_id=grant.client.id, scopes=[], subject=grant.id
        )

    async def revoke_token(self, token: provider.AccessToken | provider.RefreshToken) -> None:
        if token.subject and self._store.works(token.subject):
            await self._store.revoke(token.subject)

    def _check_resource(self, audience: str | None) -> None:
        if (resource := self._form.get("resource")) and canonical(resource) != audience:
            raise OAuthError("invalid_target", "Consent was given for another resource.")


def _token_response(issued: Issued) -> OAuthToken:
    return OAuthToken(
        access_token=issued.access_secret,
        refresh_token=issued.refresh_secret,
        expires_in=max(0, issued.token.access_expires - int(time.time())),
        scope=" ".join(in_order(issued.token.scopes)),
    )


def _with_form(request: Request, form: Form) -> Request:
    return _with_body(request, FORM_TYPE, urlencode(form).encode())


def _with_body(request: Request, content_type: str, body: bytes) -> Request:
    """Return a request with another body, so that the SDK parses only what we have read."""

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    headers = [pair for pair in request.scope["headers"] if pair[0] == b"authorization"]
    headers.append((b"content-type", content_type.encode()))
    return Request({"type": "http", "method": "POST", "headers": headers}, receive)


def _partly(methods: object) -> provider.OAuthAuthorizationServerProvider[Any, Any, Any]:
    """Each handler calls only a few of a provider's methods, and is given only those."""
    return cast(provider.OAuthAuthorizationServerProvider[Any, Any, Any], methods)
