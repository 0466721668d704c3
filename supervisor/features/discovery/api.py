"""What the supervisor tells about itself: models, providers and its card."""

import asyncio
import hashlib
import json

from starlette.requests import Request
from starlette.responses import Response

from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Resource, Tool, success
from supervisor.api.routes import Route, caller_of, json_route
from supervisor.door.access.principal import Scope
from supervisor.door.addresses import public_origin
from supervisor.door.caller import Caller
from supervisor.feature import Api, Check, Core
from supervisor.features.discovery.feature import Discovery
from supervisor.names import CARD_META_KEY, CARD_PATHS, CARD_TYPE, CATALOG_PATH, SERVER_CARD_PATH
from supervisor.runtime.types import Json

_PUBLIC = {
    "access-control-allow-origin": "*",
    "access-control-allow-methods": "GET",
    "access-control-allow-headers": "Content-Type, If-None-Match",
    "access-control-expose-headers": "ETag",
    "cache-control": "public, max-age=3600",
    "x-content-type-options": "nosniff",
}
_PROVIDER_CURES = {
    "connection_refused": "Start it, or correct its `url`.",
    "dns": "Correct the host in its `url`.",
    "tls": "Check its certificate, or use http:// if it has none.",
    "unauthorized": "Export a valid key, and name that variable in `key_env`.",
    "missing_scopes": "Its key may work, but may not list models. Set [discovery] model.",
    "redirect": "Give its final address as its `url`.",
    "server_error": "Read its log. It may still be loading a model.",
}


def declare(discovery: Discovery, core: Core) -> Api:
    directory, publisher = discovery.directory, discovery.publisher

    def card(caller: Caller) -> Json:
        return publisher.card(public_origin(core.settings, caller))

    async def card_resource(caller: Caller) -> Json:
        return card(caller)

    async def card_page(request: Request) -> Response:
        caller = caller_of(request)
        # The operator's own card may be large, and anyone may ask for it.
        return await asyncio.to_thread(_published, caller, card(caller), CARD_TYPE)

    async def catalog_page(request: Request) -> Response:
        catalog = publisher.catalog(public_origin(core.settings, caller_of(request)))
        return _published(caller_of(request), catalog, "application/ai-catalog+json")

    async def models(asker: object) -> Json:
        return await directory.intelligence()

    async def providers(asker: object) -> Json:
        return {"providers": await directory.report()}

    async def models_list(arguments: Arguments, call: Call) -> Json:
        """List the models that this machine's providers offer."""
        return success(await directory.intelligence())

    async def checks() -> list[Check]:
        return list(map(_check_provider, await directory.report()))

    return Api(
        routes=[
            json_route("/models", models, needs=Scope.READ),
            json_route("/providers", providers, needs=Scope.READ),
            *(Route(path, card_page, needs=None) for path in (*CARD_PATHS, SERVER_CARD_PATH)),
            Route(CATALOG_PATH, catalog_page, needs=None),
        ],
        resources=[
            Resource("supervisor://intelligence", "The models on offer.", models),
            Resource("well-known://mcp-card", "This server's card.", card_resource),
        ],
        greeting_meta=lambda caller: {CARD_META_KEY: card(caller)},
        agent_tools=[Tool(models_list, needs=Scope.AGENT)],
        capabilities={"intelligence": directory.intelligence},
        checks=checks,
    )


def _check_provider(report: Json) -> Check:
    name, reason = f"provider {report['name']}", report["reason"]
    cure = _PROVIDER_CURES.get(reason, "Check that its `url` is the API's, and that it is up.")
    ok = reason in (None, "missing_scopes")
    return Check(name, ok, f"{report['url']}: {reason or 'it answers'}.", cure if reason else "")


def _published(caller: Caller, document: Json, media_type: str) -> Response:
    body = json.dumps(document, indent=2).encode() + b"\n"
    headers = {**_PUBLIC, "etag": f'"{hashlib.sha256(body).hexdigest()[:32]}"'}
    known = caller.fields.get(b"if-none-match", b"")
    if caller.method == "OPTIONS":
        return Response(None, 204, headers)
    if known == b"*" or headers["etag"].encode() in known:
        return Response(None, 304, headers)
    return Response(body, 200, headers, media_type)
