"""Patches that `git apply` takes, within a limit, and in a form that JSON can carry."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import IO

from supervisor.runtime.textfile import name_some

DIFF = ("diff-tree", "-r", "--patch", "--binary", "--find-renames", "--no-textconv")
MAX_FILES = 10_000  # A diff lists so many.

_LIMIT = 8_000_000


def make_patch(
    diff: Callable[[bool], AbstractContextManager[IO[bytes]]],
) -> tuple[bytes, list[str]]:
    """The patch, and a note if it lacks files. `diff` runs `DIFF`, if asked with all as binary."""
    parts: dict[int, bytes] = {}
    missing: dict[int, bytes] = {}
    room = _LIMIT
    # Text in another encoding cannot travel in JSON. The second round has it in git's binary form.
    for as_binary in (False, True):
        again = False
        with diff(as_binary) as output:
            for number, part in enumerate(_parts(output)):
                if number in parts or (as_binary and number not in missing):
                    continue
                if len(part) <= room and _is_utf8(part):
                    parts[number] = part
                    room -= len(part)
                    missing.pop(number, None)
                else:
                    missing[number] = part.partition(b"\n")[0]
                    again |= len(part) <= room
        if not again:
            break
    names = [head.decode().rpartition(" b/")[2] for head in missing.values()]
    note = f"A patch holds {_LIMIT // 1_000_000} MB, so this one lacks {name_some(names)}."
    return b"".join(part for _, part in sorted(parts.items())), [note] if names else []


def without_binary_data(patch: str) -> str:
    return re.sub(r"(?m)^(GIT binary patch\n)(?:(?!diff --git ).*\n)*+", r"\1", patch)


def _parts(output: IO[bytes]) -> Iterator[bytes]:
    """Each file's part. One that is over the limit is cut short just past it."""
    part = bytearray()
    for line in output:
        if part and line.startswith(b"diff --git "):
            yield bytes(part)
            part.clear()
        if len(part) <= _LIMIT:
            part += line
    if part:
        yield bytes(part)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
