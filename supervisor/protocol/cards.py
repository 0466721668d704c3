"""Reading a server's card from a file, or finding it from a URL."""

import asyncio
import json
import os
import re
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal

import httpx

from supervisor.names import CARD_PATHS, CARD_TYPE, CATALOG_PATH
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.fetch import (
    DownloadFailed,
    fetch,
    http_url,
    parse_json,
    raw_path,
    read_body,
    read_json,
)
from supervisor.runtime.types import Clock, Json
from supervisor.runtime.urls import redact
from supervisor.settings.model import DEFAULT_LIMITS, Limits

Source = str | os.PathLike[str]
_TTL_SECONDS = 300.0
_MAX_BYTES = 32 * 1024 * 1024
# It returns the address to connect to for a URL, or raises `DownloadFailed` to refuse it.
CheckHop = Callable[[httpx.URL], Awaitable[str]]
DEADLINE_SECONDS = 10.0
_MAX_REDIRECTS = 10
_ACCEPT = {"accept": f"{CARD_TYPE}, application/json"}
_CARD_KEYS = {"$schema", "name", "remotes", "serverInfo"}


class CardCache:
    """Holds cards by their source as it was given, and drops the least recently used first."""

    def __init__(self, size: int = 128, clock: Clock = time.monotonic) -> None:
        self._size = size
        self._clock = clock
        # Cards are kept as text, so that no caller can change one.
        self._cards: dict[str, tuple[float, str]] = {}

    def get(self, source: str, ttl: float) -> Json | None:
        if source not in self._cards:
            return None
        read_at, text = self._cards[source] = self._cards.pop(source)
        return json.loads(text) if self._clock() - read_at < ttl else None

    def put(self, source: str, card: Json) -> None:
        cards = self._cards
        cards.pop(source, None)
        cards[source] = (self._clock(), json.dumps(card))
        while len(cards) > self._size or sum(len(text) for _, text in cards.values()) > _MAX_BYTES:
            del cards[next(iter(cards))]

    def invalidate(self, source: Source | None = None) -> None:
        """Forget one card, or all."""
        if source is None:
            self._cards.clear()
        else:
            self._cards.pop(os.fspath(source), None)


_DEFAULT = CardCache()
invalidate_card = _DEFAULT.invalidate


async def fetch_card(
    source: Source,
    *,
    ttl: float = _TTL_SECONDS,
    timeout: float = DEADLINE_SECONDS,
    cache: CardCache = _DEFAULT,
) -> Json:
    """The card in a file or at an http(s) URL, at most `ttl` seconds old. Raises `CardError`."""
    key = os.fspath(source)
    if (card := cache.get(key, ttl)) is None:
        card = await read_card(key, timeout)
        cache.put(key, card)
    return card


class CardError(SupervisorError):
    """`kind` is `io` for a file, `http` for a URL, and `parse` for what either held."""

    def __init__(self, kind: Literal["io", "http", "parse"], source: str, why: str) -> None:
        super().__init__(f"No card at {redact(source)}: {why}.")
        self.kind = kind
        self.why = why


def is_url(source: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]*://", source) is not None


async def read_card(
    source: str,
    timeout: float = DEADLINE_SECONDS,
    limits: Limits = DEFAULT_LIMITS,
    check_hop: CheckHop | None = None,
) -> Json:
    if not is_url(source):
        data = await asyncio.to_thread(_read_file, source, limits)
        return await _parse_card(data, source, limits)
    try:
        async with asyncio.timeout(timeout):
            return await _Search(source, timeout, limits, check_hop).find()
    except TimeoutError:
        raise CardError("http", source, f"no answer in {timeout:g} s") from None
    except DownloadFailed as error:
        raise CardError("http", source, str(error)) from None


def read_card_file(source: str, limits: Limits = DEFAULT_LIMITS) -> Json:
    """Like `read_card` for a file, but it blocks. It is for start-up."""
    try:
        return _as_card(parse_json(_read_file(source, limits), limits.json_depth), source)
    except DownloadFailed as error:
        raise CardError("parse", source, str(error)) from None


def _read_file(source: str, limits: Limits) -> bytes:
    try:
        with Path(source).expanduser().open("rb") as file:
            data = file.read(limits.document + 1)
    except (OSError, ValueError, RuntimeError) as error:
        why = getattr(error, "strerror", None) or "not a path"
        hint = "; a URL begins with http:// or https://" if re.match(r"[\w.-]+:\d", source) else ""
        raise CardError("io", source, why + hint) from None
    if len(data) > limits.document:
        raise CardError("parse", source, f"it is over {limits.document} bytes ([limits] document)")
    return data


def places(url: httpx.URL) -> list[httpx.URL]:
    """The URLs at which a card for `url` may be, in the order in which they are tried."""
    if "/.well-known/" in url.path:
        return [url]
    below = [raw_path(url).rstrip("/") + end for end in (CARD_PATHS[0], "/server-card")]
    paths = [*below, *CARD_PATHS, "/.well-known/mcp.json", CATALOG_PATH]
    return list(dict.fromkeys([url, *(url.copy_with(path=path) for path in paths)]))


class _Search:
    def __init__(
        self, source: str, timeout: float, limits: Limits, check_hop: CheckHop | None
    ) -> None:
        self._source = source
        self._timeout = timeout
        self._limits = limits
        self._check_hop = check_hop

    async def find(self) -> Json:
        """A host that cannot be reached ends the search; a wrong answer moves it on."""
        first, *others = places(self._join(None, self._source))
        misses = []
        for url in (first, *others):
            try:
                card = await self._follow_catalog(url, await self._get(url))
            except CardError as error:
                misses.append(error)
                continue
            # At a server's own URL, any JSON may come back. Elsewhere, a card may have any fields.
            named = url is not first or not others or url.path.endswith((".json", "card"))
            if card.keys() & _CARD_KEYS or (named and not card.keys() & {"error", "jsonrpc"}):
                return card
            misses.append(CardError("parse", self._source, "its JSON is not a card"))
        miss = next((miss for miss in misses if miss.kind == "parse"), misses[0])
        elsewhere = f" ({len(misses)} places were tried)" if others else ""
        raise CardError(miss.kind, self._source, miss.why + elsewhere)

    async def _follow_catalog(self, url: httpx.URL, document: Json) -> Json:
        if not url.path.endswith(CATALOG_PATH):
            return document
        entries: Any = document.get("entries")
        for entry in entries if isinstance(entries, list) else ():
            match entry:
                case {"type": kind, "data": dict(card)} if kind == CARD_TYPE:
                    return card
                case {"type": kind, "url": str(location)} if kind == CARD_TYPE:
                    return await self._get(self._join(url, location))
        raise CardError("parse", self._source, "its catalog lists no card")

    async def _get(self, url: httpx.URL) -> Json:
        for _ in range(_MAX_REDIRECTS + 1):
            address = await self._check_hop(url) if self._check_hop else None
            async with fetch(url, _ACCEPT, timeout=self._timeout, address=address) as response:
                if response.has_redirect_location:
                    url = self._join(url, response.headers["location"])
                    continue
                if not response.is_success:
                    raise CardError("http", self._source, f"it answered {response.status_code}")
                try:
                    data = await read_body(response, self._limits.document)
                except DownloadFailed as error:
                    raise CardError("parse", self._source, str(error)) from None
            return await _parse_card(data, self._source, self._limits)
        raise CardError("http", self._source, f"it redirects more than {_MAX_REDIRECTS} times")

    def _join(self, base: httpx.URL | None, location: str) -> httpx.URL:
        url = http_url(location, base)
        if url is None:
            raise CardError("http", self._source, "it is, or leads to, no valid http(s) URL")
        if base and (base.scheme, url.scheme) == ("https", "http"):
            raise CardError("http", self._source, "it leads from https to plain http")
        return url


async def _parse_card(data: bytes, source: str, limits: Limits) -> Json:
    try:
        return _as_card(await read_json(data, limits.json_depth), source)
    except DownloadFailed as error:
        raise CardError("parse", source, str(error)) from None


def _as_card(document: Any, source: str) -> Json:
    if not isinstance(document, dict):
        raise CardError("parse", source, "it is not a JSON object")
    return document
