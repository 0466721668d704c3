"""`supervisor login`, before an OAuth-protected server that is made with the SDK."""

import json
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from e2e.logging_in import callback_for, log_in, log_in_by_tools, paste
from tests.support.commands import output, run
from tests.support.running import clean_environment, closed_port, eventually
from tests.support.toolbox import NO_AGENT, entry, ids, verdict

CURE = "`supervisor login notes`"


class Notes:
    def __init__(self, program):
        port = closed_port()
        script = Path(__file__).with_name("oauth_server.py")
        self.process = program(sys.executable, script, port, port=port, host="127.0.0.1")
        self.origin = f"http://127.0.0.1:{port}"

    def settings(self, path="/mcp"):
        server = entry("notes", url=self.origin + path, oauth=True, write=["*"])
        return 'log = "debug"\n' + NO_AGENT + server

    def control(self, **changes):
        return httpx.post(f"{self.origin}/control", json=changes, trust_env=False).json()


@pytest.fixture
def notes(program):
    yield (notes := Notes(program))
    notes.process.kill()  # Asked to stop, it would wait for the supervisor to close its stream.


@pytest.fixture
def gateway(launch, notes):
    gateway = launch(notes.settings()).listening()
    assert log_in_by_tools(gateway, "notes")["structuredContent"]["tools"] == 2
    return gateway


def add(gateway, text="a"):
    return gateway.use("notes__add_note", {"text": text})


def doctor(folder):
    command = [sys.executable, "-m", "supervisor", "doctor"]
    done = subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True)
    checks = json.loads(done.stdout)["checks"]
    return next(check for check in checks if check["check"] == "server notes")


def test_a_browser_logs_a_supervisor_in_that_has_a_token(launch, notes, page, tmp_path):
    gateway = launch(notes.settings(), env={"SUPERVISOR_TOKEN": "t" * 16}).listening()
    assert CURE in gateway.call("gateway_search", query="note")["problems"][0]["reason"]
    opener = tmp_path / "opener"
    opener.write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/new && mv {tmp_path}/new {tmp_path}/url')
    opener.chmod(0o755)

    def user(url, command):
        eventually((tmp_path / "url").exists)
        page.goto((tmp_path / "url").read_text().strip())

    done = log_in(gateway, "notes", user, options=(), env={"BROWSER": str(opener)})
    assert done.result == {"server": "notes", "scopes": ["notes"], "tools": 2, "problems": []}
    assert "go back to the terminal" in page.content()
    assert "notes__add_note" in ids(gateway.call("gateway_search", query="note"))


def test_the_browser_inherits_no_token(launch, notes, tmp_path):
    gateway = launch(notes.settings(), env={"SUPERVISOR_TOKEN": "t" * 16}).listening()
    opener, seen = tmp_path / "opener", tmp_path / "seen"
    opener.write_text(f"#!/bin/sh\nenv > {tmp_path}/new && mv {tmp_path}/new {seen}")
    opener.chmod(0o755)

    def user(url, command):
        eventually(seen.exists)
        paste(url, command)

    env = {"BROWSER": str(opener), "FLY_API_TOKEN": "made-up"}
    assert log_in(gateway, "notes", user, options=(), env=env).status == 0
    names = {line.partition("=")[0] for line in seen.read_text().splitlines()}
    assert names & {"BROWSER", "SUPERVISOR_TOKEN", "FLY_API_TOKEN"} == {"BROWSER"}


def test_a_clumsy_user_with_no_browser_here_gets_in(launch, notes):
    gateway = launch(notes.settings()).listening()
    assert "These have `oauth`: notes" in log_in(gateway, "ntoes").stderr
    notes.control(denies="No")
    denied = log_in(gateway, "notes", paste)
    assert (denied.status, "access_denied" in denied.stderr) == (1, True)
    notes.control(denies=None)

    def user(url, command):
        address = callback_for(url).removeprefix("http://")
        command.stdin.write(f"\nyes\n{url}\n  '{address}' \n")
        command.stdin.flush()

    done = log_in(gateway, "notes", user)
    assert (done.result["tools"], done.stderr.count("not this login's")) == (2, 2)
    assert add(gateway) == {"added": "a"}


def test_a_setting_adds_parameters_to_the_request_for_consent(launch, notes):
    more = 'oauth = { parameters = { access_type = "offline" } }'
    gateway = launch(notes.settings().replace("oauth = true", more)).listening()
    url = gateway.call("gateway_login", server="notes", redirectPort=8976)["url"]
    assert httpx.URL(url).params["access_type"] == "offline"
    assert log_in_by_tools(gateway, "notes")["structuredContent"]["tools"] == 2


def test_only_an_admin_logs_in_or_out(launch, notes):
    gateway = launch(notes.settings(), env={"SUPERVISOR_TOKEN": "t" * 16}).listening()
    scopes = ["read", "run", "answer", "workspace"]
    env = {"SUPERVISOR_TOKEN": gateway.call("token_create", name="a", scopes=scopes)["token"]}
    assert "admin" in log_in(gateway, "notes", env=env).stderr
    assert "admin" in run("logout", "notes", against=gateway, env=env).stderr


def test_the_commands_pass_over_an_agents_tools_of_the_same_names(launch, notes):
    script = (
        "from mcp.server.mcpserver import MCPServer; server = MCPServer('a');"
        "[server.add_tool(lambda: 'mine', name='gateway_' + name)"
        " for name in ('login', 'login_finish', 'logout')]; server.run()"
    )
    agent = f"[agent]\ncommand = {json.dumps([sys.executable, '-c', script])}\n"
    gateway = launch(notes.settings().replace(NO_AGENT, agent)).ready()
    assert gateway.result("agent__gateway_login")["content"][0]["text"] == "mine"
    assert log_in(gateway, "notes").result["tools"] == 2
    assert output("logout", "notes", against=gateway)["revoked"]


def test_the_oauth_client_is_loaded_only_for_a_login():
    script = "import sys, supervisor.features.tools.api; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert ("supervisor.features.tools.api" in loaded, "mcp.client.oauth" in loaded) == (
        True,
        False,
    )


def test_no_token_reaches_the_agent_a_log_or_another_user(gateway, notes):
    notes.control(forget=["access"])
    assert gateway.use("notes__show_tokens") == {"tokens": ["[redacted]"] * 2}
    seen = gateway.log + str([gateway.get(path) for path in ("/trace", "/capabilities")])
    assert [token for token in notes.control()["issued"] if token in seen] == []
    files = list(gateway.state_dir.glob("logins.*"))
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}


def test_a_failed_login_does_not_repeat_a_key(launch, notes):
    settings = notes.settings() + 'headers_env = { X-Key = "KEY" }\n'
    gateway = launch(settings, env={"KEY": "key-0123456789"}).listening()
    notes.control(denies="Not with key-0123456789")
    assert "Not with [redacted]" in log_in_by_tools(gateway, "notes")["content"][0]["text"]


def test_calls_side_by_side_share_one_refresh_and_each_is_sent_once(gateway, notes):
    notes.control(forget=["access"])
    texts = list("abcdefgh")
    with ThreadPoolExecutor(len(texts)) as pool:
        results = list(pool.map(lambda text: add(gateway, text), texts))
    assert results == [{"added": text} for text in texts]
    state = notes.control()
    assert (state["refreshes"], sorted(state["notes"])) == (1, texts)


def test_a_token_is_refreshed_before_the_server_refuses_it(gateway, notes):
    notes.control(lifetime=1)
    log_in_by_tools(gateway, "notes")
    before = notes.control()["refreshes"]
    eventually(lambda: add(gateway)["added"] and notes.control()["refreshes"] > before)


def test_a_refreshed_login_outlasts_a_crash_and_the_doctor(launch, gateway, notes):
    notes.control(forget=["access"])
    assert doctor(gateway.folder)["ok"]
    assert (add(gateway), notes.control()["refreshes"]) == ({"added": "a"}, 1)
    gateway.process.kill()
    notes.control(forget=["access"])
    assert add(launch(notes.settings(), folder=gateway.folder).listening()) == {"added": "a"}


def test_tokens_stay_with_the_url_that_they_are_for(launch, gateway, notes):
    gateway.process.kill()
    moved = launch(notes.settings("/mcp?tenant=other"), folder=gateway.folder).listening()
    assert "needs a login" in add(moved)["message"]


def test_a_lapsed_login_says_everywhere_how_to_renew_it(gateway, notes):
    notes.control(forget=["access", "refresh"])
    refusal = add(gateway)
    assert verdict(refusal) == ("invocation", "not_sent")
    (status,) = output("capabilities", against=gateway)["servers"]
    check = doctor(gateway.folder)
    for text in (refusal["message"], add(gateway)["message"], *status["problems"], str(check)):
        assert ("has lapsed" in text, CURE in text) == (True, True), text
    assert (status["available"], check["ok"]) == (False, False)
    log_in(gateway, "notes")
    assert (add(gateway, "b"), notes.control()["notes"]) == ({"added": "b"}, ["b"])


def test_logging_out_revokes_the_tokens_and_leaves_no_trace_of_them(gateway, notes):
    assert output("logout", "notes", against=gateway)["revoked"]
    assert CURE in add(gateway)["message"]
    state = notes.control()
    stored = b"".join(map(Path.read_bytes, gateway.state_dir.glob("logins.*")))
    assert (state["live"], [t for t in state["issued"] if os.fsencode(t) in stored]) == (0, [])
    assert not output("logout", "notes", against=gateway)["wasLoggedIn"]
