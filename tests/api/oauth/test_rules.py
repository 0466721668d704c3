"""The OAuth server's rules, with no supervisor running."""

import base64
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.door.caller import read_caller
from supervisor.features.oauth import clients, codes
from supervisor.features.oauth.clients import (
    FETCHES_A_MINUTE,
    KEPT_SECONDS,
    MAX_KEPT,
    ClientDocuments,
    destination,
    document_url,
    is_listed,
    read_document,
    usable,
)
from supervisor.features.oauth.requests import OAuthError, OwnOrigins

URL = "https://client.test/client.json"
DOCUMENT = {"client_id": URL, "client_name": "Tester", "redirect_uris": ["http://localhost/cb"]}


@pytest.mark.parametrize(
    "uri",
    [
        *("https://claude.ai/api/mcp/auth_callback", "https://vscode.dev/redirect"),
        *("http://127.0.0.1:33418/", "http://[::1]/cb", "http://localhost/callback?a=b"),
        *("cursor://anysphere.cursor-mcp/oauth/callback", "com.example.app:/done"),
    ],
)
def test_a_usable_redirect(uri):
    assert usable([uri]) == (uri,)


@pytest.mark.parametrize(
    "uri",
    [
        *("javascript:alert(1)", " JavaScript:alert(1)", "java\tscript:alert(1)", "data:,x"),
        *("file:///etc/passwd", "blob:https://a.test/1", "/relative", "", None, 7),
        *("http://client.test/", "http://localhost.client.test/", "http://localhost@client.test/"),
        *("https://claude.ai@client.test/", "https://client.test/#", "https://client.test/#x"),
    ],
)
def test_an_unusable_redirect(uri):
    assert usable([uri]) == ()


@pytest.mark.parametrize(
    ("asked", "listed"),
    [
        ("http://localhost:5123/cb", True),
        ("https://client.test:443/cb", True),
        ("http://localhost:5123/cb/more", False),
        ("http://localhost:5123/cb?more", False),
        ("http://localhost:5123/cb#more", False),
        ("http://me@localhost:5123/cb", False),
        ("http://127.0.0.1:5123/cb", False),
        ("https://client.test:8443/cb", False),
        ("https://client.test/cb/../other", False),
    ],
)
def test_only_a_loopback_port_may_differ_from_the_list(asked, listed):
    assert is_listed(asked, ["http://localhost/cb", "https://client.test/cb"]) is listed


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://claude.ai/cb", ("site", "claude.ai")),
        ("https://cl\u0430ude.ai:8443/", ("site", "xn--clude-5ve.ai:8443")),
        ("https://thief.test\\@claude.ai/", ("site", "thief.test")),
        ("http://localhost:5000/", ("loopback", "localhost:5000")),
        ("thief://claude.ai/", ("app", "thief:")),
    ],
)
def test_the_owner_is_shown_where_the_browser_will_really_go(uri, shown):
    assert destination(uri) == shown


@given(st.text(), st.one_of(st.none(), st.text(min_size=1)))
def test_a_registration_is_read_back_from_its_id(name, secret):
    client = clients.register(name, ["https://client.test/cb"], secret)
    assert clients.registered(client.id) == client
    assert (client.accepts(secret or ""), client.accepts(f"{secret}!")) == (True, secret is None)


@given(st.lists(st.one_of(st.text(), st.integers(), st.just("javascript:alert(1)")), max_size=5))
def test_a_forged_id_gains_nothing_that_registration_would_refuse(fields):
    packed = base64.urlsafe_b64encode(json.dumps(fields).encode()).decode().rstrip("=")
    if client := clients.registered(f"c1.{packed}"):
        assert client.name.isprintable()
        assert client.redirect_uris == usable(client.redirect_uris)


def test_an_id_of_the_first_format_still_reads():
    client = clients.registered("c1.WyJuIiwiVGVzdGVyIiwiIiwiYXBwOi9kb25lIl0")
    assert (client.name, client.redirect_uris) == ("Tester", ("app:/done",))


@pytest.mark.parametrize("uris", [["http://plain.test/"], [f"app:/{n}" for n in range(400)]])
def test_a_registration_needs_a_few_usable_redirects(uris):
    with pytest.raises(OAuthError, match="redirect URI"):
        clients.register("Tester", uris, None)


@pytest.mark.parametrize(
    ("claimed", "shown"),
    [
        ("Claude\u202e\n Code\x1b", "Claude Code"),
        ("Cafe\u0301" + "\u0301" * 50, "Café"),
        ("x" * 5000, "x" * clients.LONGEST_NAME),
        ("\u200b", "Unnamed client"),
        (["Claude"], "Unnamed client"),
    ],
)
def test_a_name_is_one_short_plain_line(claimed, shown):
    assert clients.plain_name(claimed) == shown


@pytest.mark.parametrize(
    "ident",
    [
        *("http://client.test/c", "https://client.test", "https://client.test/", "c1.abc"),
        *("https://me@client.test/c", "https://client.test/c#", "https://client.test/a/../c"),
        *("https://client.test/c\n", "https://client.test/" + "c" * 2000),
    ],
)
def test_an_id_that_is_no_documents_url(ident):
    assert document_url(ident) is None


@pytest.mark.parametrize(
    "changes",
    [
        {"client_id": "https://other.test/client.json"},
        {"redirect_uris": ["javascript:alert(1)"]},
        {"redirect_uris": "https://client.test/"},
        {"token_endpoint_auth_method": "client_secret_post"},
    ],
)
def test_a_document_that_cannot_be_used(changes):
    assert read_document(URL, DOCUMENT).name == "Tester"
    with pytest.raises(OAuthError, match="cannot be used"):
        read_document(URL, DOCUMENT | changes)


class CountedDocuments(ClientDocuments):
    """Has a clock that the test sets, and counts its downloads instead of making them."""

    def __init__(self):
        self.now = self.downloads = 0
        super().__init__(lambda: self.now)

    async def download(self, url):
        self.downloads += 1
        return DOCUMENT | {"client_id": str(url)}

    async def look_up(self, *numbers):
        for number in numbers:
            await self.client(document_url(f"{URL}?{number}"))
        return self.downloads


@pytest.mark.anyio
async def test_a_document_is_kept_for_a_while():
    documents = CountedDocuments()
    assert await documents.look_up(1, 1) == 1
    documents.now += KEPT_SECONDS
    assert await documents.look_up(1, 1) == 2


@pytest.mark.anyio
async def test_fetches_are_limited_and_a_kept_document_needs_none():
    documents, most = CountedDocuments(), FETCHES_A_MINUTE
    await documents.look_up(*range(most))
    with pytest.raises(OAuthError, match="Too many"):
        await documents.look_up(most)
    assert await documents.look_up(0) == most


@pytest.mark.anyio
async def test_only_so_many_documents_are_kept():
    documents, most = CountedDocuments(), MAX_KEPT
    for number in range(most + 1):
        documents.now += 3
        await documents.look_up(number)
    assert (await documents.look_up(most), await documents.look_up(0)) == (most + 1, most + 2)


def test_a_code_expires():
    now = [0]
    kept = codes.Codes(None, lambda: now[0])
    code = kept.make(consent := SimpleNamespace())
    assert kept.find(code) is consent
    now[0] = codes.CODE_SECONDS
    assert kept.find(code) is None


def origins(console, public=None, domain=None):
    scheme, _, host = console.partition("://")
    scope = {"type": "http", "scheme": scheme, "path": "/", "query_string": b""}
    caller = read_caller(scope | {"headers": [(b"host", host.encode())]}, 1000)
    settings = SimpleNamespace(
        public_origin=public, mcp_port=442, web=SimpleNamespace(domain=domain)
    )
    return OwnOrigins(settings, caller)


FLY = origins("https://app.test:442", public="https://app.test")
DOMAIN = origins("https://442.app.test", domain="app.test")
LAPTOP = origins("http://442.agent.localhost:8080")


@pytest.mark.parametrize(
    ("ours", "resource", "issuer"),
    [
        (FLY, "https://APP.test:443/_supervisor/mcp/", "https://app.test"),
        (FLY, "https://app.test:442/", "https://app.test:442"),
        (DOMAIN, "https://app.test/_supervisor/mcp", "https://app.test"),
        (DOMAIN, "https://442.app.test/mcp", "https://442.app.test"),
        (LAPTOP, "http://127.0.0.1:8080/_supervisor/mcp", "http://127.0.0.1:8080"),
    ],
)
def test_a_resource_of_ours_has_its_origins_issuer(ours, resource, issuer):
    assert ours.audience(resource)[1] == f"{issuer}/_supervisor"


@pytest.mark.parametrize(
    ("ours", "resource"),
    [
        (FLY, "https://app.test/mcp"),
        (FLY, "https://app.test:3000/_supervisor/mcp"),
        (FLY, "http://app.test/_supervisor/mcp"),
        (FLY, "https://app.test@thief.test/_supervisor/mcp"),
        (FLY, "https://app.test/_supervisor/status"),
        (FLY, "http://localhost/_supervisor/mcp"),
        (DOMAIN, "https://3000.app.test/_supervisor/mcp"),
        (LAPTOP, "http://localhost:3000/_supervisor/mcp"),
        (LAPTOP, "nonsense"),
    ],
)
def test_a_view_or_another_server_is_no_resource_of_ours(ours, resource):
    with pytest.raises(OAuthError, match="public_url"):
        ours.audience(resource)


@pytest.mark.parametrize(
    ("ours", "uri", "is_view"),
    [
        (FLY, "https://app.test/cb", True),
        (FLY, "https://app.test.:3000/cb", True),
        (DOMAIN, "https://3000.app.test/cb", True),
        (LAPTOP, "http://[::1]:8080/cb", True),
        (LAPTOP, "http://localhost:5123/cb", False),
        (DOMAIN, "https://otherapp.test/cb", False),
    ],
)
def test_which_addresses_may_be_the_agents(ours, uri, is_view):
    assert ours.may_be_a_view(uri) is is_view


def test_the_server_is_not_loaded_with_its_routes():
    script = "import sys, supervisor.features.oauth.api; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"supervisor.features.oauth.server", "supervisor.features.oauth.sdk"} & set(loaded)
