"""Finding the servers in the files of VS Code, Cursor, Claude, Codex, Gemini and their like."""

import contextlib
import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from supervisor.runtime.errors import SettingsError
from supervisor.runtime.types import Json

URL_KEYS = ("httpUrl", "url", "serverUrl")

_SERVER_TABLES = (
    *("mcpServers", "servers", "mcp_servers", "context_servers"),
    *("mcp.servers", "amp.mcpServers"),
)
_WRAPPERS = ("mcp", "settings", "customizations", "vscode")
_PROJECT_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex", ".zed", ".claude", ".devcontainer")
_PROJECT_FILES = (".mcp.json", "opencode.json*", "*.code-workspace")
_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*(?s:.*?)\*/")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*(?:[\]}}]|\Z))")
_MARKDOWN_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_TOML_START = re.compile(r"\s*(#|\[+\s*[A-Za-z]|[\w.-]+\s*=)")


class ForeignServer(NamedTuple):
    title: str
    entry: Any
    workspace: Path  # This is the folder that its client would have had open.


def foreign_servers(source: Path, text: str) -> list[ForeignServer]:
    """The servers in `text`, which is the content of `source`. Raises `SettingsError`."""
    document = _parse(source, text)
    if _is_server(document):
        document = {str(document.get("name", source.stem)): document}
    tables = [(table, _workspace_of(source)) for table in _tables(document)]
    match document:
        case {"projects": dict(projects)}:  # Claude Code keeps each project's servers here.
            tables += ((t, Path(path)) for path, each in projects.items() for t in _tables(each))
    if not tables:
        raise SettingsError(
            f'{source}: it lists no MCP servers, under "mcpServers", "servers" or a key like those.'
        )
    return [
        ForeignServer(str(title), entry, workspace)
        for table, workspace in tables
        for title, entry in table.items()
    ]


def _parse(source: Path, text: str) -> Any:
    text = _MARKDOWN_FENCE.sub("", text)
    is_toml = source.suffix.lower() == ".toml" or _TOML_START.match(text)
    try:
        return tomllib.loads(text) if is_toml else _parse_json_with_comments(text)
    except (ValueError, RecursionError) as error:
        raise SettingsError(
            f"{source}: not valid {'TOML' if is_toml else 'JSON'}: {error}"
        ) from None


def _parse_json_with_comments(text: str) -> Any:
    """What is left out becomes spaces, so that an error names the right line and column."""
    for ignored in (_COMMENT, _TRAILING_COMMA):
        text = ignored.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)
    with contextlib.suppress(ValueError):  # A snippet from a README often lacks the outer braces.
        return json.loads(f"{{{text}}}")
    return json.loads(text)


def _tables(document: Any) -> Iterator[Json]:
    """Each table of servers by name. Where no key names one, the document itself may be one."""
    if isinstance(document, list):
        document = _by_name(document)
    if not isinstance(document, dict):
        return
    found = []
    for key, value in document.items():
        if _is_server(value):
            continue
        if key in _SERVER_TABLES and isinstance(value, dict | list):
            found.append(value if isinstance(value, dict) else _by_name(value))
        elif key in _WRAPPERS:
            found += _tables(value)
    if found:
        yield from found
    elif servers := {key: value for key, value in document.items() if _is_server(value)}:
        yield servers


def _by_name(entries: list[Any]) -> Json:
    return {
        str(entry.get("name", f"server-{number}")): entry
        for number, entry in enumerate(entries, 1)
        if isinstance(entry, dict)
    }


def _is_server(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    match entry:
        case {"command": {"path": str()}} | {"transport": {"type": str()}}:
            return True
    return any(isinstance(entry.get(key), str | list) for key in ("command", *URL_KEYS))


def _workspace_of(source: Path) -> Path:
    """The project that the file belongs to. For a user's own file, it is the working folder."""
    folder = source.absolute().parent
    if folder.name in _PROJECT_FOLDERS and folder.parent != Path.home():
        return folder.parent.resolve()
    if any(map(source.match, _PROJECT_FILES)) and folder.parent.name != ".config":
        return folder.resolve()
    return Path.cwd()
