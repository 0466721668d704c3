"""From an HTTP server's settings, through its card if it has one, to a vetted address."""

from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

import httpx

from supervisor.gateway.addresses import HopChecker
from supervisor.gateway.card_remote import CardRemote, choose_remote
from supervisor.runtime.fetch import http_url, same_origin
from supervisor.runtime.types import Json
from supervisor.settings.servers import HttpServerSettings

ReadCard = Callable[[str, HopChecker], Awaitable[Json]]


class Location(NamedTuple):
    url: httpx.URL
    address: str | None  # There is none if the outbound proxy looks the host up.
    hops: HopChecker  # It has passed this address, and can vet those that the server names.
    is_sse: bool  # Its card says that it speaks HTTP+SSE.
    headers: dict[str, str]  # Its card asks for these.
    is_trusted: bool  # The operator chose its origin, so it may be sent the keys in the settings.


async def locate(
    settings: HttpServerSettings, read_card: ReadCard, own_ports: Collection[int]
) -> Location:
    """Raises `SupervisorError`."""
    hops = HopChecker(own_ports)
    configured = http_url(settings.url or settings.card or "")
    address: str | None
    if settings.card:
        remote = choose_remote(await read_card(settings.card, hops), settings)
        address = await hops(remote.url)
    else:
        assert configured is not None
        remote = CardRemote(configured, is_sse=False, headers={})
        address = await hops.unless_proxied(configured)
    # A card in a file was written by the operator, and is trusted as the settings are.
    is_trusted = configured is None or same_origin(remote.url, configured)
    return Location(remote.url, address, hops, remote.is_sse, remote.headers, is_trusted)
