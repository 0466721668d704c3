"""Probing Gemini and listing its models, and where each kind's calls go."""

import pytest

from supervisor import Provider, ProviderUnreachable, discover_models, probe
from supervisor.settings.providers import ProviderSettings
from tests.support.relaying import answer

pytestmark = pytest.mark.anyio


async def test_geminis_models_are_listed_page_by_page(provider):
    pages = [
        {"models": [{"name": "models/a"}, {}, 7], "nextPageToken": "next"},
        {"models": [{"name": "models/b"}]},
    ]
    provider.reply = lambda wire: wire.send(answer(pages.pop(0)))
    found = await discover_models([Provider("g", "gemini", provider.url, "key")])
    assert found["models"] == ["a", "b"]
    assert provider.requests[1].line == b"GET /v1beta/models?pageSize=1000&pageToken=next HTTP/1.1"


async def test_gemini_is_probed_with_its_key_in_a_header(provider):
    await probe(Provider("g", "gemini", provider.url, "key"))
    [seen] = provider.requests
    assert (seen.line, seen.get("x-goog-api-key")) == (b"GET /v1beta/models HTTP/1.1", b"key")


async def test_geminis_400_for_a_wrong_key_is_unauthorized(provider):
    provider.reply = answer({"error": {"details": [{"reason": "API_KEY_INVALID"}]}}, status=400)
    with pytest.raises(ProviderUnreachable, match="unauthorized"):
        await probe(Provider("g", "gemini", provider.url, "key"))


@pytest.mark.parametrize(
    ("kind", "base", "path", "located"),
    [
        ("gemini", "/v1beta/", "v1/models", "/v1/models"),
        ("gemini", "/v1/account/google", "v1beta/models", "/v1/account/google/v1beta/models"),
        ("openai", "/v1beta/openai", "v1/responses", "/v1beta/openai/responses"),
        ("anthropic", "/anthropic", "v1/messages", "/anthropic/v1/messages"),
        ("ollama", "/v1", "api/chat", "/api/chat"),
    ],
)
def test_a_call_goes_under_the_providers_url(kind, base, path, located):
    assert Provider("p", kind, f"http://h.test{base}").locate(path) == f"http://h.test{located}"


def test_anthropics_token_variable_is_sent_as_a_bearer_token(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token")
    settings = ProviderSettings(name="p", kind="anthropic", key_env="ANTHROPIC_AUTH_TOKEN")
    assert Provider.configured(settings).headers["authorization"] == "Bearer token"
