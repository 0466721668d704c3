"""Keeping a task's own changes apart from others', from each snapshot to the next."""

import contextlib
import stat
from collections.abc import Set

from supervisor.features.workspace.authors import Author, Window, author_of
from supervisor.features.workspace.worker.compare import Comparison, Edit, Version, store_pair
from supervisor.features.workspace.worker.folder import Folder, lineage, split
from supervisor.features.workspace.worker.git import Git, GitFailed
from supervisor.features.workspace.worker.record import Recorder
from supervisor.features.workspace.worker.snapshot import Snapshot
from supervisor.features.workspace.worker.unrecorded import unrecorded_changes
from supervisor.names import SETTINGS_FILE
from supervisor.runtime.textfile import name_some
from supervisor.runtime.types import Json


class Attribution:
    def __init__(self, folder: Folder, git: Git, recorder: Recorder) -> None:
        self._folder = folder
        self._git = git
        self._recorder = recorder

    def advance(
        self,
        task: str,
        pair: tuple[str, str],
        step: tuple[str, str],
        since: int,
        windows: list[Json],
        ending: Json | None,
    ) -> Json:
        """Return the task's `pair` once it has taken in `step`, which began at the time `since`.

        The last step has an `ending`: the task's `start` snapshot, when it `began`, the files that
        are `held` open for writing, and whether it `acted` at all.
        """
        hidden, recorder = self._folder.hidden, self._recorder
        changes = _TaskChanges(self._git, Comparison(self._git, *pair, hidden))
        happened = Comparison(self._git, *step, hidden)
        open_windows = [Window(**each) for each in windows]

        def author(path: str, is_deletion: bool) -> Author:
            return author_of(recorder.timed(path, since, is_deletion), task, open_windows)

        edits, only_permissions = changes.edits_in(happened)
        for edit in edits:
            changes.take_in(edit, author(edit.path, edit.new is None), happened.old)
        if paths := [path for path in only_permissions if author(path, False) is not Author.OTHER]:
            changes.notes.append(
                f"Only the permissions changed of {name_some(paths)}. No undo takes that back."
            )
        old, new = happened.old.folders, happened.new.folders
        for path in old.keys() ^ new.keys():
            is_own = author(path, path in old) is not Author.OTHER
            changes.take_in_folder(path, old.get(path), new.get(path), is_own)
        changes.latest = happened.new
        if ending:
            self._end(changes, **ending)
        before, after = changes.store()
        written = (path for path, _, new in changes.edits.values() if new)
        settings_files = [path for path in written if split(path)[1] == SETTINGS_FILE]
        return {"before": before, "after": after, "settings_files": settings_files}

    def _end(
        self, changes: "_TaskChanges", start: str, began: int, held: list[str], acted: bool
    ) -> None:
        changes.give_up(set(held))
        added = {path for path, old, _ in changes.edits.values() if old is None}
        changes.moved_in = tuple(self._recorder.moved_in(start, added, changes.edits.keys()))
        if acted:
            first, last, is_empty = changes.first, changes.latest, not changes.edits
            changes.notes += unrecorded_changes(
                self._folder, self._git, first, last, began, is_all=is_empty
            )


class _TaskChanges:
    """Each edit goes from the file as it would be without the task to the file as it is."""

    def __init__(self, git: Git, so_far: Comparison) -> None:
        self._git = git
        self.first, self.latest = old, new = so_far.old, so_far.new
        self.edits = {edit.path: edit for edit in (*so_far.edits, *so_far.unknown)}
        self.moved_in: tuple[str, ...] = ()
        self.notes = list(new.notes)
        self._removed = {path: old.folders[path] for path in old.folders.keys() - new.folders}
        self._made = {path: new.folders[path] for path in new.folders.keys() - old.folders}
        self._doubts, self._others = dict(new.doubts), dict(new.others)
        self._entangled = set(new.entangled)

    def edits_in(self, step: Comparison) -> tuple[list[Edit], list[str]]:
        """Git's trees miss a change of permissions. It is an edit only in the task's own files."""
        edits = {edit.path: edit for edit in (*step.edits, *step.unknown)}
        old, new, rest = step.old.permissions, step.new.permissions, []
        for path in sorted({path for path, _ in old.items() ^ new.items()} - edits.keys()):
            if path in self.edits and (now := self.edits[path].new):
                usual = 0o755 if now.mode & stat.S_IXUSR else 0o644
                edits[path] = Edit(
                    path, now, Version(stat.S_IFREG | new.get(path, usual), now.blob)
                )
            else:
                rest.append(path)
        return list(edits.values()), rest

    def take_in(self, edit: Edit, author: Author, before: Snapshot) -> None:
        path, earlier = edit.path, self.edits.get(edit.path)
        is_whole = earlier is not None and earlier.new == edit.old
        if author is Author.OTHER:
            self._list_as_others(edit)
            if earlier and is_whole and (base := self._without_the_task(earlier, edit.new)):
                self.edits[path] = Edit(path, base, edit.new)
            return
        if earlier and is_whole:
            self.edits[path] = Edit(path, earlier.old, edit.new)
        elif before.omits(path):  # Nobody knows what it held, so it must not count as new.
            self._list_as_others(edit)
            return
        else:
            self.edits[path] = edit
            self._entangled |= {path} if earlier else set()
        if author is not Author.OWN and self._doubts.get(path) != Author.SHARED:
            self._doubts[path] = author

    def take_in_folder(self, path: str, old: int | None, new: int | None, is_own: bool) -> None:
        """`old` and `new` are its permissions."""
        if new is not None:
            if self._removed.pop(path, None) is None and is_own:
                self._made[path] = new
        elif old is not None and self._made.pop(path, None) is None and is_own:
            self._removed[path] = old

    def give_up(self, held: Set[str]) -> None:
        """A file that no edit named, and that a program still writes, is that program's."""
        if paths := sorted(held & self._doubts.keys() & self.edits.keys()):
            for path in paths:
                self._list_as_others(self.edits.pop(path))
            self.notes.append(
                f"When it ended, a program had these open for writing: {name_some(paths)}. "
                "No undo touches them."
            )

    def store(self) -> tuple[str, str]:
        edits = _that_fit_a_tree([edit for edit in self.edits.values() if edit.old != edit.new])
        paths = {edit.path for edit in edits}
        new = self.latest._replace(
            folders=self._made,
            moved_in=self.moved_in,
            doubts={path: author for path, author in self._doubts.items() if path in paths},
            others=self._others,
            entangled=tuple(sorted(self._entangled)),
            notes=tuple(dict.fromkeys(self.notes)),
        )
        return store_pair(self._git, self.first._replace(folders=self._removed), new, edits)

    def _list_as_others(self, edit: Edit) -> None:
        earlier = self._others.pop(edit.path, edit.status)
        if earlier != "added":
            self._others[edit.path] = "modified" if edit.new else "deleted"
        elif edit.new:
            self._others[edit.path] = "added"

    def _without_the_task(self, own: Edit, theirs: Version | None) -> Version | None:
        """Somebody's later version of a file, less the task's edit. None if they conflict."""
        if not (own.old and own.new and theirs):
            return None
        mode = own.old.mode if theirs.mode == own.new.mode else theirs.mode
        if theirs.blob == own.new.blob:
            return Version(mode, own.old.blob)
        versions = {"theirs": theirs, "common": own.new, "first": own.old}
        if not all(stat.S_ISREG(each.mode) for each in versions.values()):
            return None
        with contextlib.ExitStack() as stack, contextlib.suppress(GitFailed):
            read = stack.enter_context(self._git.blobs())
            files = [self._git.repository / f"merge-{name}" for name in versions]
            for file, version in zip(files, versions.values(), strict=True):
                stack.callback(file.unlink, missing_ok=True)
                file.write_bytes(read(version.blob))
            merged = self._git.run("merge-file", "--stdout", *map(str, files))
            blob = self._git.run("hash-object", "-w", "--stdin", stdin=merged)
            return Version(mode, blob.decode().strip())
        return None


def _that_fit_a_tree(edits: list[Edit]) -> list[Edit]:
    """Drop each file in whose place somebody else has since made a folder that the task used."""
    old = {above for edit in edits if edit.old for above in lineage(edit.path)[1:]}
    new = {above for edit in edits if edit.new for above in lineage(edit.path)[1:]}
    return [e for e in edits if not ((e.old and e.path in old) or (e.new and e.path in new))]
