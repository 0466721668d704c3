"""Requests to the Machines API: paced to its rate limits, and repeated where that is safe."""

import asyncio
import contextlib
import functools
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from supervisor.fleet.errors import ApiError, ApiUnavailable, FleetError, OutcomeUnknown
from supervisor.runtime.redaction import Redactor
from supervisor.runtime.tasks import TokenBucket
from supervisor.runtime.types import Json

T = TypeVar("T")

DEFAULT_URL = "https://api.machines.dev"

_PER_SECOND, _BURST = 1, 3  # Fly allows this much for each action on each app or Machine.
_PAUSES = (1, 2, 4, 8, 15, 30)  # The seconds between the tries of one request.
_NEW_APP_PAUSES = _PAUSES[:4]
_TIMEOUT = httpx.Timeout(90, connect=10)  # Fly's own `wait` lasts up to 60 s.
_NO_CAPACITY = ("insufficient_capacity", "volume_placement_capacity")
_MAX_QUOTED = 300

_adapter = functools.cache(TypeAdapter[Any])


class MachinesApi:
    """A path is what follows `/v1`. No error that is raised here holds a secret."""

    def __init__(self, http: httpx.AsyncClient, origin: str, token: str) -> None:
        self._http = http
        self._origin = origin
        # A token that is pasted from flyctl brings its own scheme.
        self._authorization = (
            token if token.startswith(("FlyV1 ", "Bearer ")) else f"Bearer {token}"
        )
        self._buckets: dict[tuple[str, str], TokenBucket] = {}
        self._new_apps: set[str] = set()

    def note_new_app(self, app: str) -> None:
        """Put up with the 404 or 401 that Fly may give for a moment after it has made an app."""
        self._new_apps.add(app)

    async def get(
        self,
        shape: type[T],
        path: str,
        query: Mapping[str, str] | None = None,
        *,
        repeat: bool = True,
    ) -> T:
        return self._parse(shape, await self.send("GET", path, query=query, repeat=repeat))

    async def post(self, shape: type[T], path: str, body: Json, *, repeat: bool = True) -> T:
        return self._parse(shape, await self.send("POST", path, body, repeat=repeat))

    async def delete(self, path: str, *, repeat: bool = True) -> None:
        """Delete something, unless it is gone already."""
        try:
            await self.send("DELETE", path, repeat=repeat)
        except ApiError as error:
            if error.status != 404:
                raise

    async def send(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: Mapping[str, str] | None = None,
        repeat: bool = True,
    ) -> httpx.Response:
        """Send a request until it succeeds or is refused.

        Without `repeat`, one that may have had its effect raises `OutcomeUnknown` at once.
        """
        tries = 0
        while True:
            try:
                return await self._send_once(method, path, body, query)
            except (FleetError, ApiUnavailable) as error:
                pauses = self._pauses_after(error, method, path, repeat)
                if tries >= len(pauses):
                    raise
                await asyncio.sleep(pauses[tries])
                tries += 1

    def _pauses_after(
        self, error: Exception, method: str, path: str, repeat: bool
    ) -> tuple[int, ...]:
        """The pauses between tries for this error. With none, the request is not repeated."""
        is_new = method != "DELETE" and path.partition("/apps/")[2].split("/")[0] in self._new_apps
        match error:
            case OutcomeUnknown() if repeat:
                return _PAUSES
            case ApiError(status=429):
                return _PAUSES
            case ApiError(status=401 | 404) if is_new:
                return _NEW_APP_PAUSES
            case ApiUnavailable():
                return _PAUSES[:2]
        return ()

    async def _send_once(
        self, method: str, path: str, body: Json | None, query: Mapping[str, str] | None
    ) -> httpx.Response:
        await self._wait_for_turn(method, path)
        try:
            response = await self._http.request(
                method,
                f"{self._origin}/v1{path}",
                json=body,
                params=query,
                headers={"authorization": self._authorization},
                timeout=_TIMEOUT,
            )
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            reason = str(error) or "timed out"
            raise ApiUnavailable(f"Cannot reach {self._origin}: {reason}.") from None
        except httpx.HTTPError as error:
            reason = type(error).__name__
            raise OutcomeUnknown(f"Fly did not answer {method} {path} ({reason}).") from None
        if not response.is_success:
            raise self._failure(response, f"{method} {path}", body)
        return response

    async def _wait_for_turn(self, method: str, path: str) -> None:
        # The deletions of all apps share one limit, of 100 a minute.
        is_app_deletion = method == "DELETE" and path.count("/") == 2
        action = (method, "/apps" if is_app_deletion else path)
        if action not in self._buckets:
            clock = asyncio.get_running_loop().time
            self._buckets[action] = TokenBucket(_PER_SECOND, _BURST, clock)
        while not self._buckets[action].take():  # noqa: ASYNC110
            await asyncio.sleep(0.1)

    def _failure(self, response: httpx.Response, request: str, body: Json | None) -> FleetError:
        status, said, code = response.status_code, response.reason_phrase, ""
        with contextlib.suppress(ValueError, AttributeError):
            problem = response.json()
            said, code = str(problem.get("error") or said), str(problem.get("status") or "")
        secrets = [*token_parts(self._authorization), *(body or {}).get("values", {}).values()]
        said = Redactor(filter(None, secrets)).text(said)[:_MAX_QUOTED].rstrip(".")
        message = f"Fly answered {request} with {status}: {said}."
        if code in _NO_CAPACITY:
            cure = (
                "It has no capacity there now. Run this again later. To move a new agent, "
                "destroy it and change [fleet] region."
            )
            return ApiError(f"{message} {cure}", status, code)
        if status == 408 or status >= 500:
            return OutcomeUnknown(message)
        if status in (401, 403):
            message += " Check FLY_API_TOKEN, which must be an organisation's, and [fleet] org."
        return ApiError(message, status, code)

    def _parse(self, shape: type[T], response: httpx.Response) -> T:
        try:
            parsed: T = _adapter(shape).validate_json(response.content)  # type: ignore[arg-type]
        except ValidationError:
            raise FleetError(
                f"{self._origin} answered {response.url.path}, but not as the Machines API does."
            ) from None
        return parsed


def token_parts(token: str) -> list[str]:
    """The secrets in an API token, which may have a scheme and then several, between commas."""
    return re.findall(r"[^\s,]+", re.sub("^(FlyV1|Bearer) ", "", token))


async def exactly_once(
    change: Callable[[], Awaitable[T]], look: Callable[[], Awaitable[T | None]]
) -> T:
    """Make a change that must not be made twice. `look` finds its result, if it has been made.

    A request that timed out may have had its effect, and one that was refused may have lost to
    another run of the same command. So after either we look, and only then try again or fail.
    """
    pauses = iter(_PAUSES)
    while True:
        try:
            return await change()
        except (OutcomeUnknown, ApiError) as error:
            pause = next(pauses, 0) if isinstance(error, OutcomeUnknown) else 0
            await asyncio.sleep(pause)
            if (result := await look()) is not None:
                return result
            if not pause:
                raise
