"""What a named token is, and the form of its secrets."""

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


class Client(NamedTuple):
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
    client: Client | None = None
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


def issuer_of(owners_token: bytes, machine: str) -> str:
    """Return the mark on all that one Machine gives out under one SUPERVISOR_TOKEN."""
    return hmac.digest(owners_token, b"fly-supervisor tokens " + machine.encode(), "sha256").hex()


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
