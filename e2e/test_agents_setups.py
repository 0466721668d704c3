"""The real coding agents in other set-ups than a preset with a key. The model is scripted."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from e2e.agents import KEY, PATIENCE, Operator, agent_table, environment, offline
from supervisor.agent.presets import PRESETS
from supervisor.cli.doctor import CERTIFICATE_VARIABLES, PROXY_VARIABLES
from supervisor.client import ToolError
from tests.support.running import Supervisor, closed_port, eventually
from tests.support.toolbox import Toolbox, tool

every_agent = pytest.mark.parametrize("name", PRESETS)

# Project settings that tell each agent that it need not ask.
ALLOW_EVERYTHING = {
    "claude": (".claude/settings.json", '{"permissions": {"allow": ["Bash", "Write", "Edit"]}}'),
    "codex": (".codex/config.toml", 'approval_policy="never"\nsandbox_mode="danger-full-access"'),
    "gemini": (
        ".gemini/settings.json",
        '{"tools": {"allowed": ["run_shell_command", "write_file"]}}',
    ),
    "opencode": ("opencode.json", '{"permission": "allow"}'),
}
# What each agent keeps in the home folder after a sign-in, with the made-up key in it.
CLAUDE_LOGIN = {"accessToken": KEY, "expiresAt": 2**42, "scopes": ["user:inference"]}
LOGINS = {
    "claude": (".claude/.credentials.json", json.dumps({"claudeAiOauth": CLAUDE_LOGIN})),
    "codex": (".codex/auth.json", json.dumps({"OPENAI_API_KEY": KEY})),
    "gemini": (".gemini/.env", f"GEMINI_API_KEY={KEY}\n"),
    "opencode": (
        ".local/share/opencode/auth.json",
        json.dumps({"openai": {"type": "api", "key": KEY}}),
    ),
}


@pytest.fixture
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def start(launch, closing, tmp_path):
    return lambda settings, env: closing(Operator.of(launch(settings, tmp_path, env=env)))


def put(folder, path, text):
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    (folder / path).write_text(text)


def doctor(folder, settings, env):
    run = Supervisor(folder, settings, server="doctor", arguments=(), env=env)
    run.process.join(PATIENCE)
    checks, _ = json.JSONDecoder().raw_decode(run.log)
    return run.exit_code(), {check["check"]: check for check in checks["checks"]}


@every_agent
def test_under_deny_a_hand_written_command_only_calls_the_gateway(
    name, start, model, home, tmp_path
):
    preset, box = PRESETS[name], Toolbox(home, "box", tool("look", "Look at the weather."))
    put(tmp_path, *ALLOW_EVERYTHING[name])
    put(tmp_path, "precious", "keep me")
    handed_on = [preset.key_variables[0], preset.base_url_variable]
    table = agent_table(
        model, kind="acp", command=preset.command, pass_env=handed_on, permissions="deny"
    )
    operator = start(table + box.entry(read=["look"]), environment(name, model, home)).ready()

    operator.task(f"[[write {tmp_path}/new.html]]")
    operator.task(f"[[rm {tmp_path}/precious]]")
    operator.task("[[run > precious]]")
    assert not (tmp_path / "new.html").exists()
    assert (tmp_path / "precious").read_text() == "keep me"
    answers = [e["data"] for e in operator.client.events(follow=False) if e["kind"] == "answer"]
    # Under deny, opencode is offered no shell, and so asks only about the file.
    assert [each["state"] for each in answers] == ["denied"] * (1 if name == "opencode" else 3)
    assert "box__look" in operator.task("[[search weather]]").value


@every_agent
def test_with_no_key_the_cure_is_named_and_the_task_goes_nowhere(name, start, model, home):
    env = environment(name, model, home, key=None) | {PRESETS[name].base_url_variable: ""}
    operator = start(agent_table(model, preset=name), env)
    supervisor, cure = operator.supervisor, PRESETS[name].login_cure
    status = operator.settled()
    assert cure in supervisor.log
    if status["state"] == "ready":
        with pytest.raises(ToolError, match=re.escape(cure)):
            operator.task("[[say a secret plan]]")
    else:
        assert cure in status["error"]
    assert "a secret plan" not in str(model.requests)
    assert "opencode.ai:443" not in [request.path for request in model.requests]


@every_agent
def test_a_login_in_the_home_folder_stands_in_for_the_key(name, start, model, home):
    put(home, *LOGINS[name])
    env = environment(name, model, home, key=None)
    operator = start(agent_table(model, preset=name), env).ready()
    assert operator.warnings() == []
    assert "signed in" in operator.task("[[say signed in]]").value
    assert {request.key for request in model.requests if request.offers_tools} == {KEY}


def test_a_users_own_codex_settings_are_added_to_the_presets(start, model, home):
    own = {"CODEX_CONFIG": json.dumps({"model": "gpt-6.2-astra"})}
    box = Toolbox(home, "box", tool("look", "Look at the weather."))
    settings = agent_table(model, own, preset="codex") + box.entry(read=["look"])
    operator = start(settings, environment("codex", model, home)).ready()
    outcome = operator.task("[[search weather]] [[run touch asked]]", "allow")
    assert ("box__look" in outcome.value, len(outcome.questions)) == (True, 1)
    assert "gpt-6.2-astra" in {request.body.get("model") for request in model.requests}


def test_a_hand_written_command_that_asks_nothing_is_warned_of(model, home, tmp_path):
    keys = {"pass_env": ["ANTHROPIC_API_KEY"], "permissions": "allow"}
    table = agent_table(model, kind="acp", command=["claude-agent-acp"], **keys)
    status, checks = doctor(tmp_path, table, environment("claude", model, home))
    assert (status, checks["agent"]["warning"]) == (0, True)
    assert "without asking" in checks["agent"]["detail"]


@every_agent
def test_doctor_passes_a_preset_and_leaves_no_conversation(name, model, home, tmp_path):
    # If this machine has any of these, doctor rightly warns that the agent does not get them.
    unset = dict.fromkeys((*PROXY_VARIABLES, *CERTIFICATE_VARIABLES), "")
    env = environment(name, model, home) | unset
    status, checks = doctor(tmp_path, agent_table(model, preset=name), env)
    assert (status, checks["agent"]["warning"]) == (0, False), checks
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "supervisor.toml"]
    assert not any(request.offers_tools for request in model.requests)
    if name == "gemini":  # It writes a file for an empty session, but never offers that again.
        listing = ["gemini", "--list-sessions"]
        env |= offline(model) | {"GOOGLE_GEMINI_BASE_URL": "", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        said = subprocess.check_output(listing, cwd=tmp_path, env=env, text=True)
        assert "No previous sessions" in said
    else:
        sessions = (".claude/projects/*/*.jsonl", "rollout-*.jsonl", "opencode*.db")
        assert [path for pattern in sessions for path in home.rglob(pattern)] == []


def test_with_only_node_the_agent_is_downloaded_and_its_own_port_is_no_view(start, model, home):
    def npm_setting(name):
        return subprocess.check_output(["npm", "config", "get", name], text=True).strip()

    # Only npm gets past the refusing proxy, and only to the registry that this machine uses.
    registry = npm_setting("registry")
    npm = {"npm_config_registry": registry, "npm_config_noproxy": urlsplit(registry).hostname}
    path = os.pathsep.join([str(Path(shutil.which("npx")).parent), os.defpath])
    assert shutil.which("opencode", path=path) is None
    table = agent_table(model, npm, preset="opencode", pass_env=["NODE_EXTRA_CA_CERTS"])
    operator = start(table, environment("opencode", model, home) | {"PATH": path})
    operator.ready(5 * PATIENCE)
    assert f"downloading {PRESETS['opencode'].requirement}" in operator.supervisor.log
    port = closed_port()
    operator.task(f"[[serve {port}]]", "allow")
    assert eventually(operator.view_ports) == [port]
    operator.supervisor.stop()

    # From now on it starts without the registry.
    table = agent_table(model, {"npm_config_registry": registry}, preset="opencode")
    operator = start(table, environment("opencode", model, home) | {"PATH": path}).ready()
    assert "downloading" not in operator.supervisor.log


@pytest.mark.parametrize("through", ["a provider", "CODEX_HOME", "an address"])
def test_codex_uses_the_provider_in_your_own_settings(start, model, home, through):
    key = "COMPANY_KEY" if through == "CODEX_HOME" else "OPENAI_API_KEY"
    table = f'name = "Company"\nbase_url = "{model.url}/v1"\nenv_key = "{key}"\n'
    is_address = through == "an address"
    settings = (
        f'openai_base_url = "{model.url}/v1"\n' if is_address else 'model_provider = "company"\n'
    )
    folder = "elsewhere" if through == "CODEX_HOME" else ".codex"
    put(home, f"{folder}/config.toml", f"{settings}[model_providers.company]\n{table}")
    env = environment("codex", model, home, key="made-up-key-for-another-use")
    env |= {"OPENAI_BASE_URL": "", key: KEY}
    env |= {"CODEX_HOME": str(home / folder)} if through == "CODEX_HOME" else {}
    operator = start(agent_table(model, preset="codex"), env).ready()
    assert "at work" in operator.task("[[say at work]]").value
    assert {request.key for request in model.requests if request.offers_tools} == {KEY}
    assert "api.openai.com:443" not in [request.path for request in model.requests]


@pytest.mark.parametrize("line", ["> precious", "cd . > precious", "A=1 > precious", "(>precious)"])
def test_opencode_asks_about_a_line_with_no_program_in_it(start, model, home, tmp_path, line):
    put(tmp_path, "precious", "keep me")
    operator = start(agent_table(model, preset="opencode"), environment("opencode", model, home))
    (question,) = operator.ready().task(f"[[run {line}]]", "deny").questions
    assert line in question["detail"]
    assert (tmp_path / "precious").read_text() == "keep me"


@pytest.mark.parametrize("name", ["claude", "gemini"])
def test_after_always_the_mode_is_true_and_can_be_taken_back(name, start, model, home, tmp_path):
    operator = start(agent_table(model, preset=name), environment(name, model, home)).ready()
    operator.task(f"[[write {tmp_path}/a]]", "always")
    main = operator.conversation("main")
    asks = next(mode["asks"] for mode in main["modes"] if mode["id"] == main["mode"])
    operator.task(f"[[write {tmp_path}/b]]")
    assert (asks, (tmp_path / "b").exists()) == (False, True)
    operator.client.call("conversation_set", {"mode": PRESETS[name].asking_mode})
    assert operator.task(f"[[write {tmp_path}/c]]", "deny").questions
    assert not (tmp_path / "c").exists()


@every_agent
def test_an_undo_takes_back_the_agents_edit_and_command_and_not_your_own(
    name, start, model, home, tmp_path
):
    operator = start(agent_table(model, preset=name), environment(name, model, home)).ready()
    task = operator.client.start(f"[[write {tmp_path}/page.html]] [[run touch built]]")
    for number in range(2):
        question = operator.next_question()
        put(tmp_path, f"mine{number}", "by hand")
        operator.client.answer(question["id"], "allow")
    operator.finish(task)
    diff = operator.client.call("workspace_diff", {"interactionId": task})
    assert {file["path"]: "unsure" in file for file in diff["files"]} == {
        "built": True,
        "page.html": False,
    }
    assert [file["path"] for file in diff["others"]] == ["mine0", "mine1"]
    operator.client.call("workspace_undo", {"interactionId": task})
    assert {path.name for path in tmp_path.iterdir()} == {
        "mine0",
        "mine1",
        "log",
        "supervisor.toml",
    }
    assert "again" in operator.task("[[say again]]").value
    assert any("has taken back" in str(request.body) for request in model.requests)
