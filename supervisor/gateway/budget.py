"""A server's `calls_per_minute`, over a sliding minute."""

from collections import deque

from supervisor.runtime.types import Clock


class Budget:
    def __init__(self, per_minute: int | None, clock: Clock) -> None:
        self._calls: deque[float] = deque(maxlen=per_minute or 0)
        self._clock = clock

    def spend(self) -> float:
        """Count one call and return 0, or return how many seconds it must wait."""
        now, calls = self._clock(), self._calls
        if calls and len(calls) == calls.maxlen and calls[0] + 60 > now:
            return calls[0] + 60 - now
        calls.append(now)
        return 0

    def refund(self) -> None:
        if self._calls:
            self._calls.pop()
