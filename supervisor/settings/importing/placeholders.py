"""The placeholders of other clients, such as `${workspaceFolder}`, `${env:X}` and `{env:X}`."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from supervisor.runtime import environment

_PLACEHOLDER = re.compile(
    r"\$\{([^{}]+)\}|\{((?:env|file):[^{}]+)\}|(?:^|(?<=^Bearer ))\$([A-Z_][A-Z0-9_]*)$"
)
_VARIABLE = re.compile(r"(?:env[:.]|localEnv:)?([A-Za-z_]\w*)(?::-(.*))?", re.ASCII)
_WORKSPACE_NAMES = ("workspaceFolder", "workspaceRoot", "cwd", "CLAUDE_PROJECT_DIR")


class Variable(NamedTuple):
    """A value that only the user's environment can give."""

    name: str
    default: str | None = None
    stands_for: str | None = None  # This is the placeholder, if that was not a variable itself.


Template = list[str | Variable]


def template(text: str, workspace: Path) -> Template:
    """`text` with its folders filled in, cut at the placeholders that remain."""
    parts: Template = [""]
    start = 0
    for found in _PLACEHOLDER.finditer(text):
        meaning = _meaning(found[found.lastindex or 0], workspace)
        parts[-1] = f"{parts[-1]}{text[start : found.start()]}"
        if isinstance(meaning, str):
            parts[-1] = f"{parts[-1]}{meaning}"
        else:
            parts += (meaning, "")
        start = found.end()
    parts[-1] = f"{parts[-1]}{text[start:]}"
    return [part for part in parts if part]


def literal(parts: Template) -> str | None:
    """The text of a template that has no variable in it."""
    texts = [part for part in parts if isinstance(part, str)]
    return "".join(texts) if len(texts) == len(parts) else None


def variable_name(text: str) -> str:
    """A name for a new variable. `${input:path}` must not be given the value of PATH."""
    name = re.sub("[^A-Z0-9]+", "_", text.upper()).strip("_")
    return name if name[:1].isalpha() and name not in environment.inherited() else f"MCP_{name}"


def _meaning(placeholder: str, workspace: Path) -> str | Variable:
    known = {
        **dict.fromkeys(_WORKSPACE_NAMES, str(workspace)),
        **dict.fromkeys(("userHome", "HOME"), str(Path.home())),
        **dict.fromkeys(("pathSeparator", "/"), os.sep),
        "workspaceFolderBasename": workspace.name,
    }
    if found := _VARIABLE.fullmatch(placeholder):
        return known.get(found[1]) or Variable(found[1], found[2])
    name = variable_name(placeholder.partition(":")[2] or placeholder)
    return known.get(placeholder) or Variable(name, stands_for=f"${{{placeholder}}}")
