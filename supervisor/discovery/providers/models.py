"""Which models the providers have."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import httpx

from supervisor.discovery.providers.probing import refusal
from supervisor.discovery.providers.provider import Provider
from supervisor.runtime.fetch import DownloadFailed, fetch, read_body, read_json
from supervisor.runtime.types import Json
from supervisor.settings.model import DEFAULT_LIMITS, Limits

DEADLINE_SECONDS = 3.0


class _Paging(NamedTuple):
    size: str  # This and the next are a request's parameters.
    after: str
    more: str  # This and the next are an answer's fields.
    cursor: str


_PAGING = {
    "anthropic": _Paging("limit", "after_id", "has_more", "last_id"),
    "gemini": _Paging("pageSize", "pageToken", "nextPageToken", "nextPageToken"),
}


class Listing(NamedTuple):
    models: list[str]
    reason: str | None = None  # This says why there are no models.


async def discover_models(
    providers: Iterable[Provider], model: str | None = None, *, timeout: float = DEADLINE_SECONDS
) -> Json:
    """Ask all providers at once, and return `{"discovery": bool, "models": [...]}`.

    `model` comes last, if no provider has it. A provider that fails adds nothing.
    """
    return merge(await asyncio.gather(*(list_models(p, timeout) for p in providers)), model)


def merge(listings: Sequence[Listing], model: str | None) -> Json:
    found = [name for listing in listings for name in listing.models]
    return {
        "discovery": bool(found),
        "models": list(dict.fromkeys([*found, *filter(None, [model])])),
    }


async def list_models(
    provider: Provider, timeout: float, limits: Limits = DEFAULT_LIMITS
) -> Listing:
    try:
        async with asyncio.timeout(timeout):
            return Listing(await _all_pages(provider, timeout, limits))
    except TimeoutError:
        return Listing([], "timeout")
    except DownloadFailed as error:
        return Listing([], error.reason)


async def ask(
    provider: Provider, url: httpx.URL, timeout: float, limit: int, body: Any = None
) -> bytes:
    """The body of a provider's answer. Raises `DownloadFailed`."""
    async with fetch(url, provider.headers, timeout=timeout, body=body) as response:
        if response.is_success:
            return await read_body(response, limit)
        other = "redirect" if response.is_redirect else f"http_{response.status_code}"
        raise DownloadFailed(await refusal(response) or other)


async def _all_pages(provider: Provider, timeout: float, limits: Limits) -> list[str]:
    limit = limits.document  # It holds for all pages together.
    paging = _PAGING.get(provider.kind)
    url = provider.endpoint("models")
    if paging:
        url = url.copy_set_param(paging.size, 1000)
    models: list[str] = []
    cursors = set()
    while True:
        data = await ask(provider, url, timeout, limit)
        limit -= len(data)
        page = await read_json(data, limits.json_depth)
        models += _gemini_ids(page) if provider.kind == "gemini" else _ids(page)
        if not (paging and isinstance(page, dict) and page.get(paging.more)):
            return models
        cursor = page.get(paging.cursor)
        if not isinstance(cursor, str) or cursor in cursors or len(cursor) > 1000:
            return models
        cursors.add(cursor)
        url = url.copy_set_param(paging.after, cursor)


def _ids(page: Any) -> list[str]:
    match page:
        case {"data": None}:  # Ollama answers so when it has no models.
            return []
        case {"data": list(entries)} | list(entries):  # Together AI sends a bare array.
            ids = (entry.get("id") for entry in entries if isinstance(entry, dict))
            return [ident for ident in ids if ident and isinstance(ident, str)]
    raise DownloadFailed("not_a_model_list")


def _gemini_ids(page: Any) -> list[str]:
    # Gemini leaves out a list that is empty.
    entries = page.get("models", None if page else []) if isinstance(page, dict) else None
    if not isinstance(entries, list):
        raise DownloadFailed("not_a_model_list")
    names = (entry.get("name") for entry in entries if isinstance(entry, dict))
    return [name.removeprefix("models/") for name in names if name and isinstance(name, str)]
