"""Which paths could decide what a server runs: all that its command line and its variables name.

No program's options are known here. Any part of any word is taken for a path.
"""

import glob
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from supervisor.runtime.launch import Launch

_SEPARATORS = re.compile(r"""(?<!\\)[\s:,=;&|()<>'"`]+""")
_QUOTED = re.compile(r"""(?='([^']*)'|"([^"]*)")""")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_NO_CODE = ("TMPDIR",)
# Launchers look for these in their working folder.
_PROJECT_FILES = ("pyproject.toml", "uv.toml", ".venv", "package.json", ".npmrc", "node_modules")
_MISSING = "…"


def code_paths(launch: Launch, data: Collection[Path]) -> set[Path]:
    """Whoever can write or create one of these may choose the code. `data` are known to be none."""
    folder = (launch.cwd or Path()).absolute()
    declared = {Path(os.path.normpath(path.absolute())) for path in data} | {Path(os.devnull)}
    values = [value for name, value in launch.env.items() if name not in _NO_CODE]
    words = [part for word in launch.command for part in _parts(word, launch)]
    programs = [shutil.which(folder / w if "/" in w else w, path=launch.env["PATH"]) for w in words]
    for program in filter(None, programs):
        words += (str(program), *_parts(_first_line(Path(program)), launch))
    words += (part for value in values for part in _parts(value, launch))
    named = {folder / word for word in words}
    named = {path for path in named if Path(os.path.normpath(path)) not in declared}
    project = [folder / name for name in _PROJECT_FILES]
    return {folder, *project, *(each for path in named for each in _with_what_it_loads(path))}


def _parts(word: str, launch: Launch) -> Iterator[str]:
    word = re.sub(r"(?<![\w/])~(?=/|$)", "${HOME}", word.replace("file://", ":"))
    word = _VARIABLE.sub(lambda found: launch.env.get(found[1] or found[2], ""), word)
    quoted = (single or double for single, double in _QUOTED.findall(word))
    for written in filter(None, (word, word.partition("=")[2], *quoted, *_SEPARATORS.split(word))):
        part = written.replace("\\ ", " ")
        yield from glob.glob(part, root_dir=launch.cwd) if "/" in part else ()  # noqa: PTH207
        # A value may be attached to its option, as in `-I/lib`, and a module's name is a path too.
        starts = range(min(len(part), 6)) if re.match(r"-\w", part) else [0]
        for value in (part[start:] for start in starts if "/" not in part[:start]):
            yield from (value, value if "/" in value else value.replace(".", "/").lstrip("/"))


def _first_line(program: Path) -> str:
    """The interpreter that a script names."""
    try:
        with program.open("rb") as file:
            line = file.readline(512)
    except OSError:
        return ""
    return os.fsdecode(line[2:]) if line.startswith(b"#!") and b"\0" not in line else ""


def _with_what_it_loads(path: Path) -> Iterator[Path]:
    if os.path.isfile(path):  # A script imports from its folder.
        yield from (path, path.parent, Path(os.path.realpath(path)).parent)
    elif os.path.lexists(path):
        yield from (path, path / "__main__.py", path / "index.js")
    else:  # The word may be a secret, and these paths are shown to a process of the agent's user.
        yield next(each for each in path.parents if os.path.lexists(each)) / _MISSING
