"""An amount of usage."""

from collections.abc import Iterable
from typing import NamedTuple

from supervisor.runtime.types import Json


class Tokens(NamedTuple):
    """No token is in two of the figures."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    calls: int = 0
    estimated_calls: int = 0

    @classmethod
    def sum(cls, amounts: Iterable["Tokens"]) -> "Tokens":
        return cls(*map(sum, zip(*amounts, strict=True)))

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def as_json(self) -> Json:
        return {
            "inputTokens": self.input,
            "outputTokens": self.output,
            "cacheReadTokens": self.cache_read,
            "cacheWriteTokens": self.cache_write,
            "totalTokens": self.total,
            "calls": self.calls,
            "estimatedCalls": self.estimated_calls,
            "estimated": self.estimated_calls > 0,
        }
