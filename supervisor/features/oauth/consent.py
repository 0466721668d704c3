"""Asking the owner whether a client may connect, and turning a yes into a code.

Nothing is kept between the steps. The client's request stays in the page's URL, and the page sends
it with each call, so the owner may take any time over it, even across a restart.
"""

import json
import time
from itertools import combinations

from starlette.requests import Request
from starlette.responses import Response

from supervisor.agent.lifecycle import Agent
from supervisor.api.routes import caller_of, json_response, principal_of
from supervisor.api.tokens import scope_warnings
from supervisor.door.access.principal import DEFAULT_SCOPES, TOKEN_SCOPES, Principal, Scope
from supervisor.features.oauth import clients, sdk
from supervisor.features.oauth.clients import (
    ClientDocuments,
    destination,
    document_url,
    with_parameters,
)
from supervisor.features.oauth.codes import GRANT_DAYS, Authorization, Codes, Consent
from supervisor.features.oauth.page import ConsentPage
from supervisor.features.oauth.requests import OAuthError, OwnOrigins, read_form
from supervisor.names import ROUTE
from supervisor.runtime.errors import Problem
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.types import Json
from supervisor.settings.model import Settings

_MEANINGS = {
    Scope.READ: "See status, history, events, questions, diffs and usage.",
    Scope.RUN: "Give the agent tasks, cancel them, and call its tools.",
    Scope.ANSWER: "Answer the agent's questions and approve its requests in your place.",
    Scope.WORKSPACE: "Read and change files, run commands, and open and share apps.",
    Scope.ADMIN: "Make and revoke tokens, and restart or stop the agent.",
}
_EVERY_SCOPE = "With every scope, it can do all that you can."


class ConsentEndpoint:
    def __init__(self, settings: Settings, codes: Codes, agent: Agent, lifetime: Lifetime) -> None:
        self._settings = settings
        self._codes = codes
        self._agent = agent
        self._lifetime = lifetime
        self._documents = ClientDocuments()
        self._page = ConsentPage()

    async def page(self, request: Request) -> Response:
        """Serve the page to anyone. What can be checked without a fetch is checked at once."""
        origins = self._origins(request)
        try:
            form = read_form(caller_of(request).query)
            if document_url(form.get("client_id", "")) is None:
                origins.audience((await self._read(form, origins)).resource)
        except OAuthError as refusal:
            return self._page.response(refusal)
        return self._page.response()

    async def answer(self, request: Request) -> Response:
        """Describe the request in the query. A POST allows it, with the scopes in its body."""
        caller, origins = caller_of(request), self._origins(request)
        if caller.foreign_origin is not None:
            raise Problem("origin_not_allowed", "Only the consent page can give consent.")
        # The owner is here, and an exit for idleness would lose the code before it is redeemed.
        self._lifetime.active_at = time.monotonic()
        giver = principal_of(request)
        asked = await self._read(read_form(caller.query), origins)
        audience, issuer = origins.audience(asked.resource)

        def redirect(**outcome: str) -> str:
            uri = asked.redirect_uri
            return with_parameters(uri, **outcome, state=asked.state, iss=issuer)

        if request.method != "POST":
            more = {"resource": audience, "denyUrl": redirect(error="access_denied")}
            return json_response(self._describe(asked, giver) | more)
        scopes = _ticked(await request.body())
        for scope in scopes:
            giver.require(scope, f"Giving out {scope}")
        code = self._codes.make(Consent(asked=asked, audience=audience, scopes=scopes, giver=giver))
        return json_response({"url": redirect(code=code)})

    def _origins(self, request: Request) -> OwnOrigins:
        if request.scope[ROUTE].port is None:
            detail = "Views share this origin. Consent is given on the console's origin."
            raise Problem("port_not_allowed", detail)
        return OwnOrigins(self._settings, caller_of(request))

    async def _read(self, form: dict[str, str], origins: OwnOrigins) -> Authorization:
        ident = form.get("client_id", "")
        if url := document_url(ident):
            _refuse_a_view(ident, origins)
            client = await self._documents.client(url)
        elif registered := clients.registered(ident):
            client = registered
        else:
            detail = (
                "The client is not registered here. Remove this server from it and add it anew."
            )
            raise OAuthError("invalid_client", detail)
        asked = await sdk.read_authorization(form, client)
        _refuse_a_view(asked.redirect_uri, origins)
        return asked

    def _describe(self, asked: Authorization, giver: Principal) -> Json:
        kind, place = destination(asked.redirect_uri)
        url = document_url(asked.client.id)
        # A client may ask for less than the default. More is for the owner to tick.
        ticked = [each for each in DEFAULT_SCOPES if each in asked.asked_scopes] or DEFAULT_SCOPES
        scopes = [
            {
                "name": scope,
                "meaning": _MEANINGS[scope],
                "asked": scope in asked.asked_scopes,
                "ticked": scope in ticked,
            }
            for scope in TOKEN_SCOPES
            if scope in giver.scopes
        ]
        return {
            "client": {"name": asked.client.name, "publisher": url and url.raw_host.decode()},
            "redirect": {"kind": kind, "place": place, "uri": asked.redirect_uri},
            "scopes": scopes,
            "warnings": self._warnings(),
            "days": GRANT_DAYS,
        }

    def _warnings(self) -> dict[str, list[str]]:
        """Return the warnings for each choice of scopes, by its names joined with spaces."""
        warnings = {" ".join(TOKEN_SCOPES): [_EVERY_SCOPE]}
        for count in range(1, len(TOKEN_SCOPES)):
            for choice in combinations(TOKEN_SCOPES, count):
                warnings[" ".join(choice)] = scope_warnings(self._settings, self._agent, choice)
        return warnings


def _refuse_a_view(uri: str, origins: OwnOrigins) -> None:
    if origins.may_be_a_view(uri):
        raise OAuthError(
            "unauthorized_client",
            "The client is at one of this machine's own addresses, so it may be the agent's. A "
            "page that the agent serves cannot be given a token in this way.",
        )


def _ticked(body: bytes) -> frozenset[Scope]:
    try:
        scopes = frozenset(map(Scope, json.loads(body)["scopes"]))
    except (ValueError, LookupError, TypeError, RecursionError):
        scopes = frozenset()
    if not scopes or not scopes.issubset(TOKEN_SCOPES):
        names = ", ".join(TOKEN_SCOPES)
        raise OAuthError("invalid_scope", f'Send {{"scopes": […]}} with some of: {names}.')
    return scopes
