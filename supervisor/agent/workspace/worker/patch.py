"""A comparison as a patch that `git apply` takes, and that is valid UTF-8."""

from collections.abc import Iterator
from functools import partial
from typing import IO

from supervisor.agent.workspace.worker.compare import Comparison
from supervisor.agent.workspace.worker.git import Git, pack_names

PATCH_MB = 8

_LIMIT = PATCH_MB * 1_000_000
_DIFF = ("diff-tree", "-r", "--patch", "--binary", "--find-renames", "--no-textconv")
_AS_BINARY = ("-c", "diff.snapshot.binary=true")


def make_patch(git: Git, comparison: Comparison) -> tuple[bytes, list[str]]:
    """The patch, and the first line of each file's part that is not in it."""
    trees = comparison.old.tree, _tree_of_known_edits(git, comparison)
    parts: dict[int, bytes] = {}
    missing: dict[int, bytes] = {}
    room = _LIMIT
    # Text in another encoding cannot travel in JSON. The second round has it in git's binary form.
    for options in ((), _AS_BINARY):
        again = False
        with git.stream(*options, *_DIFF, *trees) as output:
            for number, part in enumerate(_parts(output)):
                if number in parts or (options and number not in missing):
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
    return b"".join(part for _, part in sorted(parts.items())), names


def _tree_of_known_edits(git: Git, comparison: Comparison) -> str:
    if not comparison.unknown:
        return comparison.new.tree
    lines = (
        f"{new.mode:o} {new.blob}\t{path}" if new else f"0 {'0' * 40}\t{path}"
        for path, _, new in comparison.edits
    )
    run = partial(git.run, index="patch-index")
    run("read-tree", comparison.old.tree)
    run("update-index", "-z", "--index-info", stdin=pack_names(lines))
    return run("write-tree").decode().strip()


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
