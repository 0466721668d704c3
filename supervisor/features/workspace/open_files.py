"""Which files of the workspace a running program is writing, as a database does."""

import contextlib
import os
import re
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

_COMPANIONS = ("", "-wal", "-shm", "-journal")  # SQLite's files are whole only together.
_COMPANION = re.compile(r"-(wal|shm|journal)\Z")


def held_for_writing(root: Path) -> list[str]:
    """Their paths in `root`, each with its companions. It blocks."""
    top, held = os.path.join(os.path.realpath(root), ""), set()  # noqa: PTH118
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            held |= {_COMPANION.sub("", path.removeprefix(top)) for path in _written_by(pid, top)}
    return [path + ending for path in held for ending in _COMPANIONS]


def _written_by(pid: int, top: str) -> Iterator[str]:
    if sys.platform != "linux":  # Other systems do not tell how a file was opened.
        yield from (f.path for f in psutil.Process(pid).open_files() if f.path.startswith(top))
        return
    # psutil would look at each file, and wait for ever on one whose disk does not answer.
    with os.scandir(f"/proc/{pid}/fd") as descriptors:
        for each in descriptors:
            with contextlib.suppress(FileNotFoundError):
                path = os.readlink(each)  # noqa: PTH115
                if path.startswith(top) and os.lstat(each).st_mode & stat.S_IWUSR:
                    yield path
