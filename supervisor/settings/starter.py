"""A first settings file, with the servers of another MCP client if there are any."""

import itertools
import json
import re
import tomllib
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from supervisor.runtime import textfile
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.types import Json
from supervisor.settings.importing.documents import ForeignServer, foreign_servers
from supervisor.settings.importing.translation import translate
from supervisor.settings.model import PresetName, ServerSettings

TEMPLATE = """\
# fly-supervisor's settings. None is needed; the environment wins over this file.
# Secrets stay in the environment, and are only named here.

[agent]
{agent}
# What else the agent may use of this machine. This table also makes its sandbox a must.
# [sandbox]
# read = ["/srv/datasets"]

# Where models come from. The kinds: ollama, openai, anthropic, gemini.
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
_RENAMING = """Give it one of its own with a command like ["sh", "-c", 'NAME="$OTHER" exec …']."""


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
    taken = {str(server.get("name")) for server in _servers_in(text, file)}
    tables, notes = _import(source, taken) if source else ([], [])
    for table in tables:
        lines = "".join(f"{key} = {_toml(value)}\n" for key, value in table.items())
        text += f"\n[[servers]]\n{lines}{_LISTS}"
    names = [table["name"] for table in tables]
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


def _import(source: Path, taken: set[str]) -> tuple[list[Json], list[str]]:
    """The tables of those servers in `source` whose names are not taken, and the notes."""
    tables, notes = [], []
    values: dict[str, str] = {}
    for name, server in _named(foreign_servers(source, _read(source))).items():
        try:
            if name in taken:
                raise ValueError(f"there is a server named {name} already")
            translation = translate(name, server.entry, server.workspace)
            ServerSettings.model_validate(translation.table)
        except ValueError as error:
            notes.append(f"{server.title}: not imported: {_reason(error)}.")
            continue
        tables.append(translation.table)
        notes += (f"{name}: {each}" for each in dict.fromkeys(translation.notes))
        notes += (
            f"{name}: an earlier server has another value for {variable}. {_RENAMING}"
            for variable, value in translation.values.items()
            if values.setdefault(variable, value) != value
        )
    return tables, notes


def _named(servers: list[ForeignServer]) -> dict[str, ForeignServer]:
    """Give each server a valid name of its own. One that is listed twice is taken once."""
    named: dict[str, ForeignServer] = {}
    for server in servers:
        if any((each.title, each.entry) == (server.title, server.entry) for each in named.values()):
            continue
        stem = re.sub(r"[^A-Za-z0-9]+", "-", server.title)[:32].strip("-") or "server"
        numbered = (f"{stem[:28]}-{number}" for number in itertools.count(2))
        named[next(n for n in itertools.chain([stem], numbered) if n not in named)] = server
    return named


def _reason(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return " ".join([*map(str, first["loc"][:1]), first["msg"].removeprefix("Value error, ")])


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        keys = (key if re.fullmatch("[A-Za-z0-9_-]+", key) else _toml(key) for key in value)
        pairs = (f"{key} = {_toml(each)}" for key, each in zip(keys, value.values(), strict=True))
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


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
