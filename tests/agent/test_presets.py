"""The presets' pure parts. The tool calls here are cut down from ones that the real agents sent."""

import json
import shlex
from pathlib import Path

import pytest

from supervisor.agent.presets import PRESETS, mcp_server_of, preset_of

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


@every_preset
def test_no_secret_is_copied_into_an_agents_settings(preset):
    given = {preset.key_variables[0]: "hush", "SUPERVISOR_MCP_SECRET": "hush"}
    assert "hush" not in str(preset.environment(given | {"SUPERVISOR_MCP_URL": "http://gateway"}))


@pytest.mark.parametrize("key", CODEX.key_variables)
def test_codex_is_pointed_at_the_given_address_with_the_given_key(key):
    given = {key: "key", "OPENAI_BASE_URL": "http://model/v1"}
    provider = codex_config(given)["model_providers"][CODEX.environment(given)["MODEL_PROVIDER"]]
    assert (provider["base_url"], provider["env_key"]) == ("http://model/v1", key)


@pytest.mark.parametrize("given", [{}, {"OPENAI_API_KEY": "key", "CODEX_CONFIG": "{}"}])
def test_codex_keeps_its_own_provider_with_no_key_or_with_the_users_settings(given):
    assert "MODEL_PROVIDER" not in CODEX.environment(given)


def test_codex_is_given_the_gateway():
    servers = codex_config({"SUPERVISOR_MCP_URL": "http://gateway"})["mcp_servers"]
    assert servers["supervisor"]["url"] == "http://gateway"


def test_opencode_gets_base_urls_that_end_in_the_apis_version():
    providers = opencode_config({"ANTHROPIC_BASE_URL": "http://model/"})["provider"]
    assert providers == {"anthropic": {"options": {"baseURL": "http://model/v1"}}}


def test_opencodes_free_models_are_off_only_when_there_is_a_key():
    assert opencode_config({"ANTHROPIC_API_KEY": "key"})["disabled_providers"] == ["opencode"]
    assert "disabled_providers" not in opencode_config({})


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
    assert preset_of(preset.command) is preset_of(preset.npx_command) is preset


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("npx -y @agentclientprotocol/codex-acp", "codex"),
        ("bunx @zed-industries/claude-code-acp@latest", "claude"),
        ("node /app/node_modules/@agentclientprotocol/claude-agent-acp/dist/index.js", "claude"),
        ("env A=b /usr/local/bin/opencode acp --port 4096", "opencode"),
        ("sh -c 'cd /app && exec gemini --experimental-acp'", "gemini"),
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
