"""The providers and our card. They need httpx, so they load only when they are wanted."""

import logging
import time
from functools import cached_property
from typing import TYPE_CHECKING

from supervisor.feature import Base, Feature

if TYPE_CHECKING:
    from supervisor.features.discovery.card import Publisher
    from supervisor.features.discovery.directory import Directory

log = logging.getLogger(__name__)


class Discovery(Feature):
    api = "supervisor.features.discovery.api:declare"

    def __init__(self, base: Base) -> None:
        self._settings = settings = base.settings
        providers = self.directory.providers.values() if settings.providers else ()
        self.urls = [str(provider.base) for provider in providers]
        self._card_warnings = self.publisher.warnings if settings.discovery.card else []

    @cached_property
    def directory(self) -> "Directory":
        from supervisor.features.discovery.directory import Directory

        return Directory(self._settings, time.monotonic)

    @cached_property
    def publisher(self) -> "Publisher":
        from supervisor.features.discovery.card import Publisher

        return Publisher(self._settings)

    async def open(self) -> None:
        for warning in self._card_warnings:
            log.warning("%s", warning)

    async def unmet_requirement(self) -> str | None:
        return await self.directory.unmet_requirement() if self._settings.providers else None
