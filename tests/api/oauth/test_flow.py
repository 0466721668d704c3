"""The OAuth server, step by step. e2e/oauth/ has real clients and a real browser."""

from urllib.parse import urlsplit

import pytest

from supervisor.door.access.tokens import new_refresh_secret
from tests.support.oauth import CALLBACK, ManualClient, query_of
from tests.support.running import scripted

TOKEN = {"SUPERVISOR_TOKEN": "t" * 32}
SERVER_METADATA = "/.well-known/oauth-authorization-server/_supervisor"
RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
ELSEWHERE = {"origin": "https://client.test"}


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    return launch_shared(scripted(), env=TOKEN).ready()


@pytest.fixture
def client(supervisor):
    return ManualClient(supervisor, client_name="Tester")


def error_of(response):
    return response.status_code, response.json()["error"]


def test_the_challenge_leads_to_a_consent_page_on_the_consoles_origin(supervisor, client):
    challenge = supervisor.http.post("/_supervisor/mcp").headers["www-authenticate"]
    resource = supervisor.http.get(challenge.partition('resource_metadata="')[2][:-1]).json()
    server = supervisor.http.get(SERVER_METADATA).json()
    assert resource["resource"] == client.resource
    assert resource["authorization_servers"] == [server["issuer"]]
    assert server["issuer"] == f"{supervisor.url}/_supervisor"
    assert server["authorization_endpoint"] == f"http://{client.console}/oauth/authorize"


def test_the_default_origin_itself_is_no_resource_of_ours(supervisor):
    assert supervisor.http.get(f"/_supervisor{RESOURCE_METADATA}/mcp").status_code == 404


@pytest.mark.parametrize("path", [SERVER_METADATA, f"{RESOURCE_METADATA}/_supervisor/mcp"])
def test_a_document_that_echoes_the_host_is_never_cached(supervisor, path):
    headers = {"host": "forged.test", "fly-forwarded-port": "443"}
    assert supervisor.http.get(path, headers=headers).headers["cache-control"] == "no-store"


def test_with_no_origin_for_the_console_the_cure_is_named(supervisor):
    response = supervisor.http.get(SERVER_METADATA, headers={"host": "plain.test"})
    assert "[web] domain" in response.json()["detail"]


@pytest.mark.parametrize("path", ["", "/mcp", "/_supervisor/mcp"])
def test_a_client_can_connect_on_the_control_origin(supervisor, client, path):
    host = {"host": client.console}
    resource = supervisor.http.get(RESOURCE_METADATA + path, headers=host).json()
    back = query_of(client.consent(resource=resource["resource"]).json()["url"])
    tokens = client.redeem(back["code"], resource=resource["resource"]).json()
    assert [back["iss"]] == resource["authorization_servers"]
    assert client.status_with(tokens, path or "/", **host) == 200


@pytest.mark.parametrize("path", ["/mcp/", "/_supervisor/", "/_supervisor/mcp/"])
def test_a_url_typed_with_a_last_slash_is_the_resource(supervisor, client, path):
    host, typed = {"host": client.console}, f"http://{client.console}{path}"
    challenge = supervisor.http.post(path, headers=host).headers["www-authenticate"]
    document = urlsplit(challenge.split('"')[-2]).path
    assert supervisor.http.get(document, headers=host).json()["resource"] == typed
    tokens = client.redeem(client.code(resource=typed), resource=typed).json()
    assert client.status_with(tokens, path, **host) == 200


def test_consent_gives_a_listed_token_of_the_ticked_scopes(supervisor, client):
    tokens = client.connect(["read"], scope="read run admin offline_access")
    listed = supervisor.call("token_list")["tokens"][-1]
    assert (listed["client"], listed["scopes"]) == ({"id": client.id, "name": "Tester"}, ["read"])
    assert (tokens["scope"], client.status_with(tokens)) == ("read", 200)


def test_each_redirect_carries_the_state_and_the_issuer(supervisor, client):
    both = {"state": "a&b=c", "iss": f"{supervisor.url}/_supervisor"}
    allowed = query_of(client.consent().json()["url"])
    assert allowed == both | {"code": allowed["code"]}
    assert query_of(client.consent(None).json()["denyUrl"]) == both | {"error": "access_denied"}


@pytest.mark.parametrize(
    ("scope", "ticked"),
    [
        (None, "read run"),
        ("read", "read"),
        ("read run answer admin", "read run"),
        ("x", "read run"),
    ],
)
def test_no_client_can_have_more_than_read_and_run_ticked(client, scope, ticked):
    scopes = client.consent(None, scope=scope).json()["scopes"]
    assert [each["name"] for each in scopes if each["ticked"]] == ticked.split()


def test_the_owner_is_warned_of_a_scope_that_reaches_further(client):
    warnings = client.consent(None).json()["warnings"]
    assert ("amounts to admin" in warnings["read run"][0], warnings["read"]) == (True, [])


def test_an_older_client_need_name_neither_resource_nor_redirect(supervisor, client):
    omitted = {"resource": None, "redirect_uri": None}
    tokens = client.redeem(client.code(**omitted), **omitted).json()
    assert client.status_with(tokens, host=f"localhost:{supervisor.port}") == 200


@pytest.mark.parametrize(("at_consent", "at_redeeming"), [(CALLBACK, None), (None, CALLBACK)])
def test_either_request_may_leave_the_only_redirect_out(client, at_consent, at_redeeming):
    code = client.code(redirect_uri=at_consent)
    assert client.redeem(code, redirect_uri=at_redeeming).status_code == 200


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"client_id": "c1.unknown"}, "invalid_client"),
        ({"client_id": None}, "invalid_client"),
        ({"redirect_uri": "https://thief.test/callback"}, "invalid_request"),
        ({"redirect_uri": "<script>"}, "invalid_request"),
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge": "short"}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://thief.test/_supervisor/mcp"}, "invalid_target"),
        ({"state": ["one", "two"]}, "invalid_request"),
    ],
)
def test_a_bad_request_gets_no_code_and_no_redirect(client, changes, error):
    assert error_of(client.consent(**changes)) == (400, error)
    page = client.page(**changes)
    assert (page.status_code, page.headers.get("location")) == (400, None)


@pytest.mark.parametrize("host", ["localhost", "3000.agent.localhost"])
def test_no_code_is_sent_to_a_view(supervisor, host):
    uri = f"http://{host}:{supervisor.port}/callback"
    client = ManualClient(supervisor, redirect_uris=[uri, CALLBACK])
    assert client.consent(redirect_uri=uri).status_code == 400


@pytest.mark.parametrize("scopes", [[], ["agent"], ["nothing"], "read", [["read"]], 1])
def test_consent_needs_real_scopes(client, scopes):
    assert error_of(client.consent(scopes)) == (400, "invalid_scope")


@pytest.mark.parametrize("scopes", [None, ["read"]])
def test_consent_needs_admin(supervisor, client, scopes):
    lesser = supervisor.call("token_create", name=f"lesser {scopes}", scopes=["read", "workspace"])
    for bearer, status in ((None, 401), (f"Bearer {lesser['token']}", 403)):
        assert client.consent(scopes, {"authorization": bearer}).status_code == status


def test_nobody_consents_to_more_than_they_have(supervisor, client):
    admin = supervisor.call("token_create", name="admin", scopes=["read", "admin"])
    assert client.consent(["run"], {"authorization": f"Bearer {admin['token']}"}).status_code == 403


def test_a_code_ends_with_the_token_that_gave_it(supervisor, client):
    admin = supervisor.call("token_create", name="brief", scopes=["read", "admin"])
    code = client.code(["read"], {"authorization": f"Bearer {admin['token']}"})
    supervisor.call("token_revoke", id=admin["id"])
    assert error_of(client.redeem(code)) == (400, "invalid_grant")


def test_consent_is_given_only_on_the_consoles_origin(supervisor, client):
    page = supervisor.http.get("/_supervisor/oauth/authorize", params=client.parameters())
    assert page.status_code == 403
    assert client.consent(headers={"host": None}).status_code == 403
    assert client.consent(headers={"origin": supervisor.url}).status_code == 403


def test_a_reused_code_revokes_what_it_bought(client):
    code = client.code()
    tokens = client.redeem(code).json()
    assert error_of(client.redeem(code)) == (400, "invalid_grant")
    assert client.status_with(tokens) == 401


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_verifier": "w" * 43}, "invalid_grant"),
        ({"code_verifier": None}, "invalid_request"),
        ({"redirect_uri": f"{CALLBACK}/other"}, "invalid_request"),
        ({"resource": "https://other.test/mcp"}, "invalid_target"),
        ({"client_id": "https://other.test/client.json"}, "invalid_grant"),
        ({"grant_type": "client_credentials"}, "unsupported_grant_type"),
    ],
)
def test_a_wrong_try_at_a_code_fails_and_does_not_spoil_it(client, changes, error):
    code = client.code()
    assert error_of(client.redeem(code, **changes)) == (400, error)
    assert client.redeem(code).status_code == 200


@pytest.mark.parametrize("method", ["client_secret_post", "client_secret_basic", None])
def test_a_client_with_a_secret_must_show_it(supervisor, method):
    client = ManualClient(supervisor, token_endpoint_auth_method=method)
    code = client.code()

    def redeem(secret):
        if method == "client_secret_basic":
            return client.redeem(code, (client.id, secret), client_id=None)
        return client.redeem(code, client_secret=secret)

    assert [error_of(redeem(wrong)) for wrong in ("", "wrong")] == [(401, "invalid_client")] * 2
    assert redeem(client.registration["client_secret"]).status_code == 200


def test_a_refresh_replaces_both_tokens(client):
    old = client.connect(["read"])
    new = client.refresh(old, scope="read run admin").json()
    assert (client.status_with(old), client.status_with(new), new["scope"]) == (401, 200, "read")


def test_a_refresh_whose_answer_was_lost_can_be_retried(client):
    old = client.connect()
    lost, retried = client.refresh(old).json(), client.refresh(old).json()
    assert (client.status_with(lost), client.status_with(retried)) == (200, 200)


def test_a_refresh_token_that_is_two_refreshes_old_ends_the_grant(client):
    old = client.connect()
    new = client.refresh(client.refresh(old).json()).json()
    assert error_of(client.refresh(old)) == error_of(client.refresh(new)) == (400, "invalid_grant")


def test_a_refresh_token_is_for_one_client_and_one_resource(supervisor, client):
    tokens = client.connect()
    assert error_of(ManualClient(supervisor).refresh(tokens)) == (400, "invalid_grant")
    assert error_of(client.refresh(tokens, resource="https://x.test")) == (400, "invalid_target")
    assert error_of(client.refresh({"refresh_token": new_refresh_secret()}))[1] == "invalid_grant"
    assert client.refresh(tokens).status_code == 200


@pytest.mark.parametrize("which", ["access_token", "refresh_token"])
def test_only_its_own_client_can_revoke_a_grant(supervisor, client, which):
    tokens = client.connect()
    for revoker, status in ((ManualClient(supervisor), 200), (client, 401), (client, 401)):
        form = {"token": tokens[which], "client_id": revoker.id}
        assert revoker.post("revoke", data=form).status_code == 200
        assert client.status_with(tokens) == status


def test_one_unusable_redirect_does_not_fail_a_registration(supervisor):
    good = ["cursor://anysphere.cursor-mcp/oauth/callback", "http://localhost:8787/callback"]
    client = ManualClient(supervisor, redirect_uris=[*good, "http://plain.test/", "nonsense", 7])
    assert client.registration["redirect_uris"] == good
    assert client.consent(redirect_uri=good[0]).json()["url"].startswith(f"{good[0]}?code=")


@pytest.mark.parametrize(
    "metadata",
    [
        {"logo_uri": "data:image/png;base64,AA", "client_uri": "app:/", "contacts": "me"},
        {"grant_types": None, "response_types": [], "scope": "", "client_name": 7},
        {"grant_types": ["authorization_code", "urn:ietf:params:oauth:grant-type:device_code"]},
        {"scope": "openid offline_access", "application_type": "web", "unknown": {}},
    ],
)
def test_metadata_that_we_do_not_need_does_not_fail_a_registration(supervisor, metadata):
    client = ManualClient(supervisor, **metadata)
    assert client.status_with(client.connect()) == 200


@pytest.mark.parametrize("field", ["redirect_uris", "grant_types", "scope", "client_name"])
def test_no_value_in_a_registration_is_an_internal_error(client, field):
    for value in ('"\\ud800"', '["\\ud800"]', "NaN", "1e999", "[" * 900 + "]" * 900):
        body = f'{{"redirect_uris": ["{CALLBACK}"], "{field}": {value}}}'
        assert client.post("register", content=body).status_code in (201, 400)


@pytest.mark.parametrize("endpoint", ["register", "token", "revoke"])
@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "multipart/form-data"])
def test_a_strangers_nonsense_is_refused(client, endpoint, kind):
    for body in (b"", b"\xff", b"[" * 9000, b"a=b&" * 2000, b"client_id=%ff", b"x" * 17_000):
        response = client.post(endpoint, content=body, headers={"content-type": kind})
        assert response.status_code in ((413,) if len(body) > 16_384 else (400, 401))


def test_a_strangers_post_to_an_unknown_oauth_path_is_not_mcp(client):
    message = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert client.post("other", json=message).status_code == 404


@pytest.mark.parametrize("path", ["/_supervisor/mcp", "/_supervisor/oauth/token", SERVER_METADATA])
def test_a_page_elsewhere_may_call_without_cookies(supervisor, path):
    asks = {"access-control-request-method": "POST", "access-control-request-headers": "a, b"}
    preflight = supervisor.http.options(path, headers=ELSEWHERE | asks)
    assert (preflight.status_code, preflight.headers["access-control-allow-headers"]) == (
        204,
        "a, b",
    )
    for headers in (ELSEWHERE, ELSEWHERE | supervisor.operator):
        answer = supervisor.http.post(path, headers=headers).headers
        assert answer["access-control-allow-origin"] == "*"
        assert "access-control-allow-credentials" not in answer


@pytest.mark.parametrize("path", ["/oauth/consent", "/oauth/authorize", "/status"])
def test_a_page_elsewhere_may_read_nothing_else(supervisor, client, path):
    headers = {"host": client.console, **ELSEWHERE, **supervisor.operator}
    assert "access-control-allow-origin" not in supervisor.http.get(path, headers=headers).headers


def test_no_secret_reaches_the_log(supervisor, client):
    code = client.code()
    tokens = client.redeem(code).json()
    assert not any(
        s in supervisor.log for s in (code, tokens["access_token"], tokens["refresh_token"])
    )
