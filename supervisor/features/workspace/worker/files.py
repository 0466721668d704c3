"""Listing, reading, writing and deleting files."""

import contextlib
import errno
import hashlib
import heapq
import itertools
import os
import shutil
import stat
from collections.abc import Iterator

from supervisor.features.workspace.messages import WorkspaceError
from supervisor.features.workspace.worker.channel import Channel
from supervisor.features.workspace.worker.folder import TEMPORARY, Folder, explained, join, split
from supervisor.features.workspace.worker.git import Git
from supervisor.runtime.types import Json

_CHUNK_BYTES = 256 * 1024
_PAGE_ENTRIES = 5000
_MAX_WALKED = 50_000
_NOT_WALKED = (".git", ".venv", "node_modules", "__pycache__")
_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "symlink"}


class FileOperations:
    def __init__(self, folder: Folder, git: Git, channel: Channel) -> None:
        self._git = git
        self._folder = folder
        self._channel = channel

    def describe(self, path: str) -> Json:
        """The entry of what `path` leads to, with where that is."""
        with explained("find", path):
            real = self._folder.resolve(path)
            if (status := self._folder.status(real)) is None:
                raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
        return {**_entry(split(real)[1], status), "path": real}

    def list(self, path: str, after: str) -> Json:
        """A page of a folder's entries, by name."""
        with explained("list", path), self._opened(path) as (real, descriptor):
            names = (
                name
                for name in os.listdir(descriptor)  # noqa: PTH208
                if name > after and join(real, name) not in self._folder.hidden
            )
            page = heapq.nsmallest(_PAGE_ENTRIES + 1, names)
            entries = []
            for name in page[:_PAGE_ENTRIES]:
                with contextlib.suppress(FileNotFoundError):
                    entries.append(_entry(name, os.lstat(name, dir_fd=descriptor)))
        return {"entries": entries} | ({"next": page[-2]} if page[_PAGE_ENTRIES:] else {})

    def search(self, query: str, limit: int) -> Json:
        """The paths that have all its words. First come those whose own name has the last one."""
        words = query.casefold().split()
        own = tuple(f"{path}/" for path in self._folder.hidden)

        def rank(path: str) -> tuple[int, int, str]:
            at = split(path)[1].casefold().find(words[-1] if words else "")
            return 2 if at < 0 else min(at, 1), len(path), path

        found = {
            path
            for path in self._paths()
            if all(word in path.casefold() for word in words) and not f"{path}/".startswith(own)
        }
        return {"paths": heapq.nsmallest(limit, found, key=rank)}

    def _paths(self) -> Iterator[str]:
        """In a repository, the files that git does not ignore."""
        root, options = self._folder.root, ("-z", "--cached", "--others", "--exclude-standard")
        with contextlib.suppress(FileNotFoundError):  # There may be no git.
            if listed := self._git.ask_users(root, "ls-files", *options):
                return iter(os.fsdecode(listed).split("\0")[:-1])
        return itertools.islice(_walk(str(root)), _MAX_WALKED)

    def read(self, path: str) -> Json:
        """Reply with the file's size, and then send that many bytes."""
        with explained("read", path), self._opened(path) as (_, descriptor):
            status = os.fstat(descriptor)
            _require_file(path, status)
            executable = bool(status.st_mode & stat.S_IXUSR)
            self._channel.reply({"size": status.st_size, "executable": executable})
            self._channel.send_content(_chunks(path, descriptor, status.st_size))
        return {}

    def write(self, path: str, executable: bool) -> Json:
        """Reply once the content may come. Nothing is changed until all of it is on the disk."""
        folder = self._folder
        with explained("write", path):
            real = folder.resolve(path)
            if old := folder.status(real):
                _require_file(path, old)
            parent, name = split(real)
            temporary = TEMPORARY + os.urandom(8).hex()
            with folder.enter(folder.nearest_folder(real)) as nearest:
                try:
                    size = self._receive(nearest, temporary, old, executable)
                    with folder.enter(parent, make=True) as target:
                        # A program that has the file open would go on writing to one that is gone.
                        if not (old and _are_alike(target, name, temporary)):
                            os.rename(temporary, name, src_dir_fd=nearest, dst_dir_fd=target)
                finally:
                    with contextlib.suppress(OSError):
                        os.unlink(temporary, dir_fd=nearest)
        return {"path": real, "size": size}

    def make_folder(self, path: str) -> Json:
        real = self._folder.resolve(path)
        with explained("make the folder", path), self._folder.enter(real, make=True):
            return {"path": real, "size": 0}

    def delete(self, path: str, recursive: bool) -> Json:
        """A symlink is deleted itself, and never what it leads to."""
        real = self._folder.resolve(path, follow=False)
        if not real or self._folder.holds_hidden(real):
            what = "holds the supervisor's own files" if real else "is the workspace itself"
            raise WorkspaceError(f"Cannot delete {path or '.'!r}: it {what}.", "path_not_allowed")
        parent, name = split(real)
        with explained("delete", path), self._folder.enter(parent) as folder:
            if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                os.unlink(name, dir_fd=folder)
            elif recursive:
                shutil.rmtree(name, dir_fd=folder)
            elif self.list(real, "")["entries"]:
                message = (
                    f"The folder {path!r} is not empty. To delete it all, add ?recursive=true."
                )
                raise WorkspaceError(message, "path_conflict")
            else:
                os.rmdir(name, dir_fd=folder)
        return {"deleted": real}

    def _receive(self, folder: int, name: str, old: os.stat_result | None, executable: bool) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with os.fdopen(os.open(name, flags, 0o666, dir_fd=folder), "wb") as file:
            mode = (old or os.fstat(file.fileno())).st_mode & 0o777
            os.fchmod(file.fileno(), mode | (mode & 0o444) >> 2 if executable else mode)
            self._channel.reply({})
            file.writelines(self._channel.content())
            file.flush()
            os.fsync(file.fileno())
            return file.tell()

    @contextlib.contextmanager
    def _opened(self, path: str) -> Iterator[tuple[str, int]]:
        real = self._folder.resolve(path)
        descriptor = self._folder.open(real)
        try:
            yield real, descriptor
        finally:
            os.close(descriptor)


def _walk(root: str) -> Iterator[str]:
    for parent, folders, names in os.walk(root):
        folders[:] = (name for name in folders if name not in _NOT_WALKED)
        yield from (os.path.relpath(f"{parent}/{name}", root) for name in names)


def _entry(name: str, status: os.stat_result) -> Json:
    kind = _TYPES.get(stat.S_IFMT(status.st_mode), "other")
    return {"name": name, "type": kind, "size": status.st_size if kind == "file" else 0}


def _are_alike(folder: int, *names: str) -> bool:
    """Whether these files have one mode and one content."""
    if (
        len({(each.st_mode, each.st_size) for each in (os.stat(n, dir_fd=folder) for n in names)})
        > 1
    ):
        return False
    digests = set()
    for name in names:
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as file:  # noqa: PTH123
            digests.add(hashlib.file_digest(file, "sha256").digest())
    return len(digests) == 1


def _require_file(path: str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        what = "a folder, not a" if stat.S_ISDIR(status.st_mode) else "not a regular"
        raise WorkspaceError(f"{path or '.'!r} is {what} file.", "path_conflict")


def _chunks(path: str, descriptor: int, size: int) -> Iterator[bytes]:
    while size:
        if not (chunk := os.read(descriptor, min(size, _CHUNK_BYTES))):
            raise WorkspaceError(f"{path!r} became shorter while it was read.", "path_conflict")
        size -= len(chunk)
        yield chunk
