"""Walking the workspace, to decide what a snapshot records and what it leaves out.

Git could walk it, but it would skip nested repositories and empty folders, take files of any size,
and not say what it left out. An undo must know that, or it would take such a file for a new one.
"""

import contextlib
import os
import stat
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from supervisor.agent.workspace.messages import WorkspaceError
from supervisor.agent.workspace.worker.folder import TEMPORARY, Folder, join, split
from supervisor.agent.workspace.worker.git import Git, pack_names, unpack_names
from supervisor.agent.workspace.worker.signature import (
    Signature,
    has_settled,
    is_seconds_old,
    signature,
)
from supervisor.agent.workspace.worker.snapshot import Omission, Reason

_MB = 1_000_000
_DEEPEST = 100


class Rules(NamedTuple):
    """The settings that bear on a scan."""

    ignore: list[str]
    max_file_mb: int
    max_folder_mb: int
    max_files: int


@dataclass
class Scan:
    files: dict[str, Signature] = field(default_factory=dict)
    folders: dict[str, int] = field(default_factory=dict)  # Each has its permissions.
    omitted: dict[str, Omission] = field(default_factory=dict)
    permissions: dict[str, int] = field(default_factory=dict)
    size: int = 0
    began: int = 0


@dataclass
class _Sorted:
    """One folder's entries, by what becomes of them."""

    files: dict[str, Signature] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    omitted: dict[str, Omission] = field(default_factory=dict)
    permissions: dict[str, int] = field(default_factory=dict)
    size: int = 0


@dataclass
class _Listing:
    """One folder's entries. It is kept for the next scan, which then asks git about few of them."""

    path: str
    signature: Signature
    entries: dict[str, Signature]
    patterns: object  # This differs whenever an ignore file that bears on the folder has changed.
    ignored: set[str] = field(default_factory=set)
    sorted: _Sorted | None = None
    quiet: bool = False  # Git is sure to notice a change to its files, and is faster at that.


class Scanner:
    def __init__(self, folder: Folder, git: Git, rules: Rules) -> None:
        self._folder = folder
        self._root = str(folder.root)
        self._git = git
        self._rules = rules
        self._ignore_files = [git.users_ignore_file(), folder.root / ".git/info/exclude"]
        self._patterns: bytes | None = None
        self._listings: dict[str, _Listing] = {}

    def scan(self) -> Scan:
        """Go level by level, so that git is asked once for each and no ignored folder is read."""
        scan, listings = Scan(began=time.time_ns()), {}
        level: list[tuple[str, object]] = [("", self._load_patterns())]
        suspects = self._suspects()
        while level:
            listed = self._list_all(level, scan, suspects)
            self._find_ignored(listed)
            level = []
            for listing in listed:
                listings[listing.path] = listing
                listing.sorted = part = listing.sorted or self._sort(listing)
                scan.files |= part.files
                scan.folders[listing.path] = listing.signature[0] & 0o777
                scan.permissions |= part.permissions
                scan.omitted |= part.omitted
                scan.size += part.size
                level += ((path, listing.patterns) for path in part.folders)
                self._check_limits(scan)
        self._listings = listings
        del scan.folders[""]
        return scan

    def _load_patterns(self) -> bytes:
        sources = [os.fsencode("\n".join(self._rules.ignore)), *map(_read, self._ignore_files)]
        if (patterns := b"\n".join(sources)) != self._patterns:
            (self._git.repository / "info" / "exclude").write_bytes(patterns)
            self._patterns = patterns
        return patterns

    def _suspects(self) -> set[str]:
        """The folders in which git sees a recorded file that may have changed."""
        if not any(listing.quiet for listing in self._listings.values()):
            return set()
        changed = unpack_names(self._git.run("diff-files", "--name-only", "-z"))
        return {split(path)[0] for path in changed}

    def _list_all(
        self, level: list[tuple[str, object]], scan: Scan, suspects: set[str]
    ) -> list[_Listing]:
        listed = []
        for path, inherited in level:
            try:
                listed.append(self._list(path, inherited, scan.began, path in suspects))
            except OSError:
                if not path:
                    raise
                scan.omitted[path] = Omission(Reason.UNREADABLE)
        return listed

    def _list(self, path: str, inherited: object, now: int, suspect: bool) -> _Listing:
        place, old = join(self._root, path), self._listings.get(path)
        own = signature(os.lstat(place))
        if old and old.quiet and not suspect and old.signature == own:
            ignore_file = old.entries.get(".gitignore") and signature(
                os.lstat(f"{place}/.gitignore")
            )
            if old.patterns == (inherited, ignore_file):
                return old
        entries = _entries(place)
        for name in (".gitignore", ".gitattributes"):
            if name in entries and stat.S_ISFIFO(entries[name][0]):
                raise WorkspaceError(f"git would wait for ever on the FIFO {join(path, name)!r}.")
        ignore_file = entries.get(".gitignore")
        patterns = (
            (inherited, ignore_file)
            if not ignore_file or has_settled(ignore_file, now)
            else object()
        )
        listing = _Listing(path, own, entries, patterns)
        if old and old.patterns == patterns and old.entries == entries and old.sorted:
            listing.ignored, listing.sorted = old.ignored, old.sorted
            listing.quiet = _is_quiet(own, old.sorted, now)
        return listing

    def _find_ignored(self, listed: list[_Listing]) -> None:
        asked: dict[str, tuple[_Listing, str]] = {}
        for listing in (each for each in listed if each.sorted is None):
            old = self._listings.get(listing.path)
            if old and old.patterns != listing.patterns:
                old = None
            for name, (mode, *_) in listing.entries.items():
                if not old or name not in old.entries or old.entries[name][0] != mode:
                    # The ./ keeps git from reading a name that starts with a colon as magic.
                    asked[f"./{join(listing.path, name)}"] = listing, name
                elif name in old.ignored:
                    listing.ignored.add(name)
        if asked:
            command = ("check-ignore", "--no-index", "-z", "--stdin")
            for path in unpack_names(self._git.run(*command, stdin=pack_names(asked), ok=1)):
                listing, name = asked[path]
                listing.ignored.add(name)

    def _sort(self, listing: _Listing) -> _Sorted:
        part = _Sorted()
        for name, entry in listing.entries.items():
            path = join(listing.path, name)
            if path in self._folder.hidden or name.startswith(TEMPORARY):
                continue
            mode, size, modified, *_ = entry
            if reason := self._why_omitted(listing, name, path):
                stamp = f"{size} {modified}" if reason in (Reason.LARGE, Reason.UNREADABLE) else ""
                part.omitted[path] = Omission(reason, stamp)
            elif stat.S_ISDIR(mode):
                part.folders.append(path)
            else:
                part.files[path] = entry
                part.size += size
                if stat.S_ISREG(mode) and mode & 0o777 not in (0o644, 0o755):
                    part.permissions[path] = mode & 0o777
        return part

    def _why_omitted(self, listing: _Listing, name: str, path: str) -> Reason | None:
        mode, size, *_ = listing.entries[name]
        if name.lower() == ".git":
            return Reason.REPOSITORY
        if name in listing.ignored:
            return Reason.IGNORED
        if stat.S_ISLNK(mode):  # Git refuses to record a symlink with this in its path.
            return Reason.SPECIAL if ".gitmodules" in path.lower().split("/") else None
        if stat.S_ISDIR(mode):
            return Reason.UNREADABLE if path.count("/") >= _DEEPEST else None
        if not stat.S_ISREG(mode):
            return Reason.SPECIAL
        if size > self._rules.max_file_mb * _MB:
            return Reason.LARGE
        return None if os.access(f"{self._folder.root}/{path}", os.R_OK) else Reason.UNREADABLE

    def _check_limits(self, scan: Scan) -> None:
        rules = self._rules
        if len(scan.files) + len(scan.folders) + len(scan.omitted) > rules.max_files:
            excess = f"{rules.max_files} files and folders ([workspace] max_files)"
            weights = Counter(
                path.split("/")[0] for path in (*scan.files, *scan.folders, *scan.omitted)
            )
        elif scan.size > rules.max_folder_mb * _MB:
            excess = f"{rules.max_folder_mb} MB ([workspace] max_folder_mb)"
            weights = Counter()
            for path, (_, size, *_) in scan.files.items():
                weights[path.split("/")[0]] += size
        else:
            return
        raise WorkspaceError(
            f"The workspace holds over {excess}, and its largest part is "
            f"{weights.most_common(1)[0][0]!r}. Raise the limit, or add to .gitignore."
        )


def _entries(place: str) -> dict[str, Signature]:
    entries = {}
    folder = os.open(place, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for name in os.listdir(folder):  # noqa: PTH208
            try:  # noqa: SIM105
                entries[name] = signature(os.lstat(name, dir_fd=folder))
            except FileNotFoundError:
                pass
    finally:
        os.close(folder)
    return entries


def _is_quiet(own: Signature, part: _Sorted, now: int) -> bool:
    """Git knows only the files that it has recorded, and compares their times by the second."""
    unwatched = any(omission.stamp for omission in part.omitted.values())
    return not unwatched and all(
        is_seconds_old(entry, now) for entry in (own, *part.files.values())
    )


def _read(file: Path) -> bytes:
    with contextlib.suppress(OSError):
        if file.is_file():
            return file.read_bytes()
    return b""
