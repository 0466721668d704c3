"""What differs between two snapshots. Nothing is said to differ that either of them left out."""

import stat
from collections import defaultdict
from collections.abc import Set
from typing import NamedTuple, Self

from supervisor.agent.workspace.messages import name_some
from supervisor.agent.workspace.worker.folder import lineage
from supervisor.agent.workspace.worker.git import Git, unpack_names
from supervisor.agent.workspace.worker.snapshot import Reason, Snapshot, load
from supervisor.runtime.types import Json

_MOST_FILES = 10_000
_WHY = {
    Reason.IGNORED: "ignored",
    Reason.LARGE: "over the size limit for a file ([workspace] max_file_mb)",
    Reason.REPOSITORY: "a repository's own data",
    Reason.SPECIAL: "not a regular file",
    Reason.UNREADABLE: "not readable",
}


class Version(NamedTuple):
    """A file or a symlink, as one snapshot has it."""

    mode: int
    blob: str


class Edit(NamedTuple):
    path: str
    old: Version | None
    new: Version | None

    @property
    def status(self) -> str:
        return "modified" if self.old and self.new else "added" if self.new else "deleted"


class Comparison:
    """`hidden` names the supervisor's own files, which an earlier run may have recorded."""

    def __init__(self, git: Git, old: str, new: str, hidden: Set[str]) -> None:
        self._hidden = hidden
        self.old, self.new = load(git, old), load(git, new)
        self.edits: list[Edit] = []
        self.unknown: list[str] = []  # These are in one tree, and were left out of the other.
        fields = unpack_names(git.run("diff-tree", "-r", "-z", self.old.tree, self.new.tree))
        for head, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_blob, new_blob, _ = head[1:].split()
            if self._is_known(path):
                before = _version(self.old, path, old_mode, old_blob)
                self.edits.append(Edit(path, before, _version(self.new, path, new_mode, new_blob)))
            else:
                self.unknown.append(path)

    def for_undo(self) -> Self:
        """Drop the edits to files that were moved in, since nothing could put those back."""
        kept = {*self.old.moved_in, *self.new.moved_in}
        self.edits = [edit for edit in self.edits if edit.path not in kept]
        return self

    def folders_only_in(self, one: Snapshot, other: Snapshot) -> list[str]:
        """Outer folders come before the folders in them."""
        return sorted(filter(self._is_known, one.folders.keys() - other.folders.keys()))

    def summary(self) -> Json:
        files = [{"path": edit.path, "status": edit.status} for edit in self.edits[:_MOST_FILES]]
        notes = [
            f"Left out, as {_WHY[reason]}: {name_some(paths)}. No undo takes back a change there."
            for reason, paths in self._changed_unseen().items()
        ]
        if self.new.moved_in:
            notes.append(
                f"Moved here from a place that no undo restores: {name_some(self.new.moved_in)}. "
                "An undo leaves such a file where it is."
            )
        if len(self.edits) > _MOST_FILES:
            notes.append(f"Of {len(self.edits)} files, the first {_MOST_FILES} are listed.")
        return {"files": files, "notes": notes}

    def _is_known(self, path: str) -> bool:
        is_omitted = self.old.omits(path) or self.new.omits(path)
        return not is_omitted and self._hidden.isdisjoint(lineage(path))

    def _changed_unseen(self) -> dict[Reason, list[str]]:
        """What was left out and is known to have changed. An ignored file's coming is no news."""
        old, new, found = self.old, self.new, defaultdict(list)
        lost = {*self.unknown, *old.folders}
        for path in sorted(old.omitted.keys() | new.omitted.keys()):
            before, after = old.omitted.get(path), new.omitted.get(path)
            omission = after or before
            assert omission is not None
            is_news = before or omission.reason is not Reason.IGNORED or path in lost
            if before != after and is_news:
                found[omission.reason].append(path)
        return found


def _version(snapshot: Snapshot, path: str, git_mode: str, blob: str) -> Version | None:
    mode = int(git_mode, 8)
    if path in snapshot.permissions:
        mode = stat.S_IFREG | snapshot.permissions[path]
    return Version(mode, blob) if mode else None
