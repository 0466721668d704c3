"""The secrets that a refresh gives to an OAuth client. These functions are pure.

An honest client may present a refresh secret twice: its answer was lost, or two of its processes
asked at once. So the next secrets are derived from the one presented, under a key that is never
stored. That lets us recognize the previous secret and repeat our answer while keeping only hashes.
"""

import hmac

from supervisor.door.access import tokens
from supervisor.door.access.tokens import Token, hash_of

REPEAT_SECONDS = 120  # For so long after a refresh, the same request gets the same answer.


class Rotation:
    def __init__(self, owners_token: bytes) -> None:
        self._key = hmac.digest(owners_token, b"fly-supervisor refresh", "sha256")

    def next_secrets(self, refresh_secret: str, access_expires: int) -> tuple[str, str]:
        """Return an access secret and a refresh secret. They differ for each time of expiry."""
        message = f"{hash_of(refresh_secret)} {access_expires}".encode()
        digits = hmac.digest(self._key, message, "sha384").hex()
        family = tokens.family_of(refresh_secret)
        return tokens.ACCESS_PREFIX + digits[:48], f"{family}_{digits[48:]}"

    def is_previous(self, refresh_secret: str, grant: Token) -> bool:
        """Whether the grant's present secrets were given in exchange for this one."""
        _, following = self.next_secrets(refresh_secret, grant.access_expires)
        return hash_of(following) == grant.refresh_hash
