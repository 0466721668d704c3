"""OAuth clients, and the ids that registration gives them.

Anyone may register, so nothing is stored for it: a client's id spells out its registration. No
number of strangers can then fill a disk or push a client out, and an id outlasts any restart. It
needs no signature, since whoever alters one has only registered another client. Nothing is granted
to a client until the owner consents.
"""

import base64
import hmac
import json
import secrets
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from supervisor.api.oauth import redirects
from supervisor.api.oauth.errors import OAuthError
from supervisor.door.access.tokens import hash_of

LONGEST_ID = 2000
LONGEST_NAME = 60

_FORMAT = "c1."  # Clients keep their ids, so a new layout needs a new beginning.
_UNNAMED = "Unnamed client"
_USED_METADATA = (
    *("application_type", "grant_types", "response_types"),
    *("scope", "token_endpoint_auth_method"),
)


@dataclass(frozen=True, slots=True)
class Client:
    id: str
    name: str = _UNNAMED  # This is the client's own claim.
    redirect_uris: tuple[str, ...] = ()
    secret_hash: str = ""  # A public client has none.

    def accepts(self, secret: str) -> bool:
        return not self.secret_hash or hmac.compare_digest(
            self.secret_hash.encode(), _short_hash(secret).encode()
        )


def read_metadata(body: bytes) -> dict[str, object]:
    """Return the part of a registration request that we use, or raise `OAuthError`.

    The rest is left out, so that a client is not refused for its logo or for a spare redirect.
    """
    try:
        sent = json.loads(body)
    except (ValueError, RecursionError):
        sent = None
    if not isinstance(sent, dict):
        raise OAuthError("invalid_client_metadata", "Send the client's metadata as a JSON object.")
    listed = sent.get("redirect_uris")
    uris = [uri for uri in listed if redirects.usable([uri])] if isinstance(listed, list) else []
    if not uris:
        raise _no_usable_redirect()
    used = {name: sent[name] for name in _USED_METADATA if sent.get(name)}
    return used | {"client_name": plain_name(sent.get("client_name")), "redirect_uris": uris}


def register(name: object, redirect_uris: Iterable[object], secret: str | None) -> Client:
    """Return a new client, or raise `OAuthError`."""
    uris = redirects.usable(redirect_uris)
    if not uris:
        raise _no_usable_redirect()
    name, secret_hash = plain_name(name), _short_hash(secret) if secret else ""
    fields = [secrets.token_urlsafe(6), name, secret_hash, *uris]
    packed = json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()
    ident = _FORMAT + base64.urlsafe_b64encode(packed).decode().rstrip("=")
    if len(ident) > LONGEST_ID:
        raise OAuthError("invalid_redirect_uri", "The redirect URIs are too many or too long.")
    return Client(ident, name, uris, secret_hash)


def registered(ident: str) -> Client | None:
    """Read a registration back from its id. Anyone can write one, so it is checked afresh."""
    if not ident.startswith(_FORMAT) or len(ident) > LONGEST_ID or not ident.isascii():
        return None
    packed = ident.removeprefix(_FORMAT)
    try:
        fields = json.loads(base64.b64decode(packed + "=" * (-len(packed) % 4), "-_", True))
    except (ValueError, RecursionError):
        return None
    match fields:
        case [str(), str(name), str(secret_hash), *uris] if secret_hash.isascii():
            return Client(ident, plain_name(name), redirects.usable(uris), secret_hash)
    return None


def plain_name(claimed: object) -> str:
    """Return a name as one short line, with nothing in it that can hide or reorder other text."""
    words = " ".join(claimed.split()) if isinstance(claimed, str) else ""
    # Combining marks can be piled up until they cover the lines above and below.
    kept = "".join(
        letter
        for letter in unicodedata.normalize("NFC", words[: 4 * LONGEST_NAME])
        if letter.isprintable() and unicodedata.category(letter) not in ("Mn", "Me")
    )
    return " ".join(kept[:LONGEST_NAME].split()) or _UNNAMED


def _no_usable_redirect() -> OAuthError:
    return OAuthError(
        "invalid_redirect_uri",
        "A redirect URI must be https, http on loopback, or an app's own scheme. It may have "
        "no fragment and no login.",
    )


def _short_hash(secret: str) -> str:
    return hash_of(secret)[:32]
