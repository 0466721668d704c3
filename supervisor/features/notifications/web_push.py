"""Web Push on the wire: RFC 8030, encrypted as in RFC 8291, and signed as in RFC 8292."""

import asyncio
import base64
import json
from collections.abc import Collection
from typing import NamedTuple

import http_ece  # type: ignore[import-untyped]
import httpx
import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from supervisor.features.notifications.devices import Subscription
from supervisor.protocol.hops import HopChecker
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.fetch import DownloadFailed, fetch, http_url
from supervisor.runtime.types import Json
from supervisor.runtime.urls import is_this_machine
from supervisor.settings.network import is_public, parse_address

_ANSWER_SECONDS = 15.0
_KEPT_SECONDS = 24 * 3600  # A push service holds it so long for a device that is off.
_SIGNED_SECONDS = 12 * 3600  # Apple refuses more than a day.
_AUTH_BYTES = 16


class Outcome(NamedTuple):
    error: str | None = None
    is_retryable: bool = False
    is_gone: bool = False  # The subscription has ended.


def new_key() -> str:
    """A private key, as a number in hexadecimal."""
    return f"{ec.generate_private_key(ec.SECP256R1()).private_numbers().private_value:x}"


def public_key(key: str) -> str:
    """As a browser takes it."""
    form = serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
    return base64.urlsafe_b64encode(_private(key).public_key().public_bytes(*form)).decode()[:-1]


def check(subscription: Subscription) -> None:
    """Raises `SupervisorError` for one that no browser would give."""
    url = http_url(subscription.endpoint)
    address = url and parse_address(url.host)
    if not url or url.scheme != "https" or url.userinfo:
        raise SupervisorError("The endpoint must be the https URL that the browser gave.")
    if is_this_machine(url.host) or (address and not is_public(address)):
        raise SupervisorError("The endpoint must be on a public host, as a push service is.")
    try:
        ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), _bytes(subscription.p256dh))
        if len(_bytes(subscription.auth)) != _AUTH_BYTES:
            raise ValueError
    except ValueError:
        raise SupervisorError(
            "The keys must be the p256dh and auth that the browser gave."
        ) from None


async def send(
    subscription: Subscription,
    message: Json,
    key: str,
    contact: str,
    now: float,
    own_ports: Collection[int],
) -> Outcome:
    """The endpoint lets anybody who has the keys write to that device, so no error quotes it."""
    url = httpx.URL(subscription.endpoint)
    claims = {"aud": f"https://{url.netloc.decode()}", "sub": contact}
    signed = jwt.encode(claims | {"exp": int(now) + _SIGNED_SECONDS}, _private(key), "ES256")
    headers = {
        "authorization": f"vapid t={signed}, k={public_key(key)}",
        "content-type": "application/octet-stream",
        "content-encoding": "aes128gcm",
        "ttl": str(_KEPT_SECONDS),
        "urgency": "high",
    }
    body = http_ece.encrypt(
        json.dumps(message).encode(),
        private_key=ec.generate_private_key(ec.SECP256R1()),
        dh=_bytes(subscription.p256dh),
        auth_secret=_bytes(subscription.auth),
    )
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            address = await HopChecker(own_ports, outside=True).unless_proxied(url)
            posting = fetch(url, headers, timeout=_ANSWER_SECONDS, body=body, address=address)
            async with posting as response:
                status = response.status_code
    except (DownloadFailed, TimeoutError) as error:
        reason = error.reason if isinstance(error, DownloadFailed) else "timeout"
        text = f"The push service cannot be reached: {reason.replace('_', ' ')}."
        return Outcome(text, is_retryable=reason not in ("private_address", "own_port"))
    if 200 <= status < 300:
        return Outcome()
    is_retryable, is_gone = status == 429 or status >= 500, status in (404, 410)
    return Outcome(f"The push service answered {status}.", is_retryable, is_gone)


def _private(key: str) -> ec.EllipticCurvePrivateKey:
    return ec.derive_private_key(int(key, 16), ec.SECP256R1())


def _bytes(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")
