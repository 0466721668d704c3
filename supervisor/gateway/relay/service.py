"""One provider's relay. A call is admitted, read, screened, budgeted, forwarded and counted."""

import asyncio
import json
import secrets
from collections.abc import Callable, Coroutine, Sequence
from hmac import compare_digest
from typing import Any

from supervisor.gateway.relay import heads
from supervisor.gateway.relay.apis import APIS, Endpoint, OverBudget, Refusal, versioned
from supervisor.gateway.relay.documents import examine
from supervisor.gateway.relay.metering import CHARACTERS_PER_TOKEN, Meter
from supervisor.gateway.relay.screening import outlives_its_caller, way_out
from supervisor.gateway.relay.upstream import Call, Client, Upstream
from supervisor.gateway.relay.usage import Usage
from supervisor.runtime.errors import ClientGone, Problem
from supervisor.runtime.fetch import DownloadFailed
from supervisor.runtime.tasks import stop, uninterrupted, unobserved
from supervisor.settings.model import Limits
from supervisor.settings.providers import ProviderSettings

_MOST_OPEN_CALLS = 64  # Further calls wait, with their bodies unread.
_RESERVED_OUTPUT_TOKENS = 8192


class Relay:
    def __init__(
        self,
        settings: ProviderSettings,
        upstream: Upstream,
        usage: Usage,
        running: Callable[[], Sequence[int]],
        limits: Limits,
        *,
        guarded: bool,
    ) -> None:
        """`running` gives the interactions that are running. `guarded` is for `[network]`."""
        self.settings = settings
        self.upstream = upstream
        self.screens = guarded and not settings.relay_tools
        self._api = APIS[settings.kind]
        self._usage = usage
        self._running = running
        self._limits = limits
        self._places = asyncio.Semaphore(_MOST_OPEN_CALLS)
        self.new_stand_in()

    def new_stand_in(self) -> str:
        """Make the key that the agent holds in place of the real one. The last one is then dead."""
        self._stand_in = f"relay-{secrets.token_hex(24)}"
        return self._stand_in

    async def serve(self, call: Call, client: Client) -> None:
        """Answer a call from this machine. Raises `Problem` if the answer breaks off midway."""
        call = call._replace(path=versioned(call.path))
        try:
            endpoint = self._admit(call)
            async with self._places:
                body = await self._read(client) if call.method == "POST" else b""
                work = self._carry_out(call, endpoint, body, client)
                last_bytes = await _while_present(client, work)
        except Refusal as refusal:
            await self._refuse(client, refusal)
        except OverBudget as error:
            refused = Refusal(self._api.over_budget, "insufficient_quota", str(error))
            await self._refuse(client, refused)
        except DownloadFailed as error:
            text = f"The answer of the provider {self.settings.name} broke off: {error}."
            raise Problem("provider_unreachable", text) from None
        else:
            await client.write(last_bytes)  # Whoever has a whole answer finds it counted.

    def _admit(self, call: Call) -> Endpoint:
        fields = dict(call.headers)
        offered = heads.offered_keys(fields, call.query)
        if not any(compare_digest(key, self._stand_in.encode()) for key in offered):
            text = (
                "The supervisor's relay takes only the key that it gave the agent at this launch."
            )
            raise Refusal(401, "invalid_api_key", text)
        if fields.get(b"content-encoding", b"identity").lower() != b"identity":
            text = "The supervisor's relay takes no compressed request. Send it as plain JSON."
            raise Refusal(400, "invalid_request", text)
        return self._api.find(call.method, call.path)

    async def _read(self, client: Client) -> bytes:
        limits = self._limits
        try:
            return await client.read(limits.relay_request, "relay_request", limits.client_timeout)
        except Problem as problem:
            raise Refusal(problem.kind.status, problem.code, str(problem)) from None

    async def _carry_out(
        self, call: Call, endpoint: Endpoint, body: bytes, client: Client
    ) -> bytes:
        name, running = self.settings.name, self._running()
        if call.method == "POST" and (self.screens or self.settings.tokens_per_day):
            await self._screen(call.path, body)
        if endpoint.reader is None:
            return await self.upstream.forward(call, body, client, None)
        meter = Meter(endpoint.reader, call.path, body)

        async def count() -> None:
            if used := await meter.finish():
                self._usage.add(name, used[0], running, used[1])

        likely = len(body) // CHARACTERS_PER_TOKEN + _RESERVED_OUTPUT_TOKENS
        async with self._usage.reserve(name, likely):
            try:
                return await self.upstream.forward(call, body, client, meter)
            finally:
                await uninterrupted(count())

    async def _screen(self, path: str, body: bytes) -> None:
        def judge(request: Any) -> None:
            if self.screens and (found := way_out(request, path)):
                raise Refusal(
                    400,
                    "provider_tool_refused",
                    f"The supervisor refused this call for {found}: the provider could reach the "
                    "network for the agent. The operator can allow that with relay_tools = true.",
                )
            if self.settings.tokens_per_day and outlives_its_caller(request):
                text = "A call in the background cannot be counted toward tokens_per_day."
                raise Refusal(400, "invalid_request", text)

        try:
            await examine(body, judge)
        except ValueError as error:
            text = f"The supervisor's relay cannot read the request as JSON: {error}."
            raise Refusal(400, "invalid_request", text) from None

    async def _refuse(self, client: Client, refusal: Refusal) -> None:
        body = json.dumps(self._api.error(refusal)).encode()
        headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            (b"x-should-retry", b"true" if refusal.passing else b"false"),
        ]
        client.start(refusal.status, headers)
        await client.write(body)


async def _while_present(client: Client, work: Coroutine[Any, Any, bytes]) -> bytes:
    """Do `work`, but cancel it if the client leaves. Either way, wait for its clean-up."""
    working = asyncio.create_task(work)
    leaving = unobserved(asyncio.create_task(client.client_gone()))
    try:
        either: list[asyncio.Future[Any]] = [working, leaving]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    finally:
        leaving.cancel()
        if not working.done():
            await stop(working)
    if working.cancelled():
        raise ClientGone
    return working.result()
