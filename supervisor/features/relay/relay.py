"""One provider's relay. A call is admitted, read, screened, budgeted, sent and counted."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import Coroutine, Iterator
from hmac import compare_digest
from typing import Any

from supervisor.agent.actors import Actor
from supervisor.features.relay.apis import APIS, Endpoint, Refusal, versioned
from supervisor.features.relay.metering import CHARACTERS_PER_TOKEN, Meter
from supervisor.features.relay.screening import examine, outlives_its_caller, way_out
from supervisor.features.relay.upstream import Call, Downstream, Upstream, offered_keys
from supervisor.features.relay.usage import OverBudget, Usage
from supervisor.journal.events import Origin
from supervisor.protocol.providers import Provider, configured_providers
from supervisor.runtime.errors import ClientGone, Problem
from supervisor.runtime.fetch import DownloadFailed
from supervisor.runtime.tasks import stop, uninterrupted, unobserved
from supervisor.settings.launches import placeholder_keys
from supervisor.settings.model import Settings
from supervisor.settings.providers import ProviderSettings

_MAX_OPEN_CALLS = 64  # Further calls wait, with their bodies unread.
_RESERVED_OUTPUT_TOKENS = 8192


class Relay:
    def __init__(
        self, settings: ProviderSettings, provider: Provider, usage: Usage, whole: Settings
    ) -> None:
        self.settings = settings
        self.key = provider.key
        self.key_is_secret = provider.key not in placeholder_keys(whole)
        self.upstream = Upstream(provider, hides_key=self.key_is_secret)
        self.screens = whole.network is not None and not settings.relay_tools
        self.lets_search = whole.network_is_implied
        self._api = APIS[settings.kind]
        self._usage = usage
        self._limits = whole.limits
        self._places = asyncio.Semaphore(_MAX_OPEN_CALLS)
        self._holders: dict[bytes, Actor] = {}

    @contextlib.contextmanager
    def stand_in_for(self, actor: Actor) -> Iterator[str]:
        """A key that `actor` holds in place of the real one. It is dead after the block."""
        stand_in = f"relay-{secrets.token_hex(24)}"
        self._holders[stand_in.encode()] = actor
        try:
            yield stand_in
        finally:
            del self._holders[stand_in.encode()]

    async def serve(self, call: Call, client: Downstream) -> None:
        """Answer a call from this machine. Raises `Problem` if the answer breaks off midway."""
        call = call._replace(path=versioned(call.path))
        try:
            origin, endpoint = self._admit(call)
            async with self._places:
                body = await self._read(client) if call.method == "POST" else b""
                work = self._carry_out(call, origin, endpoint, body, client)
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

    def _admit(self, call: Call) -> tuple[Origin, Endpoint]:
        fields = dict(call.headers)
        offered = offered_keys(fields, call.query)
        holders = self._holders.items()
        found = [actor for key in offered for ours, actor in holders if compare_digest(key, ours)]
        if not found:
            text = (
                "The supervisor's relay takes only the key that it gave the agent at this launch."
            )
            raise Refusal(401, "invalid_api_key", text)
        if fields.get(b"content-encoding", b"identity").lower() != b"identity":
            text = "The supervisor's relay takes no compressed request. Send it as plain JSON."
            raise Refusal(400, "invalid_request", text)
        return found[0].origin(), self._api.find(call.method, call.path)

    async def _read(self, client: Downstream) -> bytes:
        limits = self._limits
        try:
            return await client.read(limits.relay_request, "relay_request", limits.client_timeout)
        except Problem as problem:
            raise Refusal(problem.kind.status, problem.code, str(problem)) from None

    async def _carry_out(
        self, call: Call, origin: Origin, endpoint: Endpoint, body: bytes, client: Downstream
    ) -> bytes:
        name = self.settings.name
        if call.method == "POST" and (self.screens or self.settings.tokens_per_day):
            await self._screen(call.path, body)
        if endpoint.reader is None:
            return await self.upstream.forward(call, body, client, None)
        meter = Meter(endpoint.reader, call.path, body)

        async def count() -> None:
            if used := await meter.finish():
                self._usage.add(name, used[0], origin, used[1])

        likely = len(body) // CHARACTERS_PER_TOKEN + _RESERVED_OUTPUT_TOKENS
        async with self._usage.reserve(name, likely):
            try:
                return await self.upstream.forward(call, body, client, meter)
            finally:
                await uninterrupted(count())

    async def _screen(self, path: str, body: bytes) -> None:
        def judge(request: Any) -> None:
            if self.screens and (found := way_out(request, path, may_search=self.lets_search)):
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

    async def _refuse(self, client: Downstream, refusal: Refusal) -> None:
        body = json.dumps(self._api.error(refusal)).encode()
        headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            (b"x-should-retry", b"true" if refusal.retryable else b"false"),
        ]
        client.start(refusal.status, headers)
        await client.write(body)


def make_relays(settings: Settings, usage: Usage) -> dict[str, Relay]:
    providers = configured_providers(settings)
    return {
        each.name: Relay(each, providers[each.name], usage, settings)
        for each in settings.providers
        if each.relay
    }


async def _while_present(client: Downstream, work: Coroutine[Any, Any, bytes]) -> bytes:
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
