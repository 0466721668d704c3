"""A limit on how fast something may happen."""

import time

from supervisor.runtime.types import Clock


class TokenBucket:
    """Allows `burst` at once, and `per_second` in the long run."""

    def __init__(self, per_second: float, burst: float, clock: Clock = time.monotonic) -> None:
        self._per_second = per_second
        self._burst = self._tokens = burst
        self._clock = clock
        self._filled_at = clock()

    def take(self, cost: float = 1) -> bool:
        now = self._clock()
        self._tokens = min(self._tokens + (now - self._filled_at) * self._per_second, self._burst)
        self._filled_at = now
        if self._tokens < cost:
            return False
        self._tokens -= cost
        return True
