"""A first settings file, with the servers of another MCP client if there are any."""

import json
import re
import shutil
import tomllib
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from supervisor.runtime import textfile
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.types import Json
from supervisor.settings.model import PresetName, ServerSettings

TEMPLATE = """\
# fly-supervisor's settings. None is needed; the environment wins over this file.
# Secrets stay in the environment, and are only named here.

[agent]
{agent}
# Where models come from. The kinds: ollama, openai, anthropic.
# [[providers]]
# name = "local"
# kind = "ollama"
# url = "http://localhost:11434"

# Tools for the agent. It can find and call only those on a list.
# [[servers]]
# name = "git"
# command = ["mcp-server-git"]
# read = ["git_status", "git_diff*"]
# write = ["git_add"]
# approve = ["git_commit"]
"""
_NO_PRESET = """\
# With no command, a demo agent runs. For a coding agent that asks before it acts, set `preset`
# to claude, codex, gemini or opencode. For any other program, set `kind` to mcp, command or acp.
# This one gets the task on stdin, may write and run anything, and asks nothing:
# kind = "command"
# command = ["claude", "--print", "--allowedTools", "Write,Edit,Bash"]
# pass_env = ["ANTHROPIC_API_KEY"]
"""
_PRESET = """\
preset = "{preset}"
# It asks before it writes or runs anything. "deny" and "allow" answer for you.
# permissions = "ask"
# The folder that it works in. By default, the one in which the supervisor is started.
# cwd = "."
"""
_LISTS = "read = []  # `supervisor doctor` names its tools. Also: write, approve.\n"
_MAY_HOLD_A_SECRET = re.compile(r"(?i)://[^/]*@|key|token|secret|passw|bearer")


def write_starter(
    file: Path, source: Path | None, preset: str | None = None
) -> tuple[list[str], list[str]]:
    """Return the imported servers' names, and what is left to do. Raises `SettingsError`."""
    agent = _agent_lines(preset)
    if file.exists() and preset:
        raise SettingsError(
            f'{file} exists already, and is left alone. Put preset = "{preset}" under its [agent].'
        )
    if file.exists() and source is None:
        raise SettingsError(
            f"{file} exists already, and is left alone. Name another with --config."
        )
    text = _read(file) if file.exists() else TEMPLATE.format(agent=agent)
    taken = {server.get("name") for server in _servers_in(text, file)}
    names, notes = [], []
    for title, entry in (_foreign_servers(source) if source else {}).items():
        name = re.sub(r"[^A-Za-z0-9]+", "-", title)[:32].strip("-")
        try:
            if name in taken:
                raise ValueError(f"there is a server named {name} already")
            table, advice = _translate(name, entry)
            ServerSettings.model_validate(table)
        except ValueError as error:
            why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            notes.append(f"{title}: not imported: {str(why).removeprefix('Value error, ')}.")
            continue
        lines = "".join(
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in table.items()
        )
        text += f"\n[[servers]]\n{lines}{_LISTS}"
        taken.add(name)
        names.append(name)
        notes += (f"{name}: {each}" for each in advice)
    _servers_in(text, file)
    try:
        if names or not file.exists():
            _replace(file, text)
    except OSError as error:
        raise SettingsError(f"{file}: cannot write it: {error.strerror}") from None
    return names, notes


def _agent_lines(preset: str | None) -> str:
    if preset is None:
        return _NO_PRESET
    if preset.lower() not in (known := get_args(PresetName)):
        raise SettingsError(f"--preset: must be one of {', '.join(known)}.")
    return _PRESET.format(preset=preset.lower())


def _translate(name: str, entry: Any) -> tuple[Json, list[str]]:
    """A [[servers]] table. No value of a variable or a header goes into it."""
    if not isinstance(entry, dict) or entry.get("disabled"):
        raise ValueError("it is disabled, or not an object")
    if entry.get("type") == "sse":
        raise ValueError("it uses the old SSE transport; ask its maker for a streamable HTTP URL")
    table: Json = {"name": name}
    advice = []
    env, headers, arguments = (
        entry.get("env") or {},
        entry.get("headers") or {},
        entry.get("args") or [],
    )
    if not (isinstance(env, dict) and isinstance(headers, dict) and isinstance(arguments, list)):
        raise ValueError("its env and headers must be objects, and its args a list")
    if command := entry.get("command"):
        # Without `args`, some clients take a whole command line.
        whole = "args" not in entry and not shutil.which(str(command))
        table["command"] = command if whole else [command, *arguments]
        table |= {
            key: value
            for key, value in {"cwd": entry.get("cwd"), "pass_env": list(env)}.items()
            if value
        }
        if env:
            advice.append(
                f"export {', '.join(env)}. Values are not copied, as they may be secrets."
            )
    else:
        table["url"] = entry.get("url") or entry.get("serverUrl") or entry.get("httpUrl")
        for header in headers:
            if header.lower() == "authorization":
                table["token_env"] = variable = f"MCP_{name.upper().replace('-', '_')}_TOKEN"
                advice.append(f"export {variable}, with the token that follows `Bearer`.")
            else:
                advice.append(f"its header {header} is left out: only a bearer token can be sent.")
    if _MAY_HOLD_A_SECRET.search(json.dumps(table.get("command") or table.get("url"))):
        advice.append("its command or URL may hold a secret. Look before you share the file.")
    return table, advice


def _foreign_servers(source: Path) -> Json:
    try:
        document = json.loads(_read(source))
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{source}: not valid JSON: {error}") from None
    match document:
        case {"mcpServers": dict(servers)} | {"servers": dict(servers)}:
            return servers
    raise SettingsError(f'{source}: it has no "mcpServers" object.')


def _servers_in(text: str, file: Path) -> list[Json]:
    try:
        servers = tomllib.loads(text).get("servers", [])
    except ValueError as error:
        raise SettingsError(f"{file}: cannot add [[servers]] to it: {error}") from None
    return [each for each in servers if isinstance(each, dict)] if isinstance(servers, list) else []


def _read(file: Path) -> str:
    try:
        return textfile.decode(file.read_bytes())
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"{file}: cannot read it: {getattr(error, 'strerror', error)}"
        ) from None


def _replace(file: Path, text: str) -> None:
    file = file.resolve()
    (draft := file.with_name(f"{file.name}.new")).write_text(text, "utf-8", errors="replace")
    if file.exists():
        draft.chmod(file.stat().st_mode)
    draft.replace(file)
