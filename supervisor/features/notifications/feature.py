"""The receivers of events: webhooks that the settings name, and devices that ask for Web Push."""

import asyncio
import contextlib
from typing import TYPE_CHECKING

from supervisor.agent.lifecycle import Agent
from supervisor.feature import Base, Feature
from supervisor.journal.reading import newest_seq
from supervisor.runtime.errors import StorageError

if TYPE_CHECKING:
    from supervisor.features.notifications.webhooks import Webhook


class Notifications(Feature):
    api = "supervisor.features.notifications.api:declare"

    def __init__(self, base: Base) -> None:
        self.first_seq = 0  # What comes after it has happened since our start.
        self._log = base.journal.log
        self._webhooks: list[Webhook] = []
        if base.settings.webhooks:  # They need httpx.
            from supervisor.features.notifications import webhooks

            self._webhooks = [webhooks.Webhook(each, base) for each in base.settings.webhooks]
        self.urls = [str(webhook.url) for webhook in self._webhooks]

    def warnings(self) -> list[str]:
        return [warning for webhook in self._webhooks for warning in webhook.warnings()]

    async def open(self) -> None:
        with contextlib.suppress(StorageError):
            self.first_seq = await newest_seq(self._log)
        for webhook in self._webhooks:
            await webhook.open()

    async def run(self, agent: Agent) -> None:
        async with asyncio.TaskGroup() as tasks:
            for webhook in self._webhooks:
                tasks.create_task(webhook.run())

    async def finish(self) -> None:
        await asyncio.gather(*(webhook.finish() for webhook in self._webhooks))
