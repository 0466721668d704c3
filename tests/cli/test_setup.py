import json
import os
import re
import sys
from pathlib import Path

import pytest

from supervisor.agent.presets import PRESETS
from supervisor.settings.load import load_settings
from tests.support.commands import run
from tests.support.running import SCRIPTED, Supervisor, closed_port, eventually, scripted
from tests.support.toolbox import Toolbox, entry, tool
from tests.support.wire import Recorder, response

pytestmark = pytest.mark.slow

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
    "old": {"type": "ws", "url": "wss://h.test/ws"},
    "spaced": {"command": "/My Tools/server", "args": []},
    "empty": {},
    "odd": {"command": "x", "args": "not a list"},
}
# With these, a child lacks none of this machine's proxies or certificates.
PLAIN_NETWORK = {name: "" for name in os.environ if re.search("(?i)_proxy$|_CA|PIP_CERT", name)}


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


def test_init_writes_a_preset_whose_examples_are_valid(file):
    assert run("init", "--preset", "Codex").exit_code == 0
    assert load_settings(file).agent.preset == "codex"
    file.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", file.read_text()))
    assert load_settings(file).agent.permissions == "ask"


def test_init_writes_nothing_for_an_unknown_preset(file):
    result = run("init", "--preset", 'x"')
    assert (result.exit_code, "claude, codex" in result.stderr, file.exists()) == (2, True, False)


def test_init_says_how_to_put_a_preset_into_a_file_that_exists(file):
    file.write_text("port = 1")
    result = run("init", "--preset", "claude")
    assert (result.exit_code, file.read_text()) == (2, "port = 1")
    assert 'preset = "claude"' in result.stderr


def doctor(file, settings, *arguments, env=None):
    """Its output is one line for each check, and then one if any failed."""
    run = Supervisor(file.parent, settings, server="doctor", arguments=arguments, env=env)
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
    assert (status, list(checks)) == (0, ["settings", "agent", "server box", "provider p"])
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
        '[agent]\nkind = "command"\ncommand = "sh"\n' + servers, folder=file.parent
    ).ready().search("x")
    (file.parent / "log").unlink()  # doctor gets one of its own
    box.change(tool("look", "Changed."), announce=False)
    file.write_text('[agent]\nkind = "command"\ncommand = "no-such-program"\n' + servers)
    assert run("trust").exit_code == 0  # The search holds a task open, so the edit is suspect.
    _, checks = doctor(file, None)
    assert "no-such-program" in checks["agent"]["detail"]
    assert "box__look is held" in checks["server box"]["detail"]


def test_doctor_names_the_unset_variables_of_a_webhook(file):
    _, checks = doctor(file, '[[webhooks]]\nurl_env = "NO_URL"\nsecret_env = "NO_SECRET"\n')
    assert [name for name, check in checks.items() if not check["ok"]] == [
        "variable NO_URL",
        "variable NO_SECRET",
    ]


ACP_AGENT = f"exec {sys.executable} -S {Path(SCRIPTED).with_name('scripted_acp.py')}"
KEY = {"ANTHROPIC_API_KEY": "made-up-key"}
PLAIN_CLAUDE = '[agent]\nkind = "command"\ncommand = ["claude", "--print"]\n'


@pytest.fixture
def machine(tmp_path_factory):
    """Makes the environment of a machine that has no key, and only the given shell scripts."""
    home = tmp_path_factory.mktemp("home")

    def make(**scripts):
        for name, script in scripts.items():
            program = home / name.replace("_", "-")
            program.write_text(script if script.startswith("#!") else f"#!/bin/sh\n{script}\n")
            program.chmod(0o755)
        no_keys = dict.fromkeys(PRESETS["claude"].key_variables, "")
        return {"PATH": str(home), "HOME": str(home), **no_keys, **PLAIN_NETWORK}

    return make


def test_doctor_passes_a_preset_with_a_key_and_leaves_no_state(file, machine):
    env = machine(claude_agent_acp=ACP_AGENT) | KEY
    status, checks = doctor(file, "", "--preset", "claude", env=env)
    assert (status, checks["agent"]["warning"]) == (0, False)
    assert sorted(path.name for path in file.parent.iterdir()) == ["log", "supervisor.toml"]


def test_doctor_fails_a_preset_with_no_key(file, machine):
    status, checks = doctor(file, "", "--preset", "claude", env=machine(claude_agent_acp=ACP_AGENT))
    assert (status, "Set ANTHROPIC_API_KEY" in checks["agent needs"]["detail"]) == (1, True)


@pytest.mark.parametrize(
    ("scripts", "told"),
    [
        ({}, "neither claude-agent-acp nor npx"),
        ({"claude_agent_acp": "#!/usr/bin/env node"}, "none on PATH"),
        ({"claude_agent_acp": "#!/usr/bin/env node", "node": "echo v18.1.0"}, "on PATH is 18"),
    ],
)
def test_doctor_names_a_missing_or_old_node(file, machine, scripts, told):
    status, checks = doctor(file, "", "--preset", "claude", env=machine(**scripts) | KEY)
    assert (status, told in str(checks), "nodejs.org" in str(checks)) == (1, True, True)


def test_doctor_fails_a_plain_command_whose_key_is_not_handed_on(file, machine):
    status, checks = doctor(file, PLAIN_CLAUDE, env=machine(claude="") | KEY)
    assert status == 1
    assert 'pass_env = ["ANTHROPIC_API_KEY"]' in checks["agent needs"]["detail"]


def test_doctor_warns_that_a_plain_command_asks_nothing(file, machine):
    settings = PLAIN_CLAUDE + 'pass_env = ["ANTHROPIC_API_KEY"]'
    status, checks = doctor(file, settings, env=machine(claude="") | KEY)
    assert (status, checks["agent"]["warning"]) == (0, True)
    assert "without asking" in checks["agent"]["detail"]


def npx(download):
    """An npx that has nothing in its cache, and runs `download` to fill it."""
    return f'[ "$1" = --yes ] || exit 1\n{download}\necho "${{0%/*}}/downloaded"'


def test_a_download_may_take_longer_than_the_agent_has_to_start(launch, machine):
    env = machine(node="echo v22.0.0", npx=npx("/bin/sleep 2.5"), downloaded=ACP_AGENT) | KEY
    supervisor = launch('[agent]\npreset = "claude"\nstart_timeout = 2', env=env).ready()
    assert f"downloading {PRESETS['claude'].requirement}" in supervisor.log


def test_a_failed_download_is_explained(file, machine):
    env = machine(node="echo v22.0.0", npx=npx("echo no network >&2; exit 1")) | KEY
    _, checks = doctor(file, "", "--preset", "claude", env=env)
    assert re.search("(?s)npm install --global.*no network", checks["agent"]["detail"])


def test_serve_says_first_what_to_type_and_then_what_is_missing(launch, machine):
    settings = '[agent]\npreset = "claude"\npermissions = "allow"'
    supervisor = launch(settings, env=machine(claude_agent_acp=ACP_AGENT)).ready()
    assert "supervisor run 'make" in supervisor.log.splitlines()[0]
    eventually(lambda: "acts without asking" in supervisor.log)
    assert "WARNING Claude Code has no key and no login. Set ANTHROPIC" in supervisor.log


def test_doctor_starts_no_service(file):
    status, _ = doctor(file, '[[services]]\nname = "web"\ncommand = ["touch", "started"]\n')
    assert (status, file.with_name("started").exists()) == (0, False)


def test_doctor_names_the_network_variables_that_a_child_lacks_and_the_line_to_add(file):
    proxy = f"http://me:hunter2@127.0.0.1:{closed_port()}"
    env = {"HTTPS_PROXY": proxy, "NO_PROXY": "localhost", "NODE_EXTRA_CA_CERTS": "/ca.pem"}
    settings = '[agent]\nkind = "command"\ncommand = "cat"\n'
    for name, passed in {"some": ["NO_PROXY"], "all": list(env)}.items():
        settings += Toolbox(file.parent, name, tool("look")).entry(read=["*"], pass_env=passed)
    status, checks = doctor(file, settings, env=PLAIN_NETWORK | env)
    warned = {name: c["detail"].rpartition(": ")[2] for name, c in checks.items() if c["warning"]}
    assert (status, "hunter2" in str(checks)) == (0, False)
    assert warned == {
        "agent": 'pass_env = ["HTTPS_PROXY", "NO_PROXY", "NODE_EXTRA_CA_CERTS"]',
        "server some": 'pass_env = ["NO_PROXY", "HTTPS_PROXY", "NODE_EXTRA_CA_CERTS"]',
    }


def test_doctor_fails_a_schema_that_cannot_be_used_and_warns_of_a_loose_one(file):
    broken = Toolbox(file.parent, "broken", tool("t", schema={"type": "nonsense"}))
    loose = Toolbox(file.parent, "loose", tool("t", outputSchema={"pattern": "*"}))
    settings = broken.entry(read=["*"]) + loose.entry(read=["*"])
    _, checks = doctor(file, settings, env=PLAIN_NETWORK)
    assert (checks["server broken"]["ok"], checks["server loose"]["warning"]) == (False, True)
    assert "broken__t is refused: its input schema" in checks["server broken"]["detail"]
    assert "#/pattern in its output schema" in checks["server loose"]["detail"]
