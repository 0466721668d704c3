"""Signing a browser in to the console by a one-time code, and telling a caller who they are."""

import json
import logging
import time

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.api.routes import Route, json_response, principal_of
from supervisor.api.tokens import ScopeNames, Warnings
from supervisor.door.access.codes import CODE_SECONDS, Codes
from supervisor.door.access.principal import ANY_TOKEN, CHALLENGE, Principal, Scope, in_order
from supervisor.door.access.sign_in_paths import SIGN_IN_PATH, SIGN_OUT_PATH
from supervisor.door.access.token_store import TokenStore
from supervisor.door.access.tokens import Token
from supervisor.door.addresses import console_url
from supervisor.runtime.errors import Problem, StorageError, SupervisorError
from supervisor.runtime.textfile import printable
from supervisor.runtime.types import Json, timestamp
from supervisor.settings.model import Settings

log = logging.getLogger(__name__)

_SIGN_IN_SECONDS = 30 * 24 * 3600


class _NewCode(Arguments):
    scopes: ScopeNames | None = Field(None, description="By default, all that you have.")


class SignIn:
    def __init__(self, settings: Settings, tokens: TokenStore | None, warnings: Warnings) -> None:
        """`tokens` is None in local mode."""
        self._settings = settings
        self._tokens = tokens
        self._warnings = warnings
        self._codes = Codes(time.time)

    def routes(self) -> list[Route]:
        return [
            Route("/whoami", self._whoami, needs=ANY_TOKEN),
            Route(SIGN_IN_PATH, self._sign_in, needs=None, methods=("POST",)),
            Route(SIGN_OUT_PATH, self._sign_out, needs=ANY_TOKEN, methods=("POST",)),
        ]

    def tool(self) -> Tool:
        # An OAuth client's token is good at one URL, and must not buy one that is good at all.
        return Tool(self.console_code, _NewCode, needs=Scope.READ, for_oauth_clients=False)

    async def console_code(self, arguments: _NewCode, call: Call) -> Json:
        """Make a URL that opens the console signed in. It works once, and for two minutes.
        The code by itself can be typed into the sign-in form."""
        if (url := console_url(self._settings, call.caller)) is None:
            raise SupervisorError(
                "The console needs an origin apart from the views', and this address has none. "
                "Set [web] domain, or call through an edge that sends Fly-Forwarded-Port."
            )
        if self._tokens is None:
            if arguments.scopes:
                raise SupervisorError("In local mode there are no scopes. Set SUPERVISOR_TOKEN.")
            return success({"code": None, "url": url, "expiresAt": None})
        scopes = frozenset(map(Scope, arguments.scopes or call.principal.scopes))
        code, pending = self._codes.make(call.principal, scopes)
        expires = timestamp(pending.expires)
        return success({"code": code, "url": f"{url}#code={code}", "expiresAt": expires})

    async def _whoami(self, request: Request) -> Response:
        principal = principal_of(request)
        token = self._token_of(principal)
        return json_response(
            {
                "id": principal.token_id,
                "name": token.name if token else principal.name,
                "scopes": in_order(principal.scopes),
                "expiresAt": token and timestamp(token.expires),
                "warnings": self._warnings(principal.scopes),
            }
        )

    async def _sign_in(self, request: Request) -> Response:
        code, device, had = _fields_in(await request.body())
        pending = self._codes.redeem(code)
        if pending is None or self._tokens is None:
            detail = (
                f"That code is wrong, used or over {CODE_SECONDS} s old, or another Machine made "
                "it. Get a new one with `supervisor console`."
            )
            raise Problem("unauthorized", detail, CHALLENGE)
        maker = self._token_of(pending.maker)
        whose = maker.name if maker else pending.maker.name
        name = whose if maker and maker.sign_in else f"{whose}'s console"
        try:
            token, secret, _ = await self._tokens.issue(
                name,
                pending.scopes,
                _SIGN_IN_SECONDS,
                pending.maker,
                sign_in=True,
                device=printable(device)[:64] or None,
                replacing=self._tokens.by_access(had),
            )
        except (Problem, StorageError):
            raise
        except SupervisorError as error:
            raise Problem("storage_failed", str(error)) from None
        log.info("%s signed in", token.principal.name)
        scopes, expires = in_order(token.scopes), timestamp(token.expires)
        return json_response(
            {"id": token.id, "token": secret, "scopes": scopes, "expiresAt": expires}
        )

    async def _sign_out(self, request: Request) -> Response:
        if (token := self._token_of(principal_of(request))) is None or self._tokens is None:
            detail = "Only a named token can end itself. SUPERVISOR_TOKEN ends when you change it."
            raise Problem("bad_request", detail)
        await self._tokens.sign_out(token.id)
        log.info("%s signed out", token.principal.name)
        return json_response({"revoked": True})

    def _token_of(self, principal: Principal) -> Token | None:
        return self._tokens.get(principal.token_id) if self._tokens and principal.token_id else None


def _fields_in(body: bytes) -> list[str]:
    """The code, the device's name, and the token that it has had so far."""
    try:
        given = json.loads(body)
        fields = [given["code"], given.get("device") or "", given.get("replaces") or ""]
    except (ValueError, RecursionError, TypeError, KeyError):
        fields = [None]
    if not all(isinstance(each, str) for each in fields):
        raise Problem("bad_request", 'Send a JSON object like {"code": "…"}.')
    return fields
