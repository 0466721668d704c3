"""The workspace's folder, and the ways into it that cannot lead out."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from supervisor.features.workspace.messages import WorkspaceError

TEMPORARY = ".supervisor-tmp-"  # The name of a file that is still being written starts so.

_ENTER = os.O_DIRECTORY | os.O_NOFOLLOW | getattr(os, "O_PATH", os.O_RDONLY)
_CODES = {
    errno.ENOENT: "not_found",
    errno.ENAMETOOLONG: "bad_request",
    errno.EILSEQ: "bad_request",
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "path_not_allowed"),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "disk_full"),
    **dict.fromkeys(
        (errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ELOOP, errno.ENXIO), "path_conflict"
    ),
}


class Folder:
    """Paths are relative to `root`, with `/` between their parts. The root itself is ``""``."""

    def __init__(self, root: str, hidden: Iterable[str]) -> None:
        self.root = Path(os.path.realpath(root))
        places = {Path(os.path.realpath(path)) for path in hidden} | {
            Path(os.path.realpath(Path(path).parent), Path(path).name) for path in hidden
        }
        self.hidden = {
            str(place.relative_to(self.root)) for place in places if self.root in place.parents
        }

    def resolve(self, given: str, *, follow: bool = True) -> str:
        """The path that `given` leads to. With `follow`, that is also through a last symlink."""
        if "\0" in given:
            raise WorkspaceError("A path cannot hold a NUL character.", "bad_request")
        place = self.root / given
        if follow or place.name == ".." or place == self.root:
            place = Path(os.path.realpath(place))
        else:
            place = Path(os.path.realpath(place.parent), place.name)
        if place == self.root:
            return ""
        if self.root not in place.parents:
            raise WorkspaceError(
                f"{given!r} leads out of the workspace. Give a path inside {self.root}.",
                "path_not_allowed",
            )
        path = str(place.relative_to(self.root))
        if any(self._is_same(each, own) for own in self.hidden for each in lineage(path)):
            raise WorkspaceError(
                f"{given!r} is the supervisor's own, and no part of the workspace.",
                "path_not_allowed",
            )
        return path

    def holds_hidden(self, path: str) -> bool:
        return any(self._is_same(path, each) for own in self.hidden for each in lineage(own))

    @contextlib.contextmanager
    def enter(self, path: str, *, make: bool = False) -> Iterator[int]:
        """A descriptor of a folder. No symlink is followed, not even one that was just made."""
        descriptor = os.open(self.root, _ENTER)
        try:
            for name in filter(None, path.split("/")):
                if make:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(name, dir_fd=descriptor)
                outer, descriptor = descriptor, os.open(name, _ENTER, dir_fd=descriptor)
                os.close(outer)
            yield descriptor
        finally:
            os.close(descriptor)

    def status(self, path: str) -> os.stat_result | None:
        """What is at `path` itself, or None if nothing is."""
        parent, name = split(path)
        try:
            with self.enter(parent) as folder:
                return os.stat(name or ".", dir_fd=folder, follow_symlinks=False)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def nearest_folder(self, path: str) -> str:
        """The deepest folder above `path` that exists."""
        for above in lineage(path)[1:]:
            if (status := self.status(above)) and stat.S_ISDIR(status.st_mode):
                return above
        return ""

    def open(self, path: str) -> int:
        """Open for reading. A FIFO does not block this, so look at what was opened."""
        parent, name = split(path)
        with self.enter(parent) as folder:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
            return os.open(name or ".", flags, dir_fd=folder)

    def _is_same(self, one: str, other: str) -> bool:
        """A file has other names too: its hard links, and on some disks any letter case."""
        with contextlib.suppress(OSError):
            if os.path.samestat((self.root / one).lstat(), (self.root / other).lstat()):
                return True
        return one == other


def split(path: str) -> tuple[str, str]:
    """The path of the folder, and the name in it."""
    parent, _, name = path.rpartition("/")
    return parent, name


def join(parent: str, name: str) -> str:
    return f"{parent}/{name}" if parent else name


def lineage(path: str) -> list[str]:
    """`path`, and then each folder above it but the root."""
    paths = []
    while path:
        paths.append(path)
        path = split(path)[0]
    return paths


@contextlib.contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    """Turn the system's refusal into ours, which names the path."""
    try:
        yield
    except OSError as error:
        message = f"Cannot {verb} {path or '.'!r}: {error.strerror}."
        raise WorkspaceError(message, _CODES.get(error.errno or 0, "workspace_failed")) from None
