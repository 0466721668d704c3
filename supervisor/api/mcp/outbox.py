"""The events that wait for a client that reads slowly, in bounded memory."""

import itertools
from collections import OrderedDict, deque

MOST_BYTES = 8 * 1024 * 1024


class Outbox:
    """Keeps events in order. Each of its two kinds may take `MOST_BYTES`, and one event more."""

    def __init__(self) -> None:
        self._events: OrderedDict[int, bytes] = OrderedDict()
        self._numbers = itertools.count()
        self._expendable: deque[int] = deque()
        self._expendable_bytes = 0
        self._essential_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._events)

    def add_expendable(self, event: bytes) -> None:
        """Add progress or a log line. The oldest of those give way to it."""
        while self._expendable_bytes > MOST_BYTES:
            self._expendable_bytes -= len(self._events.pop(self._expendable.popleft()))
        self._events[number := next(self._numbers)] = event
        self._expendable.append(number)
        self._expendable_bytes += len(event)

    def add_essential(self, event: bytes) -> bool:
        """Add an event that is never dropped, or return False if there is no room for it."""
        if self._essential_bytes > MOST_BYTES:
            return False
        self._events[next(self._numbers)] = event
        self._essential_bytes += len(event)
        return True

    def take(self) -> bytes:
        number, event = self._events.popitem(last=False)
        if self._expendable and self._expendable[0] == number:
            self._expendable.popleft()
            self._expendable_bytes -= len(event)
        else:
            self._essential_bytes -= len(event)
        return event
