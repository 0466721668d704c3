"""Cards that were read a short while ago."""

import json
import os
import time

from supervisor.discovery.cards.read import DEADLINE_SECONDS, read_card
from supervisor.runtime.types import Clock, Json

Source = str | os.PathLike[str]

_TTL_SECONDS = 300.0
_MOST_BYTES = 32 * 1024 * 1024


class CardCache:
    """Holds cards by their source as it was given, and drops the least recently used first."""

    def __init__(self, size: int = 128, clock: Clock = time.monotonic) -> None:
        self._size = size
        self._clock = clock
        # Cards are kept as text, so that no caller can change one.
        self._cards: dict[str, tuple[float, str]] = {}

    def get(self, source: str, ttl: float) -> Json | None:
        if source not in self._cards:
            return None
        read_at, text = self._cards[source] = self._cards.pop(source)
        return json.loads(text) if self._clock() - read_at < ttl else None

    def put(self, source: str, card: Json) -> None:
        cards = self._cards
        cards.pop(source, None)
        cards[source] = (self._clock(), json.dumps(card))
        while len(cards) > self._size or sum(len(text) for _, text in cards.values()) > _MOST_BYTES:
            del cards[next(iter(cards))]

    def invalidate(self, source: Source | None = None) -> None:
        """Forget one card, or all."""
        if source is None:
            self._cards.clear()
        else:
            self._cards.pop(os.fspath(source), None)


_DEFAULT = CardCache()
invalidate_card = _DEFAULT.invalidate


async def fetch_card(
    source: Source,
    *,
    ttl: float = _TTL_SECONDS,
    timeout: float = DEADLINE_SECONDS,
    cache: CardCache = _DEFAULT,
) -> Json:
    """The card in a file or at an http(s) URL, at most `ttl` seconds old. Raises `CardError`."""
    key = os.fspath(source)
    if (card := cache.get(key, ttl)) is None:
        card = await read_card(key, timeout)
        cache.put(key, card)
    return card
