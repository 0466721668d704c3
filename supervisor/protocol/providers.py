"""A model provider's API: where it is, whether it answers, its models and its embeddings."""

import asyncio
import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import httpx
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from supervisor.runtime import environment
from supervisor.runtime.errors import SettingsError, SupervisorError
from supervisor.runtime.fetch import DownloadFailed, fetch, http_url, raw_path, read_body, read_json
from supervisor.runtime.jsontext import MAX_DEPTH
from supervisor.runtime.types import Json
from supervisor.runtime.urls import redact
from supervisor.settings.model import DEFAULT_LIMITS, Limits, Settings
from supervisor.settings.providers import BEARER_VARIABLE, ProviderSettings

_DEFAULT_URLS = {
    "ollama": "http://localhost:11434",
    "openai": "https://api.openai.com",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
_VERSION = re.compile(r"/v\d+[a-z0-9]*(/|$)")
_LAST_VERSION = re.compile(r"/v\d+[a-z0-9]*$")
_KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}
# A provider has this long to accept the connection, and as long again to answer.
_SECONDS = {
    "ollama": 0.5,
    "openai": 2.0,
    "anthropic": 2.0,
    "gemini": 2.0,
}
DEADLINE_SECONDS = 3.0
_EMBEDDING_SECONDS = 120.0  # A model on a CPU is slow.
_MAX_BYTES = 32 * 1024 * 1024


@dataclass(frozen=True)
class Provider:
    """`kind` is `ollama`, `openai` (or anything compatible), `anthropic` or `gemini`.

    Without a `url`, it is that kind's usual one. Raises `ValueError` for any other kind.
    """

    name: str
    kind: str
    url: str = field(default="", repr=False)
    key: str | None = field(default=None, repr=False)
    bearer: bool = field(default=False, repr=False)  # Some gateways to Anthropic want the key so.

    def __post_init__(self) -> None:
        if self.kind not in _DEFAULT_URLS:
            raise ValueError(f"unknown provider kind {self.kind!r}: use {', '.join(_DEFAULT_URLS)}")
        object.__setattr__(self, "url", self.url.strip() or _DEFAULT_URLS[self.kind])
        if http_url(self.url if "://" in self.url else f"http://{self.url}") is None:
            raise ValueError(f"the url of the provider {self.name!r} must be like http://host:port")

    @classmethod
    def configured(cls, settings: ProviderSettings) -> "Provider":
        key = environment.variable(settings.key_env) if settings.key_env else None
        bearer = settings.key_env == BEARER_VARIABLE
        return cls(settings.name, settings.kind, settings.url, key, bearer)

    @property
    def base(self) -> httpx.URL:
        bare = "://" not in self.url  # OLLAMA_HOST is often written without a scheme.
        url = httpx.URL(f"http://{self.url}" if bare else self.url)
        if bare and self.kind == "ollama" and not re.search(r":\d+(/|$)", self.url):
            url = url.copy_with(port=11434)
        return url.copy_with(host="127.0.0.1") if url.host == "0.0.0.0" else url

    def endpoint(self, name: str) -> httpx.URL:
        """The URL of `models` or `embeddings`. A version segment is never doubled or dropped."""
        return self.locate(f"{'v1beta' if self.kind == 'gemini' else 'v1'}/{name}")

    def locate(self, path: str) -> httpx.URL:
        """The URL of a call, from its path in the kind's own API, such as `v1/messages`."""
        base = self.base
        root = raw_path(base).rstrip("/")
        if self.kind == "ollama":
            root = re.sub(r"/(v1|api)$", "", root)
        elif self.kind == "gemini":  # Each call chooses its version.
            root = _LAST_VERSION.sub("", root)
        elif _VERSION.search(root):
            path = path.removeprefix("v1/")
        return base.copy_with(path=f"{root}/{path}")

    @property
    def tags(self) -> httpx.URL:
        """Ollama's own list of models."""
        return self.locate("api/tags")

    @property
    def headers(self) -> dict[str, str]:
        """Raises `DownloadFailed` for a key that no header can hold."""
        if not re.fullmatch("[!-~]*", self.key or ""):
            raise DownloadFailed("unauthorized")
        headers = {"anthropic-version": "2023-06-01"} if self.kind == "anthropic" else {}
        if self.key and self.kind in _KEY_HEADERS and not self.bearer:
            headers[_KEY_HEADERS[self.kind]] = self.key
        elif self.key:
            headers["authorization"] = f"Bearer {self.key}"
        return headers


class ProviderUnreachable(SupervisorError):
    """`reason` is `timeout`, `connection_refused`, `dns`, `tls`, `unauthorized`, `server_error`
    or `network`. `url` is the provider's, without its secrets."""

    def __init__(self, url: str, reason: str) -> None:
        self.url = redact(url)
        self.reason = reason
        super().__init__(f"{self.url} is unreachable: {reason}")


async def probe(provider: Provider) -> Provider:
    """Return `provider` if it answers, or raise `ProviderUnreachable`. Logs nothing."""
    ollama, seconds = provider.kind == "ollama", _SECONDS[provider.kind]
    url = provider.tags if ollama else provider.endpoint("models")
    try:
        async with (
            asyncio.timeout(2 * seconds),  # No other limit ends an answer that trickles in.
            fetch(url, provider.headers, timeout=seconds) as response,
        ):
            reason = await refusal(response)
    except TimeoutError:
        reason = "timeout"
    except DownloadFailed as error:
        reason = error.reason
    if reason in (None, "missing_scopes") or (ollama and reason == "unauthorized"):
        return provider
    raise ProviderUnreachable(provider.url, str(reason))


async def refusal(response: httpx.Response) -> str | None:
    """Why a provider that answered is of no use, going by its status."""
    if response.status_code >= 500:
        return "server_error"
    if response.status_code not in (400, 401, 403):
        return None
    said = b""
    with contextlib.suppress(DownloadFailed):
        said = (await read_body(response, 65536)).lower()
    if response.status_code == 400:  # This is Gemini's status for a wrong key.
        return "unauthorized" if b"api_key_invalid" in said else None
    # A restricted OpenAI key may not list models, and may work all the same.
    return "missing_scopes" if b"missing scopes" in said else "unauthorized"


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


class _Entry(BaseModel):
    index: int = 0
    embedding: list[FiniteFloat] = Field(min_length=1)


class _Answer(BaseModel):
    data: list[_Entry]


async def embed(provider: Provider, model: str, texts: list[str]) -> list[list[float]]:
    """One vector for each text. Raises `DownloadFailed`."""
    url, body = provider.endpoint("embeddings"), {"model": model, "input": texts}
    try:
        async with asyncio.timeout(_EMBEDDING_SECONDS):
            data = await ask(provider, url, _EMBEDDING_SECONDS, _MAX_BYTES, body)
    except TimeoutError:
        raise DownloadFailed("timeout") from None
    try:
        entries = _Answer.model_validate(await read_json(data, MAX_DEPTH)).data
    except (DownloadFailed, ValidationError):
        entries = []
    if len(entries) != len(texts):
        raise DownloadFailed("not_embeddings", "its answer is not one vector for each text")
    return [entry.embedding for entry in sorted(entries, key=lambda entry: entry.index)]


def configured_providers(settings: Settings) -> dict[str, Provider]:
    """By name. Raises `SettingsError`."""
    try:
        return {entry.name: Provider.configured(entry) for entry in settings.providers}
    except ValueError as error:
        raise SettingsError(f"{settings.file or 'settings'}: providers: {error}") from None
