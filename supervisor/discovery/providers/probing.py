"""Whether a provider answers."""

import asyncio
import contextlib

import httpx

from supervisor.discovery.providers.provider import Provider
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.fetch import DownloadFailed, fetch, read_body
from supervisor.runtime.urls import redact

# A provider has this long to accept the connection, and as long again to answer.
_SECONDS = {
    "ollama": 0.5,
    "openai": 2.0,
    "anthropic": 2.0,
    "gemini": 2.0,
}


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
