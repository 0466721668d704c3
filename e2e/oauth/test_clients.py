"""Real MCP clients connect through TLS from the URL alone, with consent given in Chromium."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from e2e import agents
from e2e.conftest import INSTALLED
from e2e.oauth import PORT, Program
from e2e.oauth.owner import decide, sign_in

HERE = Path(__file__).parent


@pytest.fixture
def start(world, tmp_path, closing):
    """Starts one of the SDKs' clients, and returns it with the name that it gives."""

    def start(kind, url):
        if kind in ("v1", "v2"):
            script = shutil.copy(HERE / "client.mjs", INSTALLED / "oauth-client.mjs")
            return closing(Program(world, tmp_path, "node", script, kind, url)), "TypeScript SDK"
        command = [sys.executable, "-P", HERE / "client.py", url]
        if kind == "python":
            return closing(Program(world, tmp_path, *command)), "Python SDK"
        document = world.publish_client(
            "https://client.test/python.json",
            client_name="Published",
            redirect_uris=["http://127.0.0.1/cimd/callback"],
        )
        return closing(Program(world, tmp_path, *command, document)), "Published"

    return start


def run(client, task):
    client.say(task)
    return json.loads(client.line())


@pytest.mark.parametrize(
    ("kind", "host"),
    [("python", "ports.edge"), ("document", "app.edge"), ("v1", "ports.edge"), ("v2", "app.edge")],
)
def test_an_sdks_client_from_first_contact_to_revoke(deploy, start, page, kind, host):
    deployment = deploy(host)
    client, name = start(kind, deployment.url)
    page.goto(run(client, "first")["open"])
    sign_in(page)
    expect(page.locator("#name")).to_have_text(name)
    assert page.url.startswith(f"{deployment.console}/oauth/authorize?")
    decide(page)
    assert json.loads(client.line()) == {"value": "first"}
    (grant,) = deployment.grants()
    assert (grant["client"]["name"], grant["scopes"]) == (name, ["read", "run"])

    before = deployment.refresh_hashes()
    deployment.restart()
    assert run(client, "restarted") == {"value": "restarted"}
    assert deployment.refresh_hashes() == before

    deployment.let_an_hour_pass()
    assert run(client, "refreshed") == {"value": "refreshed"}
    assert deployment.refresh_hashes() != before
    assert [each["id"] for each in deployment.grants()] == [grant["id"]]

    deployment.supervisor.call("token_revoke", id=grant["id"])
    page.goto(run(client, "revoked")["open"])
    sign_in(page)
    decide(page, "Deny")
    assert "access_denied" in json.loads(client.line())["error"]
    assert deployment.grants() == []


@pytest.mark.parametrize(
    ("kind", "url"),
    [
        ("python", f"http://127.0.0.1:{PORT}/_supervisor/mcp"),
        ("v2", "https://ports.edge:442/mcp"),
    ],
)
def test_a_client_connects_on_a_laptop_and_on_the_control_origin(deploy, start, page, kind, url):
    deploy()
    client, _ = start(kind, url)
    page.goto(run(client, "hello")["open"])
    sign_in(page)
    decide(page)
    assert json.loads(client.line()) == {"value": "hello"}


def test_claude_code(world, deploy, page, tmp_path, closing):
    """The steps of docs/access.md. Its metadata document is a stand-in, as claude.ai is."""
    world.publish_client(
        "https://claude.ai/oauth/claude-code-client-metadata",
        client_name="Claude Code",
        redirect_uris=["http://localhost/callback", "http://127.0.0.1/callback"],
        token_endpoint_auth_method="none",
    )
    deployment = deploy()
    env = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "ANTHROPIC_API_KEY": agents.KEY}

    def claude(*words):
        command = [str(agents.PROGRAMS / "claude"), "mcp", *words]
        if words[0] == "login":  # It insists on a terminal.
            command = ["script", "--quiet", "--command", shlex.join(command), "/dev/null"]
        return closing(Program(world, tmp_path, *command, env=env))

    claude("add", "--transport", "http", "my-agent", deployment.url).rest()
    login = claude("login", "my-agent")
    printed = next(line for line in iter(login.line, "") if "/oauth/authorize?" in line)
    page.goto(re.search(r"https://[!-~]+", printed)[0])
    sign_in(page)
    expect(page.locator("#publisher")).to_contain_text("claude.ai")
    decide(page)
    login.rest()

    deployment.let_an_hour_pass()
    assert "Connected" in claude("list").rest()
    (grant,) = deployment.grants()
    deployment.supervisor.call("token_revoke", id=grant["id"])
    assert "Needs authentication" in claude("list").rest()
