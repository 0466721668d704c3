"""Making a comparison's edits in the workspace, which is how an undo is done.

A file is removed or replaced only if the repository holds the very bytes that it has now. All new
content is on the disk before the first file changes, and each file changes in one step. So work
that is cut off leaves every file old or new, and running it again finishes it.
"""

import contextlib
import os
import stat
from collections.abc import Callable

from supervisor.features.workspace.messages import WorkspaceError
from supervisor.features.workspace.worker.compare import Comparison, Edit, Version
from supervisor.features.workspace.worker.folder import (
    TEMPORARY,
    Folder,
    explained,
    join,
    lineage,
    split,
)
from supervisor.features.workspace.worker.git import Git, blob_id, file_id
from supervisor.runtime.textfile import name_some

USE_EXCEPT = "To undo any other files, leave these out (`--except`)."

_SOMETHING_ELSE = Version(0, "")


class Restoration:
    def __init__(self, folder: Folder, git: Git, comparison: Comparison) -> None:
        self._folder = folder
        self._git = git
        self._comparison = comparison
        self._seen: dict[str, object] = {}  # Each file's signature from when it was read.
        self._staged: dict[str, str] = {}  # Where each file's new content waits.
        self._leaving = {edit.path for edit in comparison.edits if edit.new is None}

    def check(self) -> None:
        """Raise unless every edit can be made."""
        edits = self._comparison.edits
        if changed := [edit.path for edit in edits if not self._fits(edit)]:
            raise WorkspaceError(
                f"Nothing was undone, because of later changes to {name_some(changed)}. "
                f"Take those back first. {USE_EXCEPT}"
            )
        places = {self._folder.nearest_folder(edit.path) for edit in edits}
        read_only = [
            place or "."
            for place in sorted(places)
            if not os.access(self._folder.root / place, os.W_OK)
        ]
        if read_only:
            raise WorkspaceError(f"Nothing was undone: cannot write in {name_some(read_only)}.")

    def stage(self) -> None:
        """Put the new content beside its place, for each edit that is still to be made."""
        self.discard()
        with self._git.blobs() as read:
            for edit in self._comparison.edits:
                if not self._fits(edit):
                    continue
                if edit.old:
                    read(edit.old.blob)  # Without it, this could not be taken back in turn.
                if edit.new:
                    with explained("restore", edit.path):
                        self._write(edit.path, edit.new, read)

    def commit(self) -> list[str]:
        """Make the edits that were staged. Returns the paths that are not as they should be."""
        comparison = self._comparison
        for path in self._leaving:
            self._attempt(self._remove, path)
        for path in reversed(comparison.folders_only_in(comparison.old, comparison.new)):
            self._attempt(self._remove_empty_folder, path)
        made = comparison.folders_only_in(comparison.new, comparison.old)
        made = [path for path in made if self._attempt(self._make_folder, path)]
        for path in self._staged:
            self._attempt(self._put_in_place, path)
        for path in reversed(made):
            self._attempt(self._set_permissions, path)
        return [edit.path for edit in comparison.edits if not is_made(self._folder, edit)]

    def discard(self) -> None:
        """Remove what is still staged, also by an earlier run that was killed."""
        for edit in self._comparison.edits:
            for above in (*lineage(edit.path)[1:], "") if edit.new else ():
                with contextlib.suppress(OSError), self._folder.enter(above) as folder:
                    os.unlink(_staging_name(edit.path), dir_fd=folder)

    def _fits(self, edit: Edit) -> bool:
        try:
            seen = self._signature(edit.path)
            if _current(self._folder, edit.path) != edit.old:
                return False
            if not self._has_room(edit.path):
                return False
        except OSError:
            return False
        self._seen[edit.path] = seen
        return True

    def _has_room(self, path: str) -> bool:
        """Whether all that stands in the way of a file at `path` is going to be removed."""
        if any(each in self._folder.hidden for each in lineage(path)):
            return False
        for above in lineage(path)[1:]:
            status = self._folder.status(above)
            if status and not stat.S_ISDIR(status.st_mode) and above not in self._leaving:
                return False
        status = self._folder.status(path)
        return not (status and stat.S_ISDIR(status.st_mode)) or self._will_be_gone(path)

    def _will_be_gone(self, path: str) -> bool:
        if not stat.S_ISDIR((self._folder.root / path).lstat().st_mode):
            return path in self._leaving
        inside = (join(path, each.name) for each in (self._folder.root / path).iterdir())
        return path in self._comparison.old.folders and all(map(self._will_be_gone, inside))

    def _signature(self, path: str) -> object:
        status = self._folder.status(path)
        if status is None or stat.S_ISDIR(status.st_mode):
            return None
        # The ctime is no part of this, since removing another hard link to the file sets it.
        return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino

    def _is_untouched(self, path: str) -> bool:
        return path in self._seen and self._seen[path] == self._signature(path)

    def _write(self, path: str, version: Version, read: Callable[[str], bytes]) -> None:
        place, name = self._folder.nearest_folder(path), _staging_name(path)
        content = read(version.blob)
        with self._folder.enter(place) as folder:
            if stat.S_ISLNK(version.mode):
                os.symlink(content, name, dir_fd=folder)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with os.fdopen(os.open(name, flags, 0o600, dir_fd=folder), "wb") as file:
                    file.write(content)
                    file.flush()
                    os.fchmod(file.fileno(), version.mode & 0o777)
                    os.fsync(file.fileno())
        self._staged[path] = place

    def _attempt(self, step: Callable[[int, str, str], None], path: str) -> bool:
        """One step that fails does not stop the others. `commit` reports what it left undone."""
        parent, name = split(path)
        make = step in (self._make_folder, self._put_in_place)
        try:
            with self._folder.enter(parent, make=make) as folder:
                step(folder, name, path)
        except OSError:
            return False
        return True

    def _remove(self, folder: int, name: str, path: str) -> None:
        if self._is_untouched(path):
            os.unlink(name, dir_fd=folder)

    def _remove_empty_folder(self, folder: int, name: str, path: str) -> None:
        os.rmdir(name, dir_fd=folder)

    def _make_folder(self, folder: int, name: str, path: str) -> None:
        os.mkdir(name, self._comparison.new.folders[path] | 0o700, dir_fd=folder)

    def _set_permissions(self, folder: int, name: str, path: str) -> None:
        os.chmod(name, self._comparison.new.folders[path], dir_fd=folder)

    def _put_in_place(self, folder: int, name: str, path: str) -> None:
        if self._is_untouched(path):
            with self._folder.enter(self._staged[path]) as place:
                os.rename(_staging_name(path), name, src_dir_fd=place, dst_dir_fd=folder)


def is_made(folder: Folder, edit: Edit) -> bool:
    with contextlib.suppress(OSError):
        return _current(folder, edit.path) == edit.new
    return False


def _current(folder: Folder, path: str) -> Version | None:
    """The file or symlink at `path`. A folder counts as nothing."""
    status = folder.status(path)
    if status is None or stat.S_ISDIR(status.st_mode):
        return None
    if stat.S_ISLNK(status.st_mode):
        return Version(stat.S_IFLNK, blob_id(os.readlink(bytes(folder.root / path))))  # noqa: PTH115
    if not stat.S_ISREG(status.st_mode):
        return _SOMETHING_ELSE
    with os.fdopen(folder.open(path), "rb") as file:
        return Version(stat.S_IFREG | status.st_mode & 0o777, file_id(file, status.st_size))


def _staging_name(path: str) -> str:
    return TEMPORARY + blob_id(os.fsencode(path))
