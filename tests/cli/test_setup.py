import json
import re

import pytest

from supervisor.settings.load import load_settings
from tests.support.commands import run
from tests.support.running import Supervisor, closed_port, scripted
from tests.support.toolbox import Toolbox, entry, tool
from tests.support.wire import Recorder, response

FOREIGN = {
    "My Files!": {
        "command": "npx",
        "args": ["-y", 'a "b" \U0001f600'],
        "env": {"API_KEY": "hunter2"},
    },
    "remote": {
        "type": "http",
        "url": "https://h.test/mcp",
        "headers": {"Authorization": "Bearer hunter2", "X-Org": "1"},
    },
    "old": {"type": "sse", "url": "https://h.test/sse"},
    "spaced": {"command": "/My Tools/server", "args": []},
    "empty": {},
    "odd": {"command": "x", "args": "not a list"},
}


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "supervisor.toml"


def test_init_writes_a_file_whose_examples_are_valid_and_overwrites_none(file):
    assert run("init").exit_code == 0
    assert load_settings(file).agent.kind == "demo"
    edited = re.sub(r"(?m)^# (?=\[|\w+ = )", "", file.read_text())
    file.write_text(edited)
    assert load_settings(file).servers[0].approve == ("git_commit",)
    assert (run("init").exit_code, file.read_text()) == (2, edited)


def test_init_imports_servers_without_their_secrets_and_says_what_it_left(file):
    file.write_text("port = 1 # mine")
    file.with_name("other.json").write_text(json.dumps({"mcpServers": FOREIGN}), "utf-16")
    result = run("init", "--from", "other.json")
    assert json.loads(result.stdout)["servers"] == ["My-Files", "remote", "spaced"]
    assert "hunter2" not in file.read_text() + result.output
    for told in (
        "export API_KEY",
        "export MCP_REMOTE_TOKEN",
        "X-Org",
        "old: not",
        "empty: not",
        "odd: not",
    ):
        assert told in result.stderr
    settings = load_settings(file)
    files, remote, spaced = settings.servers
    assert spaced.command == ("/My Tools/server",)
    assert (settings.port, files.command) == (1, ("npx", *FOREIGN["My Files!"]["args"]))
    assert (files.pass_env, files.read, remote.token_env) == (("API_KEY",), (), "MCP_REMOTE_TOKEN")
    assert json.loads(run("init", "--from", "other.json").stdout)["servers"] == []


@pytest.mark.parametrize("content", [None, "{", "[]", '{"mcpServers": 1}'])
def test_init_writes_nothing_from_a_wrong_file(file, content):
    if content:
        file.with_name("other.json").write_text(content)
    result = run("init", "--from", "other.json")
    assert (result.exit_code, "other.json" in result.stderr, file.exists()) == (2, True, False)


def doctor(file, settings):
    """Its output is one line for each check, and then one if any failed."""
    run = Supervisor(file.parent, settings, server="doctor", arguments=())
    status, lines = run.exit_code(), run.log.splitlines()
    checks = json.loads("".join(lines[:-1] if status else lines))["checks"]
    assert len(lines) == len(checks) + 2 + bool(status)
    return status, {check["check"]: check for check in checks}


def test_doctor_passes_a_sound_set_up_and_leaves_no_state(file, closing):
    api = closing(Recorder(response(b"[]"))).port
    settings = (
        scripted("--call-early")
        + f'[[providers]]\nname = "p"\nkind = "openai"\nurl = "localhost:{api}"\n'
    )
    box = Toolbox(file.parent, "box", tool("look"))
    status, checks = doctor(file, settings + box.entry(read=["*"]))
    assert (status, list(checks)) == (0, ["settings", "agent", "provider p", "server box"])
    assert (box.calls, file.with_name(".supervisor").exists()) == ([], False)


def test_doctor_gives_each_failure_a_cause_and_a_cure(file):
    settings = scripted("--crash") + 'pass_env = ["UNSET_KEY"]\n'
    settings += '[discovery]\nembeddings = { provider = "p", model = "m" }\n'
    settings += f'[[providers]]\nname = "p"\nkind = "ollama"\nurl = "localhost:{closed_port()}"\n'
    settings += (
        entry("gone", command="no-such-server") + Toolbox(file.parent, "bare", tool("look")).entry()
    )
    status, checks = doctor(file, settings)
    causes = {
        "variable UNSET_KEY": "not set",
        "agent": "cannot find my config",
        "provider p": "connection_refused",
        "server gone": "no-such-server",
        "server bare": 'read = ["look"]',
        "embeddings": "refused",
    }
    assert (status, {name for name, check in checks.items() if not check["ok"]}) == (
        1,
        causes.keys(),
    )
    for name, cause in causes.items():
        assert cause in checks[name]["detail"]
        assert checks[name]["cure"]


def test_doctor_stops_at_wrong_settings(file):
    status, checks = doctor(file, "prot = 1")
    assert (status, "prot" in checks["settings"]["detail"]) == (2, True)


def test_doctor_beside_a_running_supervisor_tries_the_new_settings_against_the_real_pins(
    file, launch
):
    box = Toolbox(file.parent, "box", tool("look"))
    servers = box.entry(read=["*"])
    launch(
        '[agent]\nkind = "command"\ncommand = "cat"\n' + servers, folder=file.parent
    ).ready().search("x")
    (file.parent / "log").unlink()  # doctor gets one of its own
    box.change(tool("look", "Changed."), announce=False)
    _, checks = doctor(file, '[agent]\nkind = "command"\ncommand = "no-such-program"\n' + servers)
    assert "no-such-program" in checks["agent"]["detail"]
    assert "box__look is held" in checks["server box"]["detail"]
