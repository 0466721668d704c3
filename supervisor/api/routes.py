"""The control flow's routes: Starlette's, each with the scope that it needs."""

import json
from collections.abc import Awaitable, Callable, Collection

from starlette import routing, types
from starlette.requests import Request
from starlette.responses import Response

from supervisor.api.secrets import Conceal
from supervisor.door.access.principal import ANY_TOKEN, Need, Principal, Scope, no_token
from supervisor.door.caller import Caller
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Json

READS = ("GET", "HEAD", "OPTIONS")
CALLER = "supervisor.caller"  # This and the next two are keys on the ASGI scope.
PRINCIPAL = "supervisor.principal"
CONCEAL = "supervisor.conceal"
# For a file that is not ours. A page that ran on this origin could drive the supervisor.
NEVER_A_PAGE = {
    "content-type": "application/octet-stream",
    "x-content-type-options": "nosniff",
    "content-security-policy": "default-src 'none'; sandbox",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Route(routing.Route):
    """`needs` has no default, so that no route is open by an oversight. None opens it to anyone."""

    def __init__(
        self,
        path: str,
        endpoint: Callable[[Request], Awaitable[Response]],
        *,
        needs: Need | None,
        methods: Collection[str] = READS,
    ) -> None:
        super().__init__(path, endpoint, methods=methods)
        self.needs = needs
        self._allowed = ", ".join(method for method in methods if method != "OPTIONS")

    async def handle(self, scope: types.Scope, receive: types.Receive, send: types.Send) -> None:
        if self.needs is not None:
            if not scope[PRINCIPAL].may(ANY_TOKEN):
                raise no_token()
            if self.needs != ANY_TOKEN:
                scope[PRINCIPAL].require(self.needs, self.path_format)
        if scope["method"] not in (self.methods or ()):
            detail = f"{self.path_format} takes {self._allowed}."
            raise Problem("method_not_allowed", detail, {"allow": self._allowed})
        await self.app(scope, receive, send)


def json_route(path: str, content: Callable[[Request], Awaitable[Json]], *, needs: Scope) -> Route:
    async def endpoint(request: Request) -> Response:
        return json_response(await content(request), conceal=request.scope[CONCEAL])

    return Route(path, endpoint, needs=needs)


def json_response(content: Json, status: int = 200, conceal: Conceal = bytes) -> Response:
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
    return Response(
        conceal(json.dumps(content).encode()) + b"\n", status, headers, "application/json"
    )


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope[CALLER]
    return caller


def principal_of(request: Request) -> Principal:
    principal: Principal = request.scope[PRINCIPAL]
    return principal
