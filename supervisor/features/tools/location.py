"""Where an HTTP server is: at its URL, or at the remote that its card names."""

import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx

from supervisor.protocol.hops import HopChecker
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.fetch import http_url, same_origin
from supervisor.runtime.types import Json
from supervisor.settings.servers import HttpServerSettings, is_header_value, is_settable_header

ReadCard = Callable[[str, HopChecker], Awaitable[Json]]
_TRANSPORTS = ("streamable-http", "sse")  # The first is preferred.
_PLACEHOLDER = re.compile(r"\{([\w.-]{1,64})\}", re.ASCII)
_MAX_HEADERS = 32


class CardRemote(NamedTuple):
    url: httpx.URL
    is_sse: bool
    headers: dict[str, str]  # These are the card's own, for the names that the settings leave out.


class _Unfilled(SupervisorError):
    """The card has a placeholder for which there is no value."""


def choose_remote(card: Json, settings: HttpServerSettings) -> CardRemote:
    """The first remote that can be used. Raises `SupervisorError`, which says what to add."""
    remotes = [each for each in _items(card.get("remotes")) if isinstance(each.get("url"), str)]
    faults = []
    for remote in (each for kind in _TRANSPORTS for each in remotes if each.get("type") == kind):
        try:
            text = _fill(remote["url"], remote.get("variables"), settings.variables, in_url=True)
            if url := http_url(text):
                return CardRemote(url, remote["type"] == "sse", _headers(remote, settings))
        except SupervisorError as fault:
            faults.append(fault)
    raise (
        faults[0] if faults else SupervisorError("its card names no streamable-http or sse remote")
    )


def _headers(remote: Json, settings: HttpServerSettings) -> dict[str, str]:
    given = {name.lower() for name in (*settings.headers, *settings.headers_env)}
    if settings.token_env or settings.oauth:
        given.add("authorization")
    headers = {}
    for header in _items(remote.get("headers"))[:_MAX_HEADERS]:
        name = header.get("name")
        if not isinstance(name, str) or not is_settable_header(name) or name.lower() in given:
            continue
        if value := _header_value(header, remote, settings.variables):
            headers[name.lower()] = value
        elif header.get("isRequired"):
            raise SupervisorError(
                f'its card needs the header {name}. Add: headers_env = {{ "{name}" = "VARIABLE" }}'
            )
    return headers


def _header_value(header: Json, remote: Json, values: Mapping[str, str]) -> str | None:
    declared = _fields(remote.get("variables")) | _fields(header.get("variables"))
    try:
        value = _fill(_preset(header) or "", declared, values, in_url=False)
    except _Unfilled:
        return None
    return value if is_header_value(value) else None


def _fill(template: str, declared: Any, values: Mapping[str, str], *, in_url: bool) -> str:
    def value_of(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        value = values.get(name, _preset(_fields(_fields(declared).get(name))))
        if value is None:
            raise _Unfilled(f'its card needs a value. Add: variables = {{ "{name}" = "…" }}')
        # A placeholder may stand for a host and port, or for several parts of a path.
        return quote(value, safe=":/", errors="replace") if in_url else value

    return _PLACEHOLDER.sub(value_of, template[:8192])


def _preset(described: Json) -> str | None:
    """The value that the card itself gives to a variable or a header."""
    value = described.get("value", described.get("default"))
    return str(value)[:1024] if type(value) in (str, int) else None


def _items(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _fields(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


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
