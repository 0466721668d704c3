"""Authorization codes: the owner's consent, on its way to becoming a grant.

Only consent makes one, and a client redeems it within seconds. So they are kept in memory.
"""

import asyncio
import contextlib
import secrets
from dataclasses import dataclass

from supervisor.door.access import tokens
from supervisor.door.access.principal import Principal, Scope
from supervisor.door.access.token_store import TokenStore
from supervisor.features.oauth.clients import OAuthClient
from supervisor.features.oauth.requests import OAuthError
from supervisor.runtime.errors import StorageError, SupervisorError
from supervisor.runtime.types import Clock

CODE_SECONDS = 300  # This leaves time to paste a code from a browser on another computer.
GRANT_DAYS = 90
MAX_CODES = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class Authorization:
    """What a client asks for, once its request has been checked."""

    client: OAuthClient
    redirect_uri: str
    challenge: str
    state: str | None
    asked_scopes: frozenset[str]
    resource: str | None


@dataclass(slots=True, kw_only=True)
class Consent:
    asked: Authorization
    audience: str
    scopes: frozenset[Scope]
    giver: Principal
    expires: float = 0
    grant_id: str | None = None  # It is set once the code has been redeemed.


class Codes:
    def __init__(self, store: TokenStore, clock: Clock) -> None:
        """`clock` is the wall clock."""
        self._store = store
        self._clock = clock
        self._by_hash: dict[str, Consent] = {}  # The oldest comes first.
        self._redeeming = asyncio.Lock()

    def make(self, consent: Consent) -> str:
        code = secrets.token_urlsafe(32)
        consent.expires = self._clock() + CODE_SECONDS
        self._by_hash[tokens.hash_of(code)] = consent
        if len(self._by_hash) > MAX_CODES:
            del self._by_hash[next(iter(self._by_hash))]
        return code

    def find(self, code: str) -> Consent | None:
        consent = self._by_hash.get(tokens.hash_of(code))
        return consent if consent and consent.expires > self._clock() else None

    async def redeem(self, consent: Consent) -> tokens.Issued:
        """Make the grant. A second try shows that the code was copied, and revokes that grant."""
        async with self._redeeming:
            if consent.grant_id is not None:
                with contextlib.suppress(SupervisorError):  # It may have ended already.
                    await self._store.revoke(consent.grant_id)
                raise OAuthError("invalid_grant", "The code was used before. Connect again.")
            client = consent.asked.client
            try:
                issued = await self._store.issue(
                    client.name,
                    consent.scopes,
                    GRANT_DAYS * 24 * 3600,
                    consent.giver,
                    client=tokens.Grantee(client.id, client.name, consent.audience),
                )
            except StorageError:
                raise
            except SupervisorError as refusal:
                raise OAuthError("invalid_grant", f"No token can be given: {refusal}") from None
            consent.grant_id = issued.token.id
            return issued
