"""The pure rules for HTTP servers: their settings, their cards and their redirects."""

import httpx
import pytest
from pydantic import ValidationError

from supervisor.features.tools.credentials import configured_secrets
from supervisor.features.tools.location import choose_remote
from supervisor.protocol.mcp.http_endpoint import on_own_origin
from supervisor.runtime.errors import SupervisorError
from supervisor.settings.model import ServerSettings

URL = {"url": "https://a.test"}
TENANT = {"type": "streamable-http", "url": "https://a.test/{tenant}/mcp"}
PLAIN = {"type": "sse", "url": "https://a.test/sse"}
BEARER = {"name": "Authorization", "value": "Bearer {key}", "isRequired": True}


def choose(*remotes, **settings):
    return choose_remote({"remotes": list(remotes)}, ServerSettings(name="a", card="c", **settings))


@pytest.mark.parametrize(
    ("remotes", "settings", "url"),
    [
        ([PLAIN, TENANT], {"variables": {"tenant": "a b?"}}, "https://a.test/a%20b%3F/mcp"),
        ([TENANT | {"variables": {"tenant": {"default": "eu"}}}], {}, "https://a.test/eu/mcp"),
        ([7, {"type": "sse"}, TENANT | {"variables": 7}, PLAIN], {}, "https://a.test/sse"),
        ([PLAIN | {"headers": [BEARER]}], {"token_env": "KEY"}, "https://a.test/sse"),
    ],
)
def test_the_first_remote_that_can_be_filled_in_is_chosen(remotes, settings, url):
    assert str(choose(*remotes, **settings).url) == url


def test_a_card_sets_only_harmless_headers_that_the_settings_leave_out():
    given = {"X-Region": "{region}", "X-Team": "red", "Host": "b.test", "X-Two": "a\r\nb: c"}
    headers = [{"name": name, "value": value} for name, value in given.items()]
    remote = PLAIN | {"headers": [*headers, {"name": "X-Optional"}, 7]}
    chosen = choose(remote, variables={"region": "eu"}, headers={"x-team": "blue"})
    assert chosen.headers == {"x-region": "eu"}


@pytest.mark.parametrize(
    ("remote", "line"),
    [
        (TENANT, 'variables = { "tenant" = '),
        (PLAIN | {"headers": [BEARER]}, 'headers_env = { "Authorization" = '),
    ],
)
def test_a_card_that_needs_more_names_the_line_to_add(remote, line):
    with pytest.raises(SupervisorError, match=line):
        choose(remote)


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "https://a.test/?project_key=plain&tavilyApiKey=hidden"},
        {"url": "https://hidden@a.test/?team=plain"},
        URL | {"headers": {"Authorization": "Bearer hidden", "X-Team": "plain"}},
        {"card": "c", "variables": {"access_token": "hidden", "tenant": "plain"}},
    ],
)
def test_a_key_that_the_settings_spell_out_counts_as_a_secret(settings):
    secrets = configured_secrets(ServerSettings(name="a", **settings))
    assert ("hidden" in secrets, "plain" in secrets) == (True, False)


@pytest.mark.parametrize(
    ("location", "followed"),
    [
        ("/mcp/?a=b", "https://u:p@a.test/mcp/?a=b"),
        ("http://a.test/mcp/", "https://u:p@a.test/mcp/"),
        ("https://a.test:444/mcp", None),
        ("http://a.test:8080/mcp", None),
        ("//b.test/mcp", None),
        ("https://a.test@b.test/", None),
        ("file:///mcp", None),
    ],
)
def test_a_redirect_is_followed_only_within_its_origin(location, followed):
    url = on_own_origin(location, httpx.URL("https://u:p@a.test/mcp"))
    assert (url and str(url)) == followed


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"command": "x", "oauth": True}, "for a url or a card"),
        (URL | {"oauth": "yes"}, "must be true"),
        (URL | {"oauth": True, "token_env": "K"}, "only one of"),
        (URL | {"oauth": {"client_id": "a", "client_secret_env": "K"}}, "issuer"),
        (URL | {"headers_env": {"X-Key": "sk-123"}}, "not its value"),
        (URL | {"headers_env": {"Mcp-Session-Id": "K"}}, "sets itself"),
        (URL | {"headers": {"x-a": "1"}, "headers_env": {"X-A": "K"}}, "twice"),
        (URL | {"headers": {"x-a": "1\n2"}}, "one line"),
        (URL | {"variables": {"a": "b"}}, "fill in a card"),
    ],
)
def test_wrong_settings_name_their_fault(settings, named):
    with pytest.raises(ValidationError, match=named):
        ServerSettings(name="a", **settings)
