"""A snapshot as it is stored: a commit with no parent, whose message says what its tree cannot."""

import json
from enum import StrEnum
from typing import NamedTuple

from supervisor.agent.workspace.messages import WorkspaceError
from supervisor.agent.workspace.worker.folder import lineage
from supervisor.agent.workspace.worker.git import Git, GitFailed

_VERSION = 1


class Reason(StrEnum):
    IGNORED = "ignored"
    LARGE = "large"
    REPOSITORY = "repository"
    SPECIAL = "special"
    UNREADABLE = "unreadable"


class Omission(NamedTuple):
    """Why something that existed was not recorded. If it is a file, `stamp` changes with it."""

    reason: Reason
    stamp: str = ""


class Snapshot(NamedTuple):
    tree: str
    folders: dict[str, int]  # Every folder, with its permissions.
    permissions: dict[str, int]  # Those of the files that have neither 644 nor 755.
    omitted: dict[str, Omission]
    moved_in: list[str]  # Files that the interaction which ends here brought from elsewhere.

    def omits(self, path: str) -> bool:
        return any(each in self.omitted for each in lineage(path))

    def store(self, git: Git) -> str:
        """Returns its id."""
        message = json.dumps({"version": _VERSION, **self._asdict()})
        return git.run("commit-tree", self.tree, stdin=message.encode()).decode().strip()


def load(git: Git, ident: str) -> Snapshot:
    try:
        stored = json.loads(git.run("cat-file", "commit", ident).partition(b"\n\n")[2])
    except GitFailed:
        raise git.damaged() from None
    if stored["version"] > _VERSION:
        raise WorkspaceError("This snapshot is from a newer release. Upgrade fly-supervisor.")
    omitted = {
        path: Omission(Reason(why), stamp) for path, (why, stamp) in stored["omitted"].items()
    }
    return Snapshot(
        stored["tree"], stored["folders"], stored["permissions"], omitted, stored["moved_in"]
    )
