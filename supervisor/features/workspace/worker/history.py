"""The requests that are about two snapshots: their diff, and going from one to the other."""

import os
import shlex
from collections.abc import Set

from supervisor.features.workspace.authors import Author
from supervisor.features.workspace.messages import WorkspaceError
from supervisor.features.workspace.worker.channel import Channel
from supervisor.features.workspace.worker.compare import (
    Comparison,
    patch_of,
    store_pair,
)
from supervisor.features.workspace.worker.folder import Folder, lineage
from supervisor.features.workspace.worker.git import Git
from supervisor.features.workspace.worker.repositories import head_of
from supervisor.features.workspace.worker.restore import USE_EXCEPT, Restoration, is_made
from supervisor.features.workspace.worker.snapshot import Head, Snapshot
from supervisor.features.workspace.worker.unrecorded import describe
from supervisor.runtime.textfile import name_some
from supervisor.runtime.types import Json


class HistoryOperations:
    def __init__(self, folder: Folder, git: Git, channel: Channel) -> None:
        self._folder = folder
        self._git = git
        self._channel = channel

    def diff(self, old: str, new: str, undo: tuple[str, str] | None) -> Json:
        """Reply with the summary, and then send the patch. `undo` is the pair that took it back."""
        comparison = self._compare(old, new)
        summary = comparison.summary()
        undone = {edit.path for edit in self._compare(*undo).edits} if undo else ()
        for file in summary["files"]:
            file |= {"undone": True} if file["path"] in undone else {}
        patch, lacks = patch_of(self._git, comparison)
        if lacks:
            summary |= {"truncated": True, "notes": [*summary["notes"], *lacks]}
        self._channel.reply(summary)
        self._channel.send_content([patch])
        return {}

    def plan(self, old: str, new: str, excepted: list[str], held: list[str]) -> Json:
        """The pair of snapshots that takes back the pair `old` and `new`, if that can be done.

        It leaves out the paths in `excepted`, and the files in `held`, which a program is writing.
        """
        done, back = self._compare(old, new), self._compare(new, old).for_undo()
        self._refuse_on_another_branch(done.old.head, done.new.head)
        left_out = {os.path.normpath(path) for path in excepted}
        known = {each for edit in done.edits for each in lineage(edit.path)}
        if unknown := sorted(left_out - known - done.new.others.keys()):
            raise WorkspaceError(
                f"Nothing was undone: it did not change {name_some(unknown)}. Name a path as its "
                "diff does, from the top of the workspace."
            )
        busy = sorted({edit.path for edit in back.edits}.intersection(held))
        left_out.update(busy)
        edits = [edit for edit in back.edits if left_out.isdisjoint(lineage(edit.path))]
        if shared := [e.path for e in edits if done.new.doubts.get(e.path) == Author.SHARED]:
            raise WorkspaceError(
                f"Nothing was undone, as other work that ran at the time may have changed "
                f"{name_some(shared)}. {USE_EXCEPT}"
            )
        edits = [e for e in edits if not is_made(self._folder, e)]
        if done.edits and not edits and not (busy or done.new.moved_in):
            raise WorkspaceError(
                "There is nothing to undo: each file is left out, or is as it was."
            )
        before, after = store_pair(
            self._git,
            _only_folders(back.old, back.folders_only_in(back.old, back.new), left_out),
            _only_folders(back.new, back.folders_only_in(back.new, back.old), left_out),
            edits,
        )
        undo = self._compare(before, after)
        Restoration(self._folder, self._git, undo).check()
        notes = done.summary()["notes"]
        if busy:
            notes.append(f"Left alone, as a running program writes them: {name_some(busy)}.")
        files, paths = undo.summary()["files"], [edit.path for edit in edits]
        return {"before": before, "after": after, "files": files, "paths": paths, "notes": notes}

    def restore(self, old: str, new: str) -> Json:
        """Go from `old` to `new`. If this fails, it has changed nothing."""
        comparison = self._compare(old, new).for_undo()
        restoration = Restoration(self._folder, self._git, comparison)
        try:
            restoration.stage()
        except (WorkspaceError, OSError):
            restoration.discard()
            raise
        left = restoration.commit()
        if not left:
            return {"notes": []}
        restoration.discard()
        return {"notes": [f"Left alone, as changed meanwhile or not writable: {name_some(left)}."]}

    def _refuse_on_another_branch(self, first: Head | None, last: Head | None) -> None:
        """The files that a switch has replaced would come back as edits to the wrong branch."""
        if not (first and last) or first.commit in ("", last.commit):
            return
        if first.branch and first.branch == last.branch:
            return
        now = head_of(self._git, self._folder.root)
        if now and (now.branch or now.commit) != (first.branch or first.commit):
            way = shlex.quote(first.branch) if first.branch else f"--detach {first.commit[:12]}"
            raise WorkspaceError(
                f"Nothing was undone, as HEAD moved from {describe(first)} to {describe(last)} "
                f"while it ran. Go back with `git switch {way}`, and then undo what is left."
            )

    def _compare(self, old: str, new: str) -> Comparison:
        if not (self._git.repository / "HEAD").exists():  # State that was moved has only objects.
            self._git.prepare()
        return Comparison(self._git, old, new, self._folder.hidden)


def _only_folders(snapshot: Snapshot, paths: list[str], left_out: Set[str]) -> Snapshot:
    kept = (path for path in paths if left_out.isdisjoint(lineage(path)))
    return Snapshot(snapshot.tree, {path: snapshot.folders[path] for path in kept}, {}, {})
