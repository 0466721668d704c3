"""A provider, and where its API is, however its address was written."""

import re
from dataclasses import dataclass, field

import httpx

from supervisor.runtime import environment
from supervisor.runtime.fetch import DownloadFailed, http_url, raw_path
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
