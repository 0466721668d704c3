"""The configured providers. Nothing is asked of them until somebody wants to know."""

import asyncio
from collections.abc import Iterable

from supervisor.protocol.providers import (
    DEADLINE_SECONDS,
    Listing,
    Provider,
    ProviderUnreachable,
    configured_providers,
    list_models,
    merge,
    probe,
)
from supervisor.runtime.types import Clock, Json
from supervisor.runtime.urls import redact
from supervisor.settings.model import Settings

_FAILURE_SECONDS = 5.0  # A provider that was down is asked again after this time.


class Directory:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.providers = configured_providers(settings)
        self._settings = settings
        self._clock = clock
        self._refresh: asyncio.Task[list[Listing]] | None = None
        self._stale_at = 0.0

    async def intelligence(self) -> Json:
        listings = await self._listings(refresh=self._clock() >= self._stale_at)
        return merge(listings, self._settings.discovery.model)

    async def report(self) -> list[Json]:
        """Each provider as it is now. One that answers may still have a reason for no models."""
        providers = self.providers.values()
        failures, listings = await asyncio.gather(
            _probe_all(providers), self._listings(refresh=True)
        )
        return [
            {
                "name": provider.name,
                "kind": provider.kind,
                "url": redact(provider.url),
                "reachable": failure is None,
                "reason": failure.reason if failure else listing.reason,
            }
            for provider, failure, listing in zip(providers, failures, listings, strict=True)
        ]

    async def unmet_requirement(self) -> str | None:
        """Why the agent may not start yet, or None if every required provider answers."""
        required = [entry for entry in self._settings.providers if entry.required]
        failures = await _probe_all(self.providers[entry.name] for entry in required)
        reasons = [
            f"The required provider {entry.name} at {failure}."
            for entry, failure in zip(required, failures, strict=True)
            if failure
        ]
        return " ".join(reasons) or None

    async def _listings(self, *, refresh: bool) -> list[Listing]:
        if self._refresh is None or (refresh and self._refresh.done()):
            self._refresh = asyncio.create_task(self._ask_all())
        return await asyncio.shield(self._refresh)

    async def _ask_all(self) -> list[Listing]:
        limits, ttl = self._settings.limits, self._settings.discovery.ttl
        asking = (list_models(each, DEADLINE_SECONDS, limits) for each in self.providers.values())
        listings = await asyncio.gather(*asking)
        failed = any(listing.reason for listing in listings)
        self._stale_at = self._clock() + (min(ttl, _FAILURE_SECONDS) if failed else ttl)
        return listings


async def _probe_all(providers: Iterable[Provider]) -> list[ProviderUnreachable | None]:
    async def failure(provider: Provider) -> ProviderUnreachable | None:
        try:
            await probe(provider)
        except ProviderUnreachable as error:
            return error
        return None

    return await asyncio.gather(*map(failure, providers))
