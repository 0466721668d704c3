"""A snapshot as it is stored: a commit with no parent, whose message says what its tree cannot.

A task's changes are stored as a pair of snapshots that hold only the files which it changed.
"""

import json
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from supervisor.features.workspace.messages import WorkspaceError
from supervisor.features.workspace.worker.folder import lineage
from supervisor.features.workspace.worker.git import Git, GitFailed

_VERSION = 2

_recent: dict[str, "Snapshot"] = {}  # Reading one back would take a process.
_MAX_RECENT = 12


class Reason(StrEnum):
    IGNORED = "ignored"
    LARGE = "large"
    LARGE_FOLDER = "large folder"
    REPOSITORY = "repository"
    SPECIAL = "special"
    UNREADABLE = "unreadable"


class Omission(NamedTuple):
    """Why something that existed was not recorded. If it is a file, `stamp` changes with it."""

    reason: Reason
    stamp: str = ""


class Head(NamedTuple):
    """Where the user's own repository stands."""

    branch: str  # It is empty while HEAD is detached.
    commit: str  # It is empty if there is none yet, or if it cannot be read.
    parts: str = ""  # Which of its settings there are, since a deleted one has no time to tell.


class Snapshot(NamedTuple):
    tree: str
    folders: dict[str, int]  # Every folder, with its permissions.
    permissions: dict[str, int]  # Those of the files that have neither 644 nor 755.
    omitted: dict[str, Omission]
    head: Head | None = None
    # The rest is in the later snapshot of a task's pair.
    moved_in: tuple[str, ...] = ()  # Files that it brought from elsewhere.
    doubts: Mapping[str, str] = {}  # The `Author` of each file that is not surely its own.
    others: Mapping[str, str] = {}  # The status of each file that somebody else changed meanwhile.
    entangled: tuple[str, ...] = ()  # Files in which some of its changes lie under another's.
    notes: tuple[str, ...] = ()

    def omits(self, path: str) -> bool:
        return any(each in self.omitted for each in lineage(path))

    def store(self, git: Git) -> str:
        """Returns its id."""
        message = json.dumps({"version": _VERSION, **self._asdict()})
        ident = git.run("commit-tree", self.tree, stdin=message.encode()).decode().strip()
        _remember(ident, self)
        return ident


def load(git: Git, ident: str) -> Snapshot:
    snapshot = _recent.pop(ident, None) or _read(git, ident)
    _remember(ident, snapshot)
    return snapshot


def _remember(ident: str, snapshot: Snapshot) -> None:
    _recent[ident] = snapshot
    if len(_recent) > _MAX_RECENT:
        del _recent[next(iter(_recent))]


def _read(git: Git, ident: str) -> Snapshot:
    try:
        stored = json.loads(git.run("cat-file", "commit", ident).partition(b"\n\n")[2])
    except GitFailed:
        raise git.damaged() from None
    if stored.pop("version") > _VERSION:
        raise WorkspaceError("This snapshot is from a newer release. Upgrade fly-supervisor.")
    stored["omitted"] = {
        path: Omission(Reason(why), stamp) for path, (why, stamp) in stored["omitted"].items()
    }
    stored["head"] = stored.get("head") and Head(*stored["head"])
    for name in ("moved_in", "entangled", "notes"):
        stored[name] = tuple(stored.get(name, ()))
    return Snapshot(**stored)
