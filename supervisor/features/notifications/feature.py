"""The receivers of events that the settings name."""

import asyncio
from typing import TYPE_CHECKING

from supervisor.agent.lifecycle import Agent
from supervisor.feature import Base, Feature

if TYPE_CHECKING:
    from supervisor.features.notifications.webhooks import Webhook


class Notifications(Feature):
    def __init__(self, base: Base) -> None:
        self._webhooks: list[Webhook] = []
        if base.settings.webhooks:  # They need httpx.
            from supervisor.features.notifications import webhooks

            self._webhooks = [
                webhooks.Webhook(each, base.journal) for each in base.settings.webhooks
            ]
        self.urls = [str(webhook.url) for webhook in self._webhooks]

    def warnings(self) -> list[str]:
        return [warning for webhook in self._webhooks for warning in webhook.warnings()]

    async def open(self) -> None:
        for webhook in self._webhooks:
            await webhook.open()

    async def run(self, agent: Agent) -> None:
        async with asyncio.TaskGroup() as tasks:
            for webhook in self._webhooks:
                tasks.create_task(webhook.run())

    async def finish(self) -> None:
        await asyncio.gather(*(webhook.finish() for webhook in self._webhooks))
