"""Which files a sandbox has, as bwrap's options. Everything here blocks.

Nothing is there unless it is named. bwrap follows symbolic links with our rights, so no link that
the agent could have made is ever followed here, and none is left in its way.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from supervisor.runtime.folders import remove
from supervisor.runtime.users import User

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys"),
    *("/snap", "/nix/store", "/gnu/store", "/var/lib/dpkg", "/var/lib/rpm"),
    "/var/cache/fontconfig",
)
# Root could read these, and so could an agent that root has started.
_ROOTS_SECRETS = ("/etc/*shadow*", "/etc/ssh/*_key", "/etc/ssl/private")
_MAX_LINKS = 40
# For folders inside our private one. With `[agent] user` they are that user's, and the first
# process, a root who cannot override modes, may have to go through them to reach its script.
PASSABLE = 0o711


class _Mount(NamedTuple):
    # A private folder is the sandbox's own, and is shown at another path than it has outside.
    kind: Literal["read", "write", "private", "hide", "link", "memory"]
    source: Path | None = None


class Mounts:
    """`changeable` are all the folders that any sandbox can write. `homes` are never shown."""

    def __init__(self, changeable: Iterable[Path], homes: Iterable[Path], user: User | None):
        self._changeable = list(changeable)
        self._homes = list(homes)
        self._user = user
        self._mounts: dict[Path, _Mount] = {}
        self._hidden: list[Path] = []
        for folder in filter(None, (self.resolve(Path(each)) for each in _SYSTEM)):
            self._mounts[folder] = _Mount("read", folder)
        for pattern in _ROOTS_SECRETS if os.geteuid() == 0 and not user else ():
            self._hidden += Path("/").glob(pattern[1:])

    def is_changeable(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in self._changeable)

    def is_vacant(self, path: Path) -> bool:
        """Whether nothing is at it, above it or below it."""
        return not any(m.is_relative_to(path) or path.is_relative_to(m) for m in self._mounts)

    def resolve(self, path: Path) -> Path | None:
        """Where `path` leads, with the same way made inside. None if it leads nowhere, or if the
        agent could have chosen where."""
        reached, links = Path("/"), dict[Path, Path]()
        ahead, followed = list(reversed(path.absolute().parts[1:])), 0
        while ahead:
            step = reached.parent if (name := ahead.pop()) == ".." else reached / name
            if not os.path.islink(step):  # noqa: PTH114
                reached = step
            elif (followed := followed + 1) > _MAX_LINKS or self.is_changeable(reached):
                return None
            else:
                links[step] = target = step.readlink()
                reached = Path("/") if target.is_absolute() else reached
                ahead += reversed(target.relative_to(target.anchor).parts)
        if not os.path.exists(reached):  # noqa: PTH110
            return None
        self._mounts = {link: _Mount("link", to) for link, to in links.items()} | self._mounts
        return reached

    def show(self, path: Path, *, at: Path | None = None, writable: bool = False) -> Path | None:
        """Return where it really is, if it can be shown."""
        real = self.resolve(path)
        if real is None or any(home.is_relative_to(real) for home in self._homes):
            return None
        if writable or at or not self.is_changeable(real):
            known = self._mounts.get(at or real)
            if writable or not (known and known.kind == "write"):
                self._mounts[at or real] = _Mount("write" if writable else "read", real)
        return real

    def show_anyway(self, path: Path) -> None:
        """Like `show`, even if it is in a folder that another sandbox can write."""
        if real := self.resolve(path):
            self.show(real, at=real)

    def protect(self, path: Path) -> None:
        """Make a part of a writable folder read-only."""
        if is_plain(path):
            self._mounts[path] = _Mount("read", path)

    def private(self, source: Path | None, at: Path) -> None:
        """With no `source`, it is in memory."""
        self._mounts[at] = _Mount("private" if source else "memory", source)

    def hide(self, paths: Iterable[Path]) -> None:
        self._hidden += (Path(os.path.realpath(path)) for path in paths)

    def options(self) -> list[str]:
        """This prepares the private folders, in which no sandbox may be running."""
        for path in filter(os.path.exists, self._hidden):
            if path not in self._mounts and self._kind_above(path) in ("read", "write"):
                self._mounts[path] = _Mount("hide")
        self._pin_folders()
        options, last = ["--dev", "/dev", "--proc", "/proc"], ["--remount-ro", "/"]
        for path, (kind, source) in sorted(self._mounts.items()):
            above = self._kind_above(path)
            is_there = above in ("read", "write")
            if is_there and (kind == "link" or (kind, source) == (above, path) == ("read", path)):
                continue
            if above == "private":
                self._make_room(path, kind, source)
            elif not is_there:  # Some versions of bwrap would let only root enter these.
                options += ["--dir", str(path.parent)]
            if kind == "link":
                options += () if above == "private" else ("--symlink", str(source), str(path))
            elif source:
                options += ["--ro-bind" if kind == "read" else "--bind", str(source), str(path)]
            elif kind == "hide" and not path.is_dir():
                options += ["--ro-bind", os.devnull, str(path)]
            else:
                options += ("--perms", "1777") if self._user and kind == "memory" else ()
                options += ["--tmpfs", str(path)]
                last += ("--remount-ro", str(path)) if kind == "hide" else ()
        return options + last

    def _above(self, path: Path) -> Iterator[Path]:
        """The mounts that hold it, the nearest first."""
        return (each for each in path.parents if self._mounts.get(each, ("link",))[0] != "link")

    def _kind_above(self, path: Path) -> str | None:
        return next((self._mounts[each].kind for each in self._above(path)), None)

    def _pin_folders(self) -> None:
        """A mount moves with a folder above it that is renamed. A mount cannot be renamed."""
        for path, (kind, _) in list(self._mounts.items()):
            if kind != "link" and self._kind_above(path) == "write":
                top = next(self._above(path))
                between = path.parents[: path.parents.index(top)]
                self._mounts |= {each: _Mount("write", each) for each in between}

    def _make_room(self, path: Path, kind: str, source: Path | None) -> None:
        """Make the place for a mount in a private folder, whatever the agent has left there."""
        top = next(self._above(path))
        place = self._mounts[top].source
        assert place is not None
        *folders, name = path.relative_to(top).parts
        for each in folders:
            place = self._replace(place / each, is_folder=True)
        if kind == "link":
            remove(place / name)
            (place / name).symlink_to(str(source))
        else:
            self._replace(place / name, is_folder=source is None or source.is_dir())

    def _replace(self, place: Path, *, is_folder: bool) -> Path:
        if place.is_symlink() or not (place.is_dir() if is_folder else place.is_file()):
            remove(place)
            place.mkdir() if is_folder else place.touch()
        if is_folder:
            place.chmod(place.stat().st_mode | PASSABLE)
        if self._user:
            os.chown(place, self._user.uid, self._user.gid)
        return place


def is_plain(path: Path) -> bool:
    """Whether it is there, with no symbolic link on the way."""
    return os.path.exists(path) and os.path.realpath(path) == str(path)  # noqa: PTH110
