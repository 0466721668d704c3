"""Running a child as another user, and making sure that this user cannot reach into us."""

import contextlib
import ctypes
import functools
import os
import pwd
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from supervisor.runtime.errors import SettingsError

_PATHS_AT_ONCE = 2000  # More might not fit on one command line.
_MAX_LINKS = 40  # Linux follows no more than these in one path.
# This shell script runs as the user, so the kernel says what it may write. What it owns counts too,
# since an owner can give itself that right.
_WRITABLE = (
    'for path; do if [ -w "$path" ] || [ -O "$path" ]; then printf "%s\\0" "$path"; fi; done'
)


class User(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str

    def for_popen(self) -> dict[str, Any]:
        groups = os.getgrouplist(self.name, self.gid)
        return {"user": self.uid, "group": self.gid, "extra_groups": groups}

    @contextlib.contextmanager
    def looking(self) -> Iterator[None]:
        """Within this block, this one thread opens files as the user."""
        libc = ctypes.CDLL(None)
        gid, uid = libc.setfsgid(self.gid), libc.setfsuid(self.uid)
        try:
            yield
        finally:
            libc.setfsuid(uid)
            libc.setfsgid(gid)


def become(identity: dict[str, Any] | None) -> None:
    """Make this process another user's for good. `identity` is from `User.for_popen`."""
    if identity:
        os.setgroups(identity["extra_groups"])
        os.setgid(identity["group"])
        os.setuid(identity["user"])


def find_user(name: str) -> User:
    try:
        entry = pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except KeyError:
        raise SettingsError(f"user: there is no user {name!r}. Make it with useradd.") from None
    if entry.pw_uid == 0:
        raise SettingsError(f"user: {name!r} is root, which nothing contains. Name another.")
    if sys.platform != "linux" or os.geteuid() != 0:
        raise SettingsError(f"user: to run programs as {name!r}, run as root, on Linux.")
    return User(entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir)


def give_folder(folder: Path, user: User) -> None:
    """Make `folder` for `user`. Nothing in it is touched: the user may have planted links."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(folder):
            folder.mkdir(mode=0o700)
            os.chown(folder, user.uid, user.gid, follow_symlinks=False)
    except OSError as error:
        raise SettingsError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    if not _writable([folder], user):
        raise SettingsError(f"The user {user.name} cannot write its folder {folder}. Use chown.")


def refuse_reach(user: User, ours: Iterable[Path]) -> None:
    """Raise if `user` could change one of `ours`, or put another in its place."""
    if path := first_within_reach(user, ours):
        raise SettingsError(
            f"The user {user.name} can write {path}, and so change the supervisor's settings, "
            "state or code. Take that right away, or move them elsewhere."
        )


def first_within_reach(user: User, paths: Iterable[Path]) -> Path | None:
    """A file or folder through which `user` could change, replace or create one of `paths`."""
    guarded = _with_link_targets({path.absolute() for path in paths})
    above = {parent for path in guarded for parent in path.parents}
    # In a sticky folder like /tmp, a user can add entries, but cannot replace another's.
    with_gaps = {path.parent for path in guarded | above if not os.path.lexists(path)}
    for path in _writable(sorted(guarded | above), user):
        status = path.stat()
        sticky = status.st_mode & stat.S_ISVTX and status.st_uid != user.uid
        if not sticky or path in guarded or path in with_gaps:
            return path
    # The owner of a symbolic link can replace it, even in a sticky folder.
    links = (path for path in sorted(guarded | above) if os.path.islink(path))
    return next((link for link in links if link.lstat().st_uid == user.uid), None)


def _with_link_targets(paths: set[Path]) -> set[Path]:
    """Adds each step of the way along symbolic links, since any one of them could be changed."""
    is_link = functools.cache(os.path.islink)
    found, newest = set(paths), paths
    for _ in range(_MAX_LINKS):
        newest = {
            link.parent / link.readlink() / path.relative_to(link)
            for path in newest
            for link in [each for each in (path, *path.parents) if is_link(each)][-1:]
        } - found
        found |= newest
    return found


def _writable(paths: list[Path], user: User) -> list[Path]:
    listed = b""
    for start in range(0, len(paths), _PATHS_AT_ONCE):
        some = map(str, paths[start : start + _PATHS_AT_ONCE])
        command = ["/bin/sh", "-c", _WRITABLE, "sh", *some]
        listed += subprocess.check_output(command, env={}, cwd="/", **user.for_popen())
    return [Path(os.fsdecode(path)) for path in listed.split(b"\0") if path]
