"""Reading events on a thread, so that a command can watch the keyboard and the clock as well."""

import contextlib
import enum
import queue
import threading
from collections.abc import Callable

from supervisor.client import Client, Event

_MOST_WAITING = 64


class Link(enum.Enum):
    LOST = enum.auto()
    BACK = enum.auto()


class Feed:
    """The events after a cursor, up to and with the first for which `is_last` holds."""

    def __init__(
        self, client: Client, after: int, interaction: str | None, is_last: Callable[[Event], bool]
    ) -> None:
        self._items: queue.Queue[Event | Link | Exception] = queue.Queue(_MOST_WAITING)
        self._is_closed = False
        arguments = (client, after, interaction, is_last)
        threading.Thread(target=self._read, args=arguments, daemon=True).start()

    def take(self, seconds: float) -> Event | Link | None:
        """None if nothing comes in time. Raises what the stream has raised."""
        try:
            item = self._items.get(timeout=seconds)
        except queue.Empty:
            return None
        if isinstance(item, Exception):
            raise item
        return item

    def close(self) -> None:
        """The thread ends with its next event."""
        self._is_closed = True
        with contextlib.suppress(queue.Empty):
            while True:
                self._items.get_nowait()

    def _read(
        self, client: Client, after: int, interaction: str | None, is_last: Callable[[Event], bool]
    ) -> None:
        events = client.events(after, interaction=interaction, on_outage=self._tell_outage)
        try:
            with contextlib.closing(events):
                for event in events:
                    self._items.put(event)
                    if self._is_closed or is_last(event):
                        return
        except Exception as error:
            self._items.put(error)

    def _tell_outage(self, is_gone: bool) -> None:
        self._items.put(Link.LOST if is_gone else Link.BACK)
