"""Who caused what.

Each program that we start is an actor, which belongs to one conversation and has a secret and ports
of its own. So every call, host, token and view comes with its owner.
"""

import contextlib
import hashlib
import math
import secrets
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from supervisor.journal.events import NOWHERE, Origin
from supervisor.runtime.sandbox import Sandbox

_MAX_SPANS = 1000
_TICK_SECONDS = 0.01  # The kernel rounds a process's start down to this.


@dataclass
class _Span:
    """When an interaction's work began and ended."""

    origin: Origin
    began: float
    ended: float = math.inf


@dataclass(frozen=True, eq=False)
class Actor:
    """The agent's process for a conversation, one run of a command, a service, or an `exec`."""

    _actors: "Actors"
    conversation: str | None  # An MCP agent has none.
    interaction: int | None  # A command's run is for this one alone.
    is_agent: bool
    sandbox: Sandbox | None
    log: Sequence[str] = ()  # What a service has printed.

    def origin(self, seconds_ago: float | None = None) -> Origin:
        """Its conversation, with the interaction that this is working on, or was so long ago."""
        own = [
            origin
            for origin in self._actors.working(seconds_ago)
            if origin.conversation == self.conversation
            and self.interaction in (None, origin.interaction)
        ]
        return own[0] if len(own) == 1 else Origin(self.conversation)


class Actors:
    def __init__(self, *, has_conversations: bool) -> None:
        self.has_conversations = has_conversations
        self._working: set[Origin] = set()
        self._spans: deque[_Span] = deque(maxlen=_MAX_SPANS)
        self._by_secret: dict[bytes, Actor] = {}

    def new(self, origin: Origin, *, is_agent: bool, sandbox: Sandbox | None = None) -> Actor:
        return Actor(self, *(origin if self.has_conversations else NOWHERE), is_agent, sandbox)

    @contextlib.contextmanager
    def admitted(self, actor: Actor) -> Iterator[str]:
        """A secret for the agent's MCP. What the program leaves behind gets nothing with it."""
        secret = secrets.token_urlsafe(32)
        self._by_secret[key := _digest(secret.encode())] = actor
        try:
            yield secret
        finally:
            del self._by_secret[key]

    def is_secret(self, secret: bytes) -> bool:
        return _digest(secret) in self._by_secret

    def origin_of(self, secret: bytes) -> Origin:
        """What a call with this secret is for. In local mode, it may be nobody's."""
        actor = self._by_secret.get(_digest(secret))
        return actor.origin() if actor else NOWHERE

    @contextlib.contextmanager
    def during(self, origin: Origin) -> Iterator[None]:
        """Within the block, an interaction is being worked on."""
        self._working.add(origin)
        self._spans.append(span := _Span(origin, time.monotonic()))
        try:
            yield
        finally:
            span.ended = time.monotonic()
            self._working.remove(origin)

    def is_working(self, conversation: str) -> bool:
        return any(origin.conversation == conversation for origin in self._working)

    def working(self, seconds_ago: float | None) -> list[Origin]:
        if seconds_ago is None:
            return list(self._working)
        then = time.monotonic() - seconds_ago
        return [s.origin for s in self._spans if s.began - _TICK_SECONDS <= then <= s.ended]


def _digest(secret: bytes) -> bytes:
    """Looking a secret up by this takes a time that tells nothing of it."""
    return hashlib.sha256(secret).digest()
