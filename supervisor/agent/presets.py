"""What it takes to run Claude Code, Codex, Gemini CLI and opencode as ACP agents.

A preset works through arguments, variables and protocol messages alone, and never edits the
agent's own settings. Each quirk here was seen at the version that its row names.
"""

import json
import re
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from supervisor.agent.own_settings import CodexSettings, read_codex
from supervisor.names import AGENT_HEADER, GATEWAY_SERVER, RELAY_PREFIX
from supervisor.runtime.types import Json

NO_PROVIDER_TOOLS = "SUPERVISOR_NO_PROVIDER_TOOLS"
"""This variable is set if the relay refuses the tools that OpenAI would run for the agent."""
OWN_PROVIDER = "SUPERVISOR_OWN_PROVIDER"
"""This variable has the addresses of models that the user's own settings for the agent name."""

# No variable stops Gemini's usage statistics, so the guard refuses them without a question.
TELEMETRY_HOSTS = ("play.googleapis.com",)

# A gateway call may wait for a person's approval, so the agent must not give up on it first.
_GATEWAY_TIMEOUT_SECONDS = 24 * 60 * 60

# These hold a JSON object of settings. The user's own is laid over ours.
_SETTINGS_VARIABLES = ("CODEX_CONFIG", "OPENCODE_CONFIG_CONTENT")


@dataclass(frozen=True, kw_only=True)
class Preset:
    name: str
    title: str

    program: str
    arguments: tuple[str, ...] = ()
    package: str
    """The npm package that has the program."""
    version: str
    """The package's tested version."""
    minimum_node: int
    plain_program: str
    """The program that a person runs in a terminal, and a `command` agent may run too."""

    key_variables: tuple[str, ...]
    """Any one of these signs the agent in. The first is the usual one."""
    base_url_variable: str
    other_variables: tuple[str, ...] = ()
    """The agent's other variables that say where its model is, or which model to use."""
    settings_variables: tuple[str, ...] = ()
    """These choose the user's own settings or provider, and mean nothing to another user."""
    sign_in_method: str | None = None
    """The method for `authenticate`. Send it only after the agent has asked for a sign-in."""
    login_files: tuple[str, ...]
    """Paths under the home folder. Any one of them shows a login, which stands in for a key."""
    keychain_item: str | None = None
    """Where macOS keeps the login, if not in a file."""
    other_sign_ins: str
    """A pattern for variables that the user may hand on instead, to use another provider."""
    login_cure: str

    asking_mode: str
    """The mode to set in every session, whether it is new, loaded or resumed."""
    asking_modes: frozenset[str]
    """The modes in which the agent neither writes nor runs a writing command without asking."""
    unasked_mode: str | None = None
    """The mode for a checkout in a sandbox. What the agent still asks there, we allow."""
    mode_of_option: Mapping[str, str] = field(default_factory=dict)
    """The modes that an answer about an edit silently sets, by how that option's name begins."""
    gateway_in_environment: bool = False
    """Whether `environment` has the gateway, which must then be left out of `mcpServers`."""
    deny_arguments: tuple[str, ...] = ()
    """What follows `arguments` when every request for permission will be refused."""
    trial_variables: Mapping[str, str] = field(default_factory=dict)
    """These keep a session that `doctor` opens out of the user's own list of sessions."""

    variables: Callable[[Mapping[str, str], bool], dict[str, str]]
    meta: Callable[[bool], Json] | None = None

    @property
    def command(self) -> tuple[str, ...]:
        """The command for a machine that has the program on its PATH."""
        return (self.program, *self.arguments)

    @property
    def requirement(self) -> str:
        """The package at its tested version, as npm takes it."""
        return f"{self.package}@{self.version}"

    def wants_node(self, found: str) -> str:
        return (
            f"{self.title} needs Node.js {self.minimum_node} or newer, and {found}. "
            "Install it from https://nodejs.org, or with your package manager."
        )

    def denying(self, command: Sequence[str]) -> tuple[str, ...]:
        """`command` with `deny_arguments`, unless the agent's arguments are inside a script."""
        for index, word in enumerate(command, start=1):
            if word in self.arguments:
                return (*command[:index], *self.deny_arguments, *command[index:])
        return tuple(command)

    def environment(self, given: Mapping[str, str], *, deny: bool = False) -> dict[str, str]:
        """The variables to add to `given`, which is the rest of the agent's environment.

        They point the agent at its model, make it ask, and make it see the gateway. What `given`
        has already wins: a whole variable, or each key of a variable that holds settings. `deny`
        says that every request for permission will be refused.
        """
        added = {}
        for name, value in self.variables(given, deny).items():
            if name not in given:
                added[name] = value
            elif name in _SETTINGS_VARIABLES and (own := _settings_in(given[name])) is not None:
                added[name] = json.dumps(_overlay(json.loads(value), own))
        return added

    def unreadable_settings(self, given: Mapping[str, str]) -> list[str]:
        """The variables in `given` to which `environment` cannot add what the preset needs."""
        names = self.variables(given, False).keys() & _SETTINGS_VARIABLES & given.keys()
        return [name for name in names if _settings_in(given[name]) is None]

    def session_meta(self, *, deny: bool = False) -> Json:
        """The `_meta` for `session/new`, `session/load` and `session/resume`."""
        return self.meta(deny) if self.meta else {}


def _settings_in(text: str) -> Json | None:
    try:
        settings = json.loads(text or "{}")
    except (ValueError, RecursionError):
        return None
    return settings if isinstance(settings, dict) else None


def _overlay(below: Any, above: Any, key: str = "") -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {
            name: _overlay(below.get(name), value, name) for name, value in above.items()
        }
    if isinstance(below, list) and isinstance(above, list) and key == "plugin":
        return below + above
    return above


def _is_guarded(given: Mapping[str, str]) -> bool:
    """Whether the network guard, which sets this variable, would ask about each host.

    The agent's update checks and usage statistics would then be a new user's first questions.
    """
    return "NODE_USE_ENV_PROXY" in given


def _claude_variables(given: Mapping[str, str], deny: bool) -> dict[str, str]:
    quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"} if _is_guarded(given) else {}
    return quiet | {
        # Claude otherwise hides MCP tools until the model searches for them.
        "ENABLE_TOOL_SEARCH": "false",
        # The first limits a whole call, and the second a call that reports no progress.
        "MCP_TOOL_TIMEOUT": str(_GATEWAY_TIMEOUT_SECONDS * 1000),
        "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": str(_GATEWAY_TIMEOUT_SECONDS * 1000),
    }


def _claude_meta(deny: bool) -> Json:
    # These two write under .claude/ in the project, and no mode asks about them.
    ask = ["EnterWorktree", "CronCreate"]
    if deny:
        # An `ask` rule beats an `allow` rule in the user's or the project's settings. It also
        # beats every mode and an answer of "always", so it is not for a user who answers.
        ask += ["Bash", "Monitor", "Edit", "Write", "NotebookEdit"]
    settings = {
        "permissions": {"ask": ask},
        # The model can enter plan mode by itself. There, another model would approve commands.
        "useAutoModeDuringPlan": False,
        # WebFetch would first ask Anthropic about the host, which the relay does not pass.
        "skipWebFetchPreflight": True,
    }
    return {"claudeCode": {"options": {"settings": settings}}}


def _codex_variables(given: Mapping[str, str], deny: bool) -> dict[str, str]:
    # Without this feature, the question tool works only in plan mode.
    config: Json = {"features": {"default_mode_request_user_input": True}}
    variables = {
        "INITIAL_AGENT_MODE": "read-only",
        # This hides the ChatGPT sign-in, which would open a browser on the agent's machine.
        "NO_BROWSER": "1",
    }
    if _is_guarded(given) and sys.platform == "linux":
        variables["CODEX_PATH"] = str(Path(__file__).with_name("codex_launcher.mjs"))
    if given.get(NO_PROVIDER_TOOLS):
        config["web_search"] = "disabled"  # Codex otherwise offers it in every call.
    if url := given.get("SUPERVISOR_MCP_URL"):
        # A server in ACP's `mcpServers` cannot have a time-out of its own, and loses to one of
        # the same name in the project's settings. This one wins.
        gateway = {
            "url": url,
            "env_http_headers": {AGENT_HEADER.decode(): "SUPERVISOR_MCP_SECRET"},
            "tool_timeout_sec": _GATEWAY_TIMEOUT_SECONDS,
        }
        config["mcp_servers"] = {GATEWAY_SERVER: gateway}
    own = CodexSettings() if RELAY_PREFIX in given.get("OPENAI_BASE_URL", "") else read_codex(given)
    if own.provider:
        pass  # Ours would send the user's work, and perhaps that provider's key, to OpenAI.
    elif key := next((name for name in _CODEX_KEYS if given.get(name)), None):
        # Codex's own provider needs `authenticate`, which stores the key in ~/.codex/auth.json.
        # A provider of ours reads the variable, and can have another address.
        provider = {
            "name": "OpenAI",
            "base_url": given.get("OPENAI_BASE_URL") or own.base_url or "https://api.openai.com/v1",
            "env_key": key,
            "wire_api": "responses",
        }
        config["model_providers"] = {"supervisor": provider}
        if "model_provider" not in (_settings_in(given.get("CODEX_CONFIG", "")) or {}):
            variables["MODEL_PROVIDER"] = "supervisor"
    elif base_url := given.get("OPENAI_BASE_URL"):
        # With a login, Codex uses its own provider, which does not read the variable.
        config["openai_base_url"] = base_url
    return variables | {"CODEX_CONFIG": json.dumps(config)}


def _gemini_variables(given: Mapping[str, str], deny: bool) -> dict[str, str]:
    # In a folder that it does not trust, Gemini drops every MCP server without a word.
    return {"GEMINI_CLI_TRUST_WORKSPACE": "true"}


def _opencode_variables(given: Mapping[str, str], deny: bool) -> dict[str, str]:
    acting = {
        "edit": "ask",
        "bash": "deny" if deny else "ask",
        # A subagent's request for permission never reaches the client, so its turn would hang.
        "task": "deny",
    }
    # opencode's request for an MCP call does not name the server, so the gateway's tools are
    # allowed here, for the gateway to judge. The last rule that matches wins.
    harmless = ("glob", "grep", "list", "todowrite", "skill", f"{GATEWAY_SERVER}_*")
    permission = {
        "*": "ask",
        "read": {"*": "allow", "*.env": "ask", "*.env.*": "ask"},
        **dict.fromkeys(harmless, "allow"),
        **acting,
    }
    config: Json = {
        # A mode's own rules, which a project may set, beat the general ones.
        "agent": {"build": {"permission": acting}},
        "plugin": [Path(__file__).with_name("opencode_plugin.js").as_uri()],
        "experimental": {"mcp_timeout": _GATEWAY_TIMEOUT_SECONDS * 1000},
        "provider": {
            provider: {"options": {"baseURL": given[variable].rstrip("/") + suffix}}
            for provider, variable, suffix in _OPENCODE_BASE_URLS
            if given.get(variable)
        },
    }
    if not given.get("OPENCODE_API_KEY"):
        # With or without a key, opencode would choose its maker's free model, and send the work
        # there. Setting the maker's own key is how a user asks for those models.
        config["disabled_providers"] = ["opencode"]
    variables = {
        "OPENCODE_PERMISSION": json.dumps(permission),
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        # The ACP process also listens on a port, where anyone could read its key and drive it.
        "OPENCODE_SERVER_PASSWORD": secrets.token_urlsafe(),
    }
    if _is_guarded(given):
        downloads = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        variables |= {f"OPENCODE_DISABLE_{name}": "1" for name in downloads}
    if key := given.get("GEMINI_API_KEY"):
        # opencode offers Google's models for the usual variable, but calls them with this one.
        variables["GOOGLE_GENERATIVE_AI_API_KEY"] = key
    return variables


_CODEX_KEYS = ("OPENAI_API_KEY", "CODEX_API_KEY")
_OPENCODE_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "OPENCODE_API_KEY")

# opencode's base URLs end in the API's version, which two of the usual variables leave out.
_OPENCODE_BASE_URLS = (
    ("openai", "OPENAI_BASE_URL", ""),
    ("anthropic", "ANTHROPIC_BASE_URL", "/v1"),
    ("google", "GOOGLE_GEMINI_BASE_URL", "/v1beta"),
)

_ROWS = (
    Preset(
        name="claude",
        title="Claude Code",
        program="claude-agent-acp",
        package="@agentclientprotocol/claude-agent-acp",
        version="0.101.0",
        minimum_node=22,
        plain_program="claude",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
        base_url_variable="ANTHROPIC_BASE_URL",
        other_variables=("ANTHROPIC_MODEL",),
        settings_variables=(
            "CLAUDE_CONFIG_DIR",
            *(f"CLAUDE_CODE_USE_{cloud}" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")),
        ),
        login_files=(".claude/.credentials.json",),
        keychain_item="Claude Code-credentials",
        other_sign_ins="CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY)|CLAUDE_CONFIG_DIR",
        login_cure="Set ANTHROPIC_API_KEY, or run `npx @anthropic-ai/claude-code auth login`.",
        asking_mode="default",
        asking_modes=frozenset({"default", "plan"}),
        unasked_mode="bypassPermissions",
        mode_of_option={"Yes, allow all edits": "acceptEdits"},
        variables=_claude_variables,
        meta=_claude_meta,
    ),
    Preset(
        name="codex",
        title="Codex",
        program="codex-acp",
        package="@agentclientprotocol/codex-acp",
        version="2.13.0",
        minimum_node=22,
        plain_program="codex",
        key_variables=_CODEX_KEYS,
        base_url_variable="OPENAI_BASE_URL",
        settings_variables=("CODEX_HOME",),
        sign_in_method="api-key",
        login_files=(".codex/auth.json",),
        other_sign_ins=r"\w+_API_KEY|CODEX_HOME|MODEL_PROVIDER",
        login_cure="Set OPENAI_API_KEY, or run `npx @openai/codex login`.",
        # Commands run unasked in a read-only sandbox with no network. Leaving it is a question.
        asking_mode="read-only",
        asking_modes=frozenset({"read-only"}),
        unasked_mode="agent-full-access",
        gateway_in_environment=True,
        variables=_codex_variables,
    ),
    Preset(
        name="gemini",
        title="Gemini CLI",
        program="gemini",
        arguments=("--acp",),
        package="@google/gemini-cli",
        version="0.72.0",
        minimum_node=20,
        plain_program="gemini",
        key_variables=("GEMINI_API_KEY",),
        base_url_variable="GOOGLE_GEMINI_BASE_URL",
        other_variables=("GEMINI_MODEL",),
        settings_variables=(
            *("GEMINI_CLI_HOME", "GOOGLE_GENAI_USE_VERTEXAI"),
            *("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
        ),
        # Gemini finds the key by itself. `authenticate` would rewrite the user's settings, and
        # delete their Google login.
        sign_in_method=None,
        login_files=(".gemini/oauth_creds.json", ".gemini/.env"),
        other_sign_ins="GOOGLE_API_KEY|GOOGLE_GENAI_USE_VERTEXAI|GEMINI_CLI_HOME",
        login_cure="Set GEMINI_API_KEY, or run `npx @google/gemini-cli` and sign in.",
        asking_mode="default",
        asking_modes=frozenset({"default", "plan"}),
        unasked_mode="yolo",
        deny_arguments=(f"--admin-policy={Path(__file__).with_name('gemini_policy.toml')}",),
        mode_of_option={"Allow for this session": "autoEdit"},
        variables=_gemini_variables,
    ),
    Preset(
        name="opencode",
        title="opencode",
        program="opencode",
        arguments=("acp",),
        package="opencode-ai",
        version="1.19.5",
        minimum_node=22,
        plain_program="opencode",
        key_variables=_OPENCODE_KEYS,
        base_url_variable="OPENAI_BASE_URL",
        other_variables=("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"),
        settings_variables=(
            *("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME"),
        ),
        login_files=(".local/share/opencode/auth.json",),
        other_sign_ins=r"\w+_API_KEY|XDG_DATA_HOME|OPENCODE_CONFIG",
        login_cure=(
            "Set OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY, "
            "or run `npx opencode-ai auth login`."
        ),
        # opencode's modes ask only because of the variables.
        asking_mode="build",
        asking_modes=frozenset({"build", "plan"}),
        trial_variables={"OPENCODE_DB": ":memory:"},
        variables=_opencode_variables,
    ),
)

PRESETS: dict[str, Preset] = {preset.name: preset for preset in _ROWS}

_LAUNCHERS = ("sh", "bash", "exec", "env", "npx", "bunx")


def preset_of(command: Sequence[str]) -> Preset | None:
    """The preset whose agent a hand-written ACP command runs, under any launcher or path."""
    words = [word for argument in command for word in re.split(r"[\s;&|'\"]+", argument)]
    names = {re.sub(r"@[^@]*$|\.(cmd|exe|m?js)$", "", PurePath(word).name) for word in words}
    for preset in _ROWS:
        named = names & {preset.program, PurePath(preset.package).name}
        installed = any(f"node_modules/{preset.package}/" in word for word in words)
        if (named or installed) and names.issuperset(preset.arguments):
            return preset
    return None


def plain_preset_of(command: Sequence[str]) -> Preset | None:
    """The preset whose agent is the program of a plain command, after any launcher."""
    words = [word for argument in command for word in argument.split()]
    for word in words:
        name = re.sub(r"@[^@]*$|-(ai|cli|code)(@[^@]*)?$", "", PurePath(word).name)
        if not (name in _LAUNCHERS or word.startswith("-") or "=" in word):
            return next((preset for preset in _ROWS if preset.plain_program == name), None)
    return None


def mcp_server_of(tool_call: Mapping[str, Any]) -> str | None:
    """The MCP server that a tool call goes to, from fields that the model cannot write.

    `tool_call` is a permission request's `toolCall`, merged over the earlier updates that have its
    id. The answer is None for any other tool, and for all of opencode's, which name no server.
    """
    match tool_call:
        # Claude marks the servers that the client gave it as dynamic. A server from a file could
        # have taken any name.
        case {"_meta": {"claudeCode": {"mcpServer": {"name": str(name), "source": "dynamic"}}}}:
            return name
        case {"_meta": {"gemini-cli": {"mcp": {"server_name": str(name)}}}}:
            return name
        # Elsewhere `rawInput` is the model's to write. With this mark, Codex has built it.
        case {"_meta": {"is_mcp_tool_call": True}, "rawInput": {"server": str(name)}}:
            return name
    return None
