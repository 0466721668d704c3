"""Walking the workspace, to decide what a snapshot records and what it leaves out.

Git could walk it, but it would skip nested repositories and empty folders, take files of any size,
and not say what it left out. An undo must know that, or it would take such a file for a new one.
"""

import os
import stat
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from supervisor.features.workspace.messages import WorkspaceError
from supervisor.features.workspace.worker.folder import TEMPORARY, Folder, join, lineage, split
from supervisor.features.workspace.worker.git import Git, unpack_names
from supervisor.features.workspace.worker.repositories import IgnoreRules, is_repository, top_above
from supervisor.features.workspace.worker.signature import (
    Signature,
    has_settled,
    is_seconds_old,
    signature,
)
from supervisor.features.workspace.worker.snapshot import Omission, Reason

MB = 1_000_000

_DEEPEST = 100
_MAX_LARGE_FOLDERS = 20


class Rules(NamedTuple):
    """The settings that bear on a scan."""

    ignore: list[str]
    max_file_mb: int
    max_folder_mb: int
    max_files: int
    max_snapshots_mb: int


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
    rules: IgnoreRules
    ignored: set[str] = field(default_factory=set)
    tracked: set[str] = field(default_factory=set)  # Those of `ignored` that git tracks even so.
    sorted: _Sorted | None = None
    quiet: bool = False  # Git is sure to notice a change to its files, and is faster at that.


class _TooLarge(Exception):
    """`weigh` gives a path's share in the excess, from its size."""

    def __init__(self, excess: str, scan: Scan, weigh: Callable[[int], int]) -> None:
        self.excess, self.scan, self.weigh = excess, scan, weigh


_Place = tuple[str, object, IgnoreRules]  # A folder, with the patterns and rules that it inherits.


class Scanner:
    def __init__(self, folder: Folder, git: Git, rules: Rules, max_bytes: int) -> None:
        """`max_bytes` is the room for all snapshots."""
        self._folder = folder
        self._root = str(folder.root)
        self._git = git
        self._rules = rules
        self._max_bytes = min(rules.max_folder_mb * MB, max_bytes)
        self._own_patterns = GitIgnoreSpec.from_lines(rules.ignore)
        self._ignore_rules: dict[Path, IgnoreRules] = {}
        self._listings: dict[str, _Listing] = {}
        self._known: dict[str, Signature] = {}  # The files of the last scan.
        self._large: dict[str, Signature] = {}  # Each stays left out until its entries change.
        self._outer: tuple[object, bool] = None, False

    def scan(self) -> Scan:
        """Past a limit, the folder that has grown most is left out, and the rest has an undo."""
        large = {
            path
            for path, own in self._large.items()
            if os.path.lexists(place := join(self._root, path))
            and signature(os.lstat(place)) == own
        }
        while True:
            try:
                scan = self._walk(large)
                break
            except _TooLarge as too_large:
                large.add(self._culprit(too_large, may_leave_out=len(large) < _MAX_LARGE_FOLDERS))
        self._known = scan.files
        left_out = large.intersection(scan.omitted)
        self._large = {path: signature(os.lstat(join(self._root, path))) for path in left_out}
        return scan

    def _walk(self, large: set[str]) -> Scan:
        """Go level by level, so that git is asked once for each and no ignored folder is read."""
        scan, listings = Scan(began=time.time_ns()), {}
        rules = self._rules_at_root()
        level: list[_Place] = [("", (rules, rules.patterns), rules)]
        suspects = self._suspects()
        while level:
            listed = self._list_all(level, scan, suspects)
            self._find_ignored(listed)
            level = []
            for listing in listed:
                listings[listing.path] = listing
                part = self._sorted(listing)
                scan.files |= part.files
                scan.folders[listing.path] = listing.signature[0] & 0o777
                scan.permissions |= part.permissions
                scan.omitted |= part.omitted
                scan.size += part.size
                for path in part.folders:
                    if path in large:
                        scan.omitted[path] = Omission(Reason.LARGE_FOLDER)
                    else:
                        level.append((path, listing.patterns, listing.rules))
            self._check_limits(scan, len(level))
        self._listings = listings
        del scan.folders[""]
        return scan

    def _rules_at_root(self) -> IgnoreRules:
        """A workspace that the repository around it ignores as a whole is no part of that."""
        root = self._folder.root
        rules = self._rules_of(top_above(root) or root)
        if top_above(root) in (None, root):
            return rules
        if self._outer[0] != rules.patterns:
            self._outer = rules.patterns, bool(rules.matching([""]))
        return self._rules_of(root) if self._outer[1] else rules

    def _rules_of(self, top: Path) -> IgnoreRules:
        if top not in self._ignore_rules:
            self._ignore_rules[top] = IgnoreRules(self._git, self._folder.root, top)
        self._ignore_rules[top].refresh()
        return self._ignore_rules[top]

    def _suspects(self) -> set[str]:
        """The folders in which git sees a recorded file that may have changed."""
        if not any(listing.quiet for listing in self._listings.values()):
            return set()
        changed = unpack_names(self._git.run("diff-files", "--name-only", "-z"))
        return {split(path)[0] for path in changed}

    def _list_all(self, level: list[_Place], scan: Scan, suspects: set[str]) -> list[_Listing]:
        listed = []
        for path, inherited, rules in level:
            try:
                listed.append(self._list(path, inherited, rules, scan.began, path in suspects))
            except OSError:
                if not path:
                    raise
                scan.omitted[path] = Omission(Reason.UNREADABLE)
        return listed

    def _list(
        self,
        path: str,
        inherited: object,
        rules: IgnoreRules,
        now: int,
        suspect: bool,
    ) -> _Listing:
        place, old = join(self._root, path), self._listings.get(path)
        own = signature(os.lstat(place))
        is_still = old is not None and old.quiet and not suspect and old.signature == own
        entries = old.entries if old and is_still else _entries(place)
        # No rule from outside holds in another repository.
        if path and ".git" in entries and is_repository(Path(place)):
            rules = self._rules_of(Path(place))
            inherited = rules, rules.patterns
        if old and is_still:
            ignore_file = entries.get(".gitignore") and signature(os.lstat(f"{place}/.gitignore"))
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
        listing = _Listing(path, own, entries, patterns, rules)
        if old and old.patterns == patterns and old.entries == entries and old.sorted:
            listing.ignored, listing.tracked, listing.sorted = old.ignored, old.tracked, old.sorted
            listing.quiet = _is_quiet(own, old.sorted, now)
        return listing

    def _find_ignored(self, listed: list[_Listing]) -> None:
        asked: defaultdict[IgnoreRules, dict[str, tuple[_Listing, str]]] = defaultdict(dict)
        for listing in (each for each in listed if each.sorted is None):
            old = self._listings.get(listing.path)
            if old and old.patterns != listing.patterns:
                old = None
            for name, (mode, *_) in listing.entries.items():
                if not old or name not in old.entries or old.entries[name][0] != mode:
                    if self._is_ignored_by_settings(listing, name):
                        listing.ignored.add(name)
                    else:
                        asked[listing.rules][join(listing.path, name)] = listing, name
                elif name in old.ignored:
                    listing.ignored.add(name)
        for rules, entries in asked.items():
            for path in rules.matching(list(entries)):
                listing, name = entries[path]
                listing.ignored.add(name)

    def _is_ignored_by_settings(self, listing: _Listing, name: str) -> bool:
        ending = "/" if stat.S_ISDIR(listing.entries[name][0]) else ""
        return self._own_patterns.match_file(join(listing.path, name) + ending)

    def _sorted(self, listing: _Listing) -> _Sorted:
        tracked = {
            name
            for name in listing.ignored
            if join(listing.path, name) in listing.rules.tracked
            and not self._is_ignored_by_settings(listing, name)
        }
        if listing.sorted is None or tracked != listing.tracked:
            listing.tracked, listing.quiet = tracked, False
            listing.sorted = self._sort(listing)
        return listing.sorted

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
        if name in listing.ignored and name not in listing.tracked:
            return Reason.IGNORED
        if stat.S_ISLNK(mode):  # Git refuses to record a symlink with this in its path.
            return Reason.SPECIAL if ".gitmodules" in path.lower().split("/") else None
        if stat.S_ISDIR(mode):
            return Reason.UNREADABLE if path.count("/") >= _DEEPEST else None
        if not stat.S_ISREG(mode):
            return Reason.SPECIAL
        if size > self._rules.max_file_mb * MB:
            return Reason.LARGE
        return None if os.access(f"{self._folder.root}/{path}", os.R_OK) else Reason.UNREADABLE

    def _check_limits(self, scan: Scan, unlisted: int) -> None:
        count = len(scan.files) + len(scan.folders) + len(scan.omitted) + unlisted
        if count > (most := self._rules.max_files):
            raise _TooLarge(f"{most} files and folders ([workspace] max_files)", scan, lambda _: 1)
        if scan.size > self._max_bytes:
            setting = "[workspace] max_folder_mb and max_snapshots_mb"
            raise _TooLarge(f"{self._max_bytes // MB} MB ({setting})", scan, lambda size: size)

    def _culprit(self, too_large: _TooLarge, *, may_leave_out: bool) -> str:
        """The folder that has grown by much, or else the largest."""
        scan, weights = too_large.scan, Counter[str]()
        own = dict.fromkeys((*scan.folders, *scan.omitted), too_large.weigh(0))
        own |= {path: too_large.weigh(entry[1]) for path, entry in scan.files.items()}
        grown = [p for p, entry in scan.files.items() if "/" in p and self._known.get(p) != entry]
        has_grown = 10 * sum(map(own.__getitem__, grown)) > sum(own.values())
        for path in grown if has_grown else own:
            weights.update(dict.fromkeys(lineage(path), own[path]))
        folders = [path for path in scan.folders if weights[path]]
        if not (folders and may_leave_out):
            raise WorkspaceError(
                f"The workspace holds over {too_large.excess}, and its largest part is "
                f"{weights.most_common(1)[0][0]!r}. Raise the limit, or add to .gitignore."
            )
        # Of `app` and `app/target`, it is the second if that holds nearly all of the first.
        heaviest = max(map(weights.__getitem__, folders))
        heavy = (path for path in folders if weights[path] >= 0.9 * heaviest)
        return max(heavy, key=lambda path: (path.count("/"), weights[path]))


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
