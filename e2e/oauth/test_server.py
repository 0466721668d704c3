"""What the OAuth server refuses behind an edge, and what outlasts a restart."""

import contextlib
import json
import re
import socket
import time
from urllib.parse import urlencode

import httpx

from e2e.internet import REMOTE_4
from e2e.oauth import TOKEN
from e2e.oauth.owner import decide, sign_in
from supervisor.features.oauth.clients import LARGEST
from tests.support.oauth import CALLBACK, VERIFIER, ManualClient, authorization_parameters, query_of
from tests.support.running import eventually

# Runs in a page on another origin, as an MCP client in a browser does.
CALL = """async ([url, options]) => {
  const body = options.form ? new URLSearchParams(options.form) : JSON.stringify(options.json);
  const type = options.json && { "content-type": "application/json" };
  const headers = { ...options.headers, ...type };
  const response = await fetch(url, { method: body ? "POST" : "GET", body, headers });
  const challenge = response.headers.get("www-authenticate");
  return { status: response.status, challenge, ...(await response.json()) };
}"""
LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


class PageClient:
    """Finds its own way from the URL, and has the owner consent in a second tab."""

    def __init__(self, page, url):
        page.goto("https://client.test/")
        self._page, self.url = page, url
        challenge = self.call(url, json=LIST)["challenge"]
        (issuer,) = self.call(challenge.split('"')[-2])["authorization_servers"]
        well_known = "/.well-known/oauth-authorization-server/_supervisor"
        asks = {"mcp-protocol-version": "2026-07-28"}
        self.server = self.call(issuer.replace("/_supervisor", well_known), headers=asks)
        metadata = {"redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"}
        self.id = self.call(self.server["registration_endpoint"], json=metadata)["client_id"]

    def call(self, url, **options):
        return self._page.evaluate(CALL, [url, options])

    def code(self):
        query = authorization_parameters(self.id, self.url)
        with self._page.context.new_page() as tab:
            tab.goto(f"{self.server['authorization_endpoint']}?{urlencode(query)}")
            sign_in(tab)
            return query_of(decide(tab))["code"]

    def redeem(self, code, **changes):
        form = {"grant_type": "authorization_code", "client_id": self.id, "code": code}
        form |= {"redirect_uri": CALLBACK, "code_verifier": VERIFIER, "resource": self.url}
        return self.call(self.server["token_endpoint"], form=form | changes)

    def status_with(self, tokens, url=None):
        bearer = {"authorization": f"Bearer {tokens['access_token']}"}
        return self.call(url or self.url, json=LIST, headers=bearer)["status"]


def test_a_client_in_a_web_page_connects_and_each_misuse_fails(deploy, page):
    deployment = deploy()
    client = PageClient(page, deployment.url)
    code = client.code()
    assert client.redeem(code, code_verifier="w" * 43)["error"] == "invalid_grant"
    assert client.redeem(code, redirect_uri="https://client.test/x")["error"] == "invalid_request"
    assert client.redeem(code, resource="https://client.test/mcp")["error"] == "invalid_target"

    tokens = client.redeem(code)
    assert client.status_with(tokens) == 200
    for other in (f"{deployment.console}/mcp", "https://app.edge/_supervisor/mcp"):
        assert client.status_with(tokens, other) == 401

    assert client.redeem(code)["error"] == "invalid_grant"
    assert client.status_with(tokens) == 401


def test_a_new_owners_token_ends_grants_and_the_client_can_ask_again(deploy):
    deployment = deploy()
    client = ManualClient(deployment.supervisor)
    tokens = client.connect()
    deployment.restart(TOKEN.upper())
    client.supervisor = deployment.supervisor
    assert client.status_with(tokens) == 401
    assert client.refresh(tokens).json()["error"] == "invalid_grant"
    assert client.status_with(client.connect()) == 200


def test_strangers_store_nothing_and_do_not_keep_the_machine_awake(launch, tmp_path):
    env = {"SUPERVISOR_TOKEN": TOKEN, "SUPERVISOR_STATE_DIR": str(tmp_path / "state")}
    supervisor = launch("idle_timeout = 3", env=env).listening()
    deadline = time.monotonic() + 60
    while "idle for" not in supervisor.log:
        assert time.monotonic() < deadline
        with contextlib.suppress(httpx.TransportError):  # It may leave in the middle of a round.
            client = ManualClient(supervisor)
            client.page()
            client.consent(headers={"authorization": None})
            client.redeem("guess")
    assert supervisor.exit_code() == 0
    assert not list((tmp_path / "state").glob("tokens*"))


def test_a_document_is_fetched_only_for_the_owner(world, deploy):
    client = ManualClient(deploy().supervisor)
    client.id = world.publish_client("https://client.test/wanted.json", redirect_uris=[CALLBACK])
    assert client.page(client_id="https://client.test/unwanted.json").status_code == 200
    stranger = {"authorization": None}
    client.consent(None, stranger, client_id="https://client.test/unwanted.json")
    client.redeem("guess", client_id="https://client.test/unwanted.json")

    assert client.status_with(client.connect()) == 200
    eventually(lambda: world.was_fetched("/wanted.json"))
    assert not world.was_fetched("/unwanted.json")


def test_a_document_must_be_small_and_come_straight_from_a_public_address(world, deploy):
    client = ManualClient(deploy().supervisor)
    listed = {"redirect_uris": [CALLBACK]}
    moved = "https://client.test/moved.json"
    world.publish("https://client.test/client.json", json.dumps({"client_id": moved, **listed}))
    world.publish("https://client.test/page.json", "<html>")
    causes = {
        world.publish_client("https://inside.test/private.json", **listed): "not a public one",
        "https://localhost/loopback.json": "not a public one",
        "https://app.edge/ours.json": "not a public one",
        world.publish_client("https://client.test/big.json", a="a" * LARGEST, **listed): "is over",
        moved: "answered 302",
        "https://client.test/missing.json": "answered 404",
        "https://client.test/page.json": "not JSON",
        "https://client.test:444/closed.json": "connection refused",
    }
    for url, cause in causes.items():
        assert cause in client.consent(client_id=url).json()["error_description"], url
    assert not world.was_fetched("/private.json")


def test_a_silent_server_is_given_up_on(world, deploy, closing):
    client = ManualClient(deploy().supervisor)
    with world.remote.entered():
        closing(socket.create_server((REMOTE_4, 8443)))
    refusal = client.consent(client_id="https://client.test:8443/slow.json").json()
    assert re.search("timeout|did not arrive", refusal["error_description"])


def test_local_mode_has_no_oauth_and_answers_no_page_elsewhere(launch):
    http = launch().ready().http
    assert http.get("/.well-known/oauth-authorization-server/_supervisor").status_code == 404
    assert "tools" in http.post("/_supervisor/oauth/token", json=LIST).json()["result"]
    asks = {"origin": "https://client.test", "access-control-request-method": "POST"}
    preflight = http.options("/_supervisor/mcp", headers=asks)
    assert preflight.status_code == 403
    assert "access-control-allow-origin" not in preflight.headers
