"""Telling each device of a question and of an end. Each has a queue, and holds up no other."""

import asyncio
import contextlib
import importlib
from collections import deque
from types import ModuleType
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from supervisor.agent.conversations import MAIN
from supervisor.feature import Core
from supervisor.features.notifications.devices import Device, Devices, Subscription
from supervisor.features.notifications.messages import notification_of
from supervisor.journal.events import Event, Kind
from supervisor.journal.reading import newest_seq, read_page
from supervisor.runtime.errors import StorageError
from supervisor.runtime.tasks import Signal, stop
from supervisor.runtime.types import Json
from supervisor.runtime.urls import is_this_machine

if TYPE_CHECKING:
    from supervisor.features.notifications.web_push import Outcome

_PAUSES_SECONDS = (0, 5, 30, 120)  # Before each try.
_MAX_QUEUED = 20  # For one device. Past that, the oldest go.
_CONTACT = "mailto:supervisor@example.org"  # Apple refuses an address on a local host.


class Push:
    def __init__(self, core: Core) -> None:
        self.devices = Devices(core.settings.state_dir, core.tokens)
        self._core = core
        self._log = core.journal.log
        self._cursor = 0
        self._has_devices = Signal()
        self._queues: dict[str, deque[Json]] = {}
        self._senders: set[asyncio.Task[None]] = set()
        origin = urlsplit(core.settings.public_origin or "")
        is_public = origin.scheme == "https" and not is_this_machine(origin.hostname or "")
        self._contact = f"https://{origin.hostname}" if is_public else _CONTACT

    async def public_key(self) -> str:
        wire = await _wire()
        return str(wire.public_key(await self.devices.key(wire.new_key)))

    async def subscribe(self, subscription: Subscription, token: str | None, name: str) -> Device:
        (await _wire()).check(subscription)
        if not self.devices.live():
            self._cursor = await newest_seq(self._log)
        device = await self.devices.add(subscription, token, name, self._log.wall_clock())
        self._has_devices.fire()
        return device

    async def run(self, after: int) -> None:
        """What happened before `after`, when we started, is not told."""
        self._cursor = max(self._cursor, after)
        try:
            while True:
                try:
                    await self.devices.forget_ended()
                    await (self._tell_news() if self.devices.live() else self._has_devices.next())
                except StorageError:
                    await asyncio.sleep(1)
        finally:
            await asyncio.gather(*map(stop, list(self._senders)))

    async def deliver(self, device: Device, message: Json) -> "Outcome":
        """One try. Raises `StorageError`."""
        wire, now = await _wire(), self._log.wall_clock()
        key, own_ports = await self.devices.key(wire.new_key), self._core.ports.own
        outcome: Outcome = await wire.send(
            device.subscription, message, key, self._contact, now, own_ports
        )
        with contextlib.suppress(StorageError):
            if outcome.is_gone:
                await self.devices.remove(device.id)
            else:
                await self.devices.note_delivery(device.id, now, outcome.error)
        return outcome

    async def _tell_news(self) -> None:
        page = await read_page(self._log, self._cursor, kinds=(Kind.QUESTION, Kind.END), wait=60)
        for event in page.events:
            if event.seq > self._cursor and (message := await self._message_of(event)):
                for device in self.devices.live():
                    self._queue(device, message)
        self._cursor = max(self._cursor, page.next)

    async def _message_of(self, event: Event) -> Json | None:
        ident, title = event.conversation, "Your agent"
        if ident and (conversation := await self._core.agent.conversations.lookup(ident)):
            title = conversation.title or ("Main" if ident == MAIN else "")
        return notification_of(event.as_json(), self._log.redactor.without_tokens(title))

    def _queue(self, device: Device, message: Json) -> None:
        if device.id not in self._queues:
            self._queues[device.id] = deque(maxlen=_MAX_QUEUED)
            self._senders.add(sender := asyncio.create_task(self._send_all(device)))
            sender.add_done_callback(self._senders.remove)
        self._queues[device.id].append(message)

    async def _send_all(self, device: Device) -> None:
        try:
            while queue := self._queues[device.id]:
                with contextlib.suppress(StorageError):
                    await self._send(device, queue.popleft())
        finally:
            del self._queues[device.id]

    async def _send(self, device: Device, message: Json) -> None:
        for seconds in _PAUSES_SECONDS:
            await asyncio.sleep(seconds)
            waiting = (question.id for question in self._core.journal.questions.pending())
            is_stale = "?question=" in message["place"] and message["tag"] not in waiting
            if is_stale or not self.devices.is_live(device.id):
                return
            if not (await self.deliver(device, message)).is_retryable:
                return


async def _wire() -> ModuleType:
    """Its libraries take long to load, and most supervisors never need them."""
    return await asyncio.to_thread(importlib.import_module, f"{__package__}.web_push")
