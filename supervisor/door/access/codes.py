"""The one-time codes with which a browser signs in to the console. They are kept only in memory."""

import secrets
from typing import NamedTuple

from supervisor.door.access.principal import Principal, Scope
from supervisor.door.access.tokens import hash_of
from supervisor.runtime.types import Clock

CODE_SECONDS = 120
# A code can be typed on a phone. Twelve of these are 60 bits, too many to guess in its time.
_LETTERS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_AS_MEANT = str.maketrans("OIL", "011", "- ")
_MAX_PER_MAKER = 16


class PendingSignIn(NamedTuple):
    """Who made a code, which scopes it gives, and until when it can be used."""

    maker: Principal
    scopes: frozenset[Scope]
    expires: float


class Codes:
    def __init__(self, wall_clock: Clock) -> None:
        self._wall_clock = wall_clock
        self._by_hash: dict[str, PendingSignIn] = {}

    def make(self, maker: Principal, scopes: frozenset[Scope]) -> tuple[str, PendingSignIn]:
        """Return a new code. If its maker has many that are unused, the oldest of them ends."""
        for scope in sorted(scopes):
            maker.require(scope, f"Giving out {scope}")
        now = self._wall_clock()
        self._by_hash = {key: each for key, each in self._by_hash.items() if each.expires > now}
        own = [key for key, each in self._by_hash.items() if each.maker.token_id == maker.token_id]
        if len(own) >= _MAX_PER_MAKER:
            del self._by_hash[own[0]]
        code = "-".join("".join(secrets.choice(_LETTERS) for _ in range(4)) for _ in range(3))
        pending = PendingSignIn(maker, scopes, min(now + CODE_SECONDS, maker.expires))
        self._by_hash[_key(code)] = pending
        return code, pending

    def redeem(self, code: str) -> PendingSignIn | None:
        """Use a code up. Return None if it is unknown, used or expired."""
        pending = self._by_hash.pop(_key(code), None)
        return pending if pending and pending.expires > self._wall_clock() else None


def _key(code: str) -> str:
    return hash_of(code.upper().translate(_AS_MEANT))
