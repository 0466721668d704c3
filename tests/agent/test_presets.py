"""The presets' pure parts. The tool calls here are cut down from ones that the real agents sent."""

import json
import shlex
from pathlib import Path

import pytest

from supervisor.agent.presets import PRESETS, mcp_server_of, plain_preset_of, preset_of

every_preset = pytest.mark.parametrize("preset", PRESETS.values(), ids=list(PRESETS))
CODEX, OPENCODE = PRESETS["codex"], PRESETS["opencode"]


def codex_config(given):
    return json.loads(CODEX.environment(given)["CODEX_CONFIG"])


def opencode_config(given, **options):
    return json.loads(OPENCODE.environment(given, **options)["OPENCODE_CONFIG_CONTENT"])


@every_preset
def test_the_version_is_the_one_that_the_end_to_end_tests_install(preset):
    manifest = Path(__file__).parents[2] / "e2e/agents/package.json"
    assert json.loads(manifest.read_text())["dependencies"][preset.package] == preset.version


@every_preset
def test_the_cure_names_the_usual_key(preset):
    assert preset.key_variables[0] in preset.login_cure


@every_preset
def test_the_mode_that_is_set_is_one_that_asks(preset):
    assert preset.asking_mode in preset.asking_modes


@every_preset
def test_a_variable_that_the_user_set_wins(preset):
    for name in preset.environment({}):
        assert name not in preset.environment({name: "mine"})


def test_a_users_own_settings_are_laid_over_the_presets_key_by_key():
    own = {"model": "mine", "features": {"theirs": True}, "mcp_servers": {"notes": {"url": "x"}}}
    config = codex_config({"CODEX_CONFIG": json.dumps(own), "SUPERVISOR_MCP_URL": "http://gateway"})
    assert (config["model"], set(config["mcp_servers"])) == ("mine", {"notes", "supervisor"})
    assert set(config["features"]) == {"theirs", "default_mode_request_user_input"}


@pytest.mark.parametrize("text", ["{", "[]", "{} // a comment"])
def test_settings_that_cannot_be_added_to_are_named(text):
    assert CODEX.unreadable_settings({"CODEX_CONFIG": text}) == ["CODEX_CONFIG"]


@every_preset
def test_the_guide_names_the_tested_version_and_every_key(preset):
    guide = (Path(__file__).parents[2] / "docs/agents.md").read_text()
    (row,) = (line for line in guide.splitlines() if line.startswith(f"| `{preset.name}` |"))
    assert all(f"`{word}`" in row for word in (preset.requirement, *preset.key_variables))


@every_preset
def test_no_secret_is_copied_into_an_agents_settings(preset):
    given = {preset.key_variables[0]: "hush", "SUPERVISOR_MCP_SECRET": "hush"}
    assert "hush" not in str(preset.environment(given | {"SUPERVISOR_MCP_URL": "http://gateway"}))


@pytest.mark.parametrize("key", CODEX.key_variables)
def test_codex_is_pointed_at_the_given_address_with_the_given_key(key):
    given = {key: "key", "OPENAI_BASE_URL": "http://model/v1"}
    provider = codex_config(given)["model_providers"][CODEX.environment(given)["MODEL_PROVIDER"]]
    assert (provider["base_url"], provider["env_key"]) == ("http://model/v1", key)


@pytest.mark.parametrize(
    "given", [{}, {"OPENAI_API_KEY": "key", "CODEX_CONFIG": '{"model_provider": "mine"}'}]
)
def test_codex_keeps_its_own_provider_with_no_key_or_if_the_user_names_one(given):
    assert "MODEL_PROVIDER" not in CODEX.environment(given)


def test_codex_is_given_the_gateway():
    servers = codex_config({"SUPERVISOR_MCP_URL": "http://gateway"})["mcp_servers"]
    assert servers["supervisor"]["url"] == "http://gateway"


def test_opencode_gets_base_urls_that_end_in_the_apis_version():
    providers = opencode_config({"ANTHROPIC_BASE_URL": "http://model/"})["provider"]
    assert providers == {"anthropic": {"options": {"baseURL": "http://model/v1"}}}


@pytest.mark.parametrize(
    "given", [{}, {"ANTHROPIC_API_KEY": "k"}, {"OPENCODE_CONFIG_CONTENT": "{}"}]
)
def test_opencodes_hosted_models_are_off(given):
    assert opencode_config(given)["disabled_providers"] == ["opencode"]


def test_opencodes_own_key_turns_its_hosted_models_on():
    assert "disabled_providers" not in opencode_config({"OPENCODE_API_KEY": "key"})


def test_geminis_policy_goes_among_its_own_arguments():
    gemini = PRESETS["gemini"]
    *before, policy, after = gemini.denying(["npx", "gemini", "--acp", "--debug"])
    assert (before, after) == (["npx", "gemini", "--acp"], "--debug")
    assert Path(policy.removeprefix("--admin-policy=")).is_file()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("claude --print", "claude"),
        ("npx -y @anthropic-ai/claude-code@2 --print", "claude"),
        ("sh -c 'exec codex exec -'", "codex"),
        ("env A=b /usr/bin/gemini --yolo", "gemini"),
        ("bunx opencode-ai run", "opencode"),
        ("python agent.py --model claude", None),
        ("sh", None),
    ],
)
def test_a_plain_command_is_recognised_by_its_program(command, name):
    assert plain_preset_of(shlex.split(command)) is PRESETS.get(name)


def test_opencodes_port_gets_a_new_password_each_time():
    assert len({OPENCODE.environment({})["OPENCODE_SERVER_PASSWORD"] for _ in range(2)}) == 2


@pytest.mark.parametrize(("deny", "rule"), [(False, "ask"), (True, "deny")])
def test_opencode_loses_its_shell_only_under_deny(deny, rule):
    assert opencode_config({}, deny=deny)["agent"]["build"]["permission"]["bash"] == rule


@pytest.mark.parametrize("deny", [False, True])
def test_claudes_own_allow_rules_are_overridden_only_under_deny(deny):
    settings = PRESETS["claude"].session_meta(deny=deny)["claudeCode"]["options"]["settings"]
    assert ("Bash" in settings["permissions"]["ask"]) == deny


@every_preset
def test_a_presets_own_commands_are_recognised(preset):
    through_npx = ["npx", "-y", preset.requirement, *preset.arguments]
    assert preset_of(preset.command) is preset_of(through_npx) is preset


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("npx -y @agentclientprotocol/codex-acp", "codex"),
        ("bunx @agentclientprotocol/claude-agent-acp@latest", "claude"),
        ("node /app/node_modules/@agentclientprotocol/claude-agent-acp/dist/index.js", "claude"),
        ("env A=b /usr/local/bin/opencode acp --port 4096", "opencode"),
        ("sh -c 'cd /app && exec gemini --acp'", "gemini"),
        ("opencode run", None),
        ("gemini -p {input}", None),
        ("python my-codex-acp.py", None),
        ("python /opt/codex-acp/agent.py", None),
        ("", None),
    ],
)
def test_a_hand_written_command_is_recognised(command, name):
    assert preset_of(shlex.split(command)) is PRESETS.get(name)


@pytest.mark.parametrize(
    "tool_call",
    [
        {"_meta": {"claudeCode": {"mcpServer": {"name": "notes", "source": "dynamic"}}}},
        {"_meta": {"gemini-cli": {"mcp": {"server_name": "notes", "tool_name": "find"}}}},
        {"_meta": {"is_mcp_tool_call": True}, "rawInput": {"server": "notes", "tool": "find"}},
    ],
)
def test_an_mcp_call_names_its_server(tool_call):
    assert mcp_server_of(tool_call) == "notes"


@pytest.mark.parametrize(
    "tool_call",
    [
        {"title": "mcp__supervisor__capability_call", "kind": "execute"},
        {"title": "supervisor: capability_call", "rawInput": {"server": "supervisor"}},
        {"rawInput": {"server": "supervisor", "_meta": {"is_mcp_tool_call": True}}},
        {"_meta": {"claudeCode": {"toolName": "mcp__supervisor__capability_call"}}},
        {"_meta": {"claudeCode": {"mcpServer": {"name": "supervisor", "source": "project"}}}},
        {"_meta": {"is_mcp_tool_call": True}, "rawInput": {"server": ["supervisor"]}},
        {"_meta": {"is_mcp_tool_call": True}, "rawInput": "supervisor"},
        {"_meta": None},
        {},
    ],
)
def test_nothing_else_passes_for_an_mcp_call(tool_call):
    assert mcp_server_of(tool_call) is None


def test_claude_makes_no_calls_of_its_own_only_behind_the_network_guard():
    quiet = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"
    assert quiet in PRESETS["claude"].environment({"NODE_USE_ENV_PROXY": "1"})
    assert quiet not in PRESETS["claude"].environment({})


@pytest.mark.parametrize(
    ("saved", "is_ours"),
    [
        (b'model_provider = "company"', False),
        (b'\xef\xbb\xbfmodel_provider = "company"\r\n', False),
        (b'[profiles.unused]\nmodel_provider = "company"', True),
        (b'model_provider = "openai"', True),
    ],
)
def test_a_provider_in_your_own_codex_settings_wins_unless_you_chose_the_relay(
    tmp_path, saved, is_ours
):
    (tmp_path / "config.toml").write_bytes(saved)
    given = {"CODEX_HOME": str(tmp_path), "OPENAI_API_KEY": "key"}
    assert ("MODEL_PROVIDER" in CODEX.environment(given)) is is_ours
    relayed = given | {"OPENAI_BASE_URL": "http://127.0.0.1:1/_supervisor/relay/openai/v1"}
    assert CODEX.environment(relayed)["MODEL_PROVIDER"] == "supervisor"


def test_your_own_opencode_plugins_do_not_replace_the_one_that_makes_it_ask():
    ours, theirs = opencode_config({"OPENCODE_CONFIG_CONTENT": '{"plugin": ["mine"]}'})["plugin"]
    assert (ours.endswith("opencode_plugin.js"), theirs) == (True, "mine")
