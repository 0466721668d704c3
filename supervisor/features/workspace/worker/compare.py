"""What differs between two snapshots, as a list and as a patch that `git apply` takes.

Nothing is said to differ that either of them left out.
"""

import stat
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from functools import partial
from typing import NamedTuple, Self

from supervisor.features.workspace.worker.folder import lineage
from supervisor.features.workspace.worker.git import Git, GitFailed, pack_names, unpack_names
from supervisor.features.workspace.worker.snapshot import Reason, Snapshot, load
from supervisor.runtime.patches import DIFF, MAX_FILES, make_patch
from supervisor.runtime.textfile import name_some
from supervisor.runtime.types import Json

_NEVER_IN_A_PATH = frozenset({"", ".", "..", ".git"})
_WHY = {
    Reason.IGNORED: "ignored",
    Reason.LARGE: "over the size limit for a file ([workspace] max_file_mb)",
    Reason.LARGE_FOLDER: "too large a folder ([workspace] max_folder_mb, max_files)",
    Reason.REPOSITORY: "a repository's own data",
    Reason.SPECIAL: "not a regular file",
    Reason.UNREADABLE: "not readable",
}
_AS_BINARY = ("-c", "diff.snapshot.binary=true")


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
        self.unknown: list[Edit] = []  # These are in one tree, and were left out of the other.
        for head, path in _differences(git, self.old.tree, self.new.tree):
            old_mode, new_mode, old_blob, new_blob, _ = head[1:].split()
            before = _version(self.old, path, old_mode, old_blob)
            edit = Edit(path, before, _version(self.new, path, new_mode, new_blob))
            (self.edits if self.is_known(path) else self.unknown).append(edit)

    def for_undo(self) -> Self:
        """Drop the edits to files that were moved in, since nothing could put those back."""
        kept = {*self.old.moved_in, *self.new.moved_in}
        self.edits = [edit for edit in self.edits if edit.path not in kept]
        return self

    def folders_only_in(self, one: Snapshot, other: Snapshot) -> list[str]:
        """Outer folders come before the folders in them."""
        return sorted(filter(self.is_known, one.folders.keys() - other.folders.keys()))

    def is_known(self, path: str) -> bool:
        if not _NEVER_IN_A_PATH.isdisjoint(path.lower().split("/")):
            return False  # No scan records such a path, but state can come from a stranger.
        is_omitted = self.old.omits(path) or self.new.omits(path)
        return not is_omitted and self._hidden.isdisjoint(lineage(path))

    def summary(self) -> Json:
        new = self.new
        files = [
            {"path": edit.path, "status": edit.status}
            | ({new.doubts[edit.path]: True} if edit.path in new.doubts else {})
            for edit in self.edits
        ]
        others = [
            {"path": path, "status": status}
            for path, status in sorted(new.others.items())
            if self.is_known(path)
        ]
        notes = [
            f"Left out, as {_WHY[reason]}: {name_some(paths)}. No undo takes back a change there."
            for reason, paths in self.changed_unseen().items()
        ]
        if new.moved_in:
            notes.append(
                f"Moved here from a place that no undo restores: {name_some(new.moved_in)}. "
                "An undo leaves such a file where it is."
            )
        if new.entangled:
            notes.append(
                f"Somebody else changed lines that it had changed, in {name_some(new.entangled)}. "
                "An undo goes back only to their version."
            )
        if (count := max(len(files), len(others))) > MAX_FILES:
            notes.append(f"Of {count} files, the first {MAX_FILES} are listed.")
        listed = {"files": files[:MAX_FILES], "others": others[:MAX_FILES]}
        return {**listed, "notes": [*notes, *new.notes]}

    def changed_unseen(self) -> dict[Reason, list[str]]:
        """What the snapshots show to have changed among what they left out."""
        old, new, found = self.old, self.new, defaultdict(list)
        for path in sorted(old.omitted.keys() | new.omitted.keys()):
            before, after = old.omitted.get(path), new.omitted.get(path)
            omission = after or before
            assert omission is not None
            if before != after:
                found[omission.reason].append(path)
        return found


def store_pair(git: Git, old: Snapshot, new: Snapshot, edits: Iterable[Edit]) -> tuple[str, str]:
    """Store two snapshots like `old` and `new`, whose trees hold only what `edits` change."""
    edits = list(edits)
    before = _store_with(git, old, {edit.path: edit.old for edit in edits if edit.old})
    return before, _store_with(git, new, {edit.path: edit.new for edit in edits if edit.new})


def tree_of(git: Git, files: Mapping[str, Version]) -> str:
    (git.repository / "draft-index").unlink(missing_ok=True)
    run = partial(git.run, index="draft-index")
    if files:
        lines = (f"{each.mode:o} {each.blob}\t{path}" for path, each in files.items())
        run("update-index", "-z", "--index-info", stdin=pack_names(lines))
    return run("write-tree", "--missing-ok").decode().strip()


def _store_with(git: Git, like: Snapshot, files: Mapping[str, Version]) -> str:
    permissions = {
        path: mode & 0o777
        for path, (mode, _) in files.items()
        if stat.S_ISREG(mode) and mode & 0o777 not in (0o644, 0o755)
    }
    return like._replace(tree=tree_of(git, files), permissions=permissions).store(git)


def _differences(git: Git, old: str, new: str) -> Iterable[tuple[str, str]]:
    try:
        fields = unpack_names(git.run("diff-tree", "-r", "-z", old, new)) if old != new else []
    except GitFailed:
        raise git.damaged() from None
    return zip(fields[::2], fields[1::2], strict=True)


def _version(snapshot: Snapshot, path: str, git_mode: str, blob: str) -> Version | None:
    mode = int(git_mode, 8)
    if path in snapshot.permissions:
        mode = stat.S_IFREG | snapshot.permissions[path]
    return Version(mode, blob) if mode else None


def patch_of(git: Git, comparison: Comparison) -> tuple[bytes, list[str]]:
    trees = _trees_of_known_edits(git, comparison)
    return make_patch(
        lambda as_binary: git.stream(*(_AS_BINARY if as_binary else ()), *DIFF, *trees)
    )


def _trees_of_known_edits(git: Git, comparison: Comparison) -> tuple[str, str]:
    if not comparison.unknown:
        return comparison.old.tree, comparison.new.tree
    before = tree_of(git, {path: old for path, old, _ in comparison.edits if old})
    return before, tree_of(git, {path: new for path, _, new in comparison.edits if new})
