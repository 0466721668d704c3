"""What a named token is, the form of its secrets, and those that a refresh gives.

An honest client may present a refresh secret twice: its answer was lost, or two of its processes
asked at once. So the next secrets are derived from the one presented, under a key that is never
stored. That lets us recognize the previous secret and repeat our answer while keeping only hashes.
"""

import hashlib
import hmac
import secrets
from dataclasses import dataclass
from typing import NamedTuple

from supervisor.door.access.principal import Principal, Scope
from supervisor.runtime.redaction import TOKEN_PREFIX

# By this beginning the proxy knows a secret of ours, live or not, and keeps it from the views.
SECRET_PREFIX = TOKEN_PREFIX
ACCESS_PREFIX = f"{SECRET_PREFIX.decode()}at_"
_REFRESH_PREFIX = f"{SECRET_PREFIX.decode()}rt_"
_MADE = "made-"
REPEAT_SECONDS = 120  # For so long after a refresh, the same request gets the same answer.


class Grantee(NamedTuple):
    """The OAuth client to which a token was granted."""

    id: str
    name: str
    audience: str  # The token is accepted at this URL alone.


@dataclass(frozen=True, slots=True, kw_only=True)
class Token:
    """All that is kept of a token. Its times are in seconds since 1970."""

    id: str
    name: str
    scopes: frozenset[Scope]
    created: int
    expires: int
    makers: tuple[str, ...] = ()  # It descends from these tokens. The last is the one that made it.
    sign_in: bool = False  # A browser bought it with a one-time code.
    device: str | None = None  # What that browser calls itself.
    client: Grantee | None = None
    access_hash: str = ""
    access_expires: int = 0  # A client's access secret ends long before its grant does.
    refresh_hash: str = ""
    family_hash: str = ""  # All of a grant's refresh secrets begin alike. This hashes that part.

    @property
    def principal(self) -> Principal:
        # Two tokens may share a name, and a client chooses its own. So the id stands beside it.
        name = f"{self.name} ({self.id})"
        return Principal(name, self.scopes, self.id, self.expires, self.client is not None)


class Issued(NamedTuple):
    """A token with its secrets, which are never known again."""

    token: Token
    access_secret: str
    refresh_secret: str | None = None


def issuer_of(owners_token: bytes, machine: str, *, is_made: bool = False) -> str:
    """Return the mark on all that one Machine gives out under one owner's token."""
    mark = hmac.digest(owners_token, b"fly-supervisor tokens " + machine.encode(), "sha256").hex()
    return _MADE + mark if is_made else mark


def replaces(issuer: str, earlier: str | None) -> bool:
    """Whether a start under `issuer` ends, or else takes over, what was made under `earlier`.

    A token of our own making means only that SUPERVISOR_TOKEN was not set this time.
    """
    return not issuer.startswith(_MADE) or (earlier or "").startswith(_MADE)


def new_access_secret() -> str:
    return ACCESS_PREFIX + secrets.token_hex(24)


def new_refresh_secret() -> str:
    """Return a grant's first refresh secret."""
    return f"{_REFRESH_PREFIX}{secrets.token_hex(16)}_{secrets.token_hex(24)}"


def family_of(refresh_secret: str) -> str:
    return refresh_secret.rpartition("_")[0]


def hash_of(secret: str | bytes) -> str:
    """The secrets are long and random, so a fast hash is as safe as a slow one."""
    data = secret.encode(errors="replace") if isinstance(secret, str) else secret
    return hashlib.sha256(data).hexdigest()


class Rotation:
    def __init__(self, owners_token: bytes) -> None:
        self._key = hmac.digest(owners_token, b"fly-supervisor refresh", "sha256")

    def next_secrets(self, refresh_secret: str, access_expires: int) -> tuple[str, str]:
        """Return an access secret and a refresh secret. They differ for each time of expiry."""
        message = f"{hash_of(refresh_secret)} {access_expires}".encode()
        digits = hmac.digest(self._key, message, "sha384").hex()
        family = family_of(refresh_secret)
        return ACCESS_PREFIX + digits[:48], f"{family}_{digits[48:]}"

    def is_previous(self, refresh_secret: str, grant: Token) -> bool:
        """Whether the grant's present secrets were given in exchange for this one."""
        _, following = self.next_secrets(refresh_secret, grant.access_expires)
        return hash_of(following) == grant.refresh_hash
