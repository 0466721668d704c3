"""Taking snapshots, and freeing the space of those that are no longer kept."""

import contextlib
import time
from collections import deque
from collections.abc import Set
from typing import NamedTuple

from supervisor.features.workspace.authors import NEVER, FileChange, file_time
from supervisor.features.workspace.messages import WorkspaceError
from supervisor.features.workspace.worker.folder import Folder, lineage
from supervisor.features.workspace.worker.git import (
    Git,
    GitFailed,
    clear_damage,
    pack_names,
    size_limit,
    size_on_disk,
    unpack_names,
)
from supervisor.features.workspace.worker.repositories import head_of
from supervisor.features.workspace.worker.scan import MB, Rules, Scan, Scanner
from supervisor.features.workspace.worker.signature import (
    TICK,
    Signature,
    born_before,
    force_rescan,
    has_settled,
    in_same_second,
    inode,
)
from supervisor.features.workspace.worker.snapshot import Reason, Snapshot
from supervisor.runtime.types import Json

_STARTS_KEPT = 8
_SECOND = 10**9
_BLOCK = 4096
_OVERHEAD = 16 * _BLOCK  # About what a snapshot takes besides its files.


class _Taken(NamedTuple):
    """What is remembered of a snapshot."""

    ident: str
    began: int
    snapshot: Snapshot
    files: dict[str, Signature]


class Recorder:
    """Remembers what git's index holds, so that git hears only of what has changed."""

    def __init__(self, folder: Folder, git: Git, rules: Rules) -> None:
        self._folder = folder
        self._git = git
        self._rules = rules
        self._scanner: Scanner | None = None
        self._indexed: dict[str, Signature | None] = {}  # None is for a file not yet looked at.
        self._last: tuple[Snapshot, str] | None = None
        self._latest: _Taken | None = None
        self._starts: deque[_Taken] = deque(maxlen=_STARTS_KEPT)  # Interactions began with these.
        self._folder_times: dict[str, int | None] = {}
        self._limit = rules.max_snapshots_mb * MB
        self._size = NEVER  # Of the repository. It is overestimated, until it reaches the limit.

    def record(self, is_start: bool) -> Json:
        began, now = file_time(), time.time_ns()
        scan, snapshot, ident = self._take()
        self._latest, self._folder_times = _Taken(ident, began, snapshot, scan.files), {}
        if is_start:
            self._starts.append(self._latest)
        if self._size > self._limit:
            self._size = size_on_disk(self._git.repository)
        large = [path for path, (why, _) in scan.omitted.items() if why is Reason.LARGE_FOLDER]
        return {"snapshot": ident, "began": now, "large": large, "full": self._size > self._limit}

    def prune(self, keep: list[str]) -> Json:
        listed = self._git.run("cat-file", "--batch-check", stdin="\n".join(keep).encode())
        present = [line.split()[0] for line in listed.decode().splitlines() if " commit " in line]
        self._last = None
        self._git.run("prune", "--expire=now", "--", *present)
        self._size = size_on_disk(self._git.repository)
        return {"full": self._size > self._limit}

    def timed(self, path: str, since: int, is_deletion: bool) -> FileChange:
        """When `path` came to be as the latest snapshot has it, which was after `since`."""
        entry = self._latest.files.get(path) if self._latest else None
        if entry and since <= entry[3] <= time.time_ns() and entry[3] % _SECOND:
            # If it has changed since the scan, git may have read either content.
            return FileChange(path, entry[3], max(entry[3], self._time_of(path) or 0))
        # It is gone, or came with its folder, or its disk keeps no fine times. Then the last change
        # of the folder above, or of any above a file that is there, is the latest it can have been.
        times = [at for each in (*lineage(path), "") if (at := self._time_of(each)) is not None]
        latest = max(times[:1] if is_deletion else times, default=0)
        is_telling = latest >= since - TICK and latest % _SECOND
        return FileChange(path, since - TICK, latest if is_telling else NEVER, is_deletion)

    def moved_in(self, since: str, added: Set[str], changed: Set[str]) -> list[str]:
        """Old files that an undo could not put back where they came from, and so must leave.

        The undo is of a task that has `changed` some files, and `added` some of those.
        """
        start = next((each for each in reversed(self._starts) if each.ident == since), None)
        if start is None or (scan := self._latest) is None:
            return []
        old = start.files
        new = [
            path
            for path, entry in scan.files.items()
            if path not in old or inode(old[path]) != inode(entry)
        ]
        recorded = {inode(entry): path for path, entry in old.items()} if new else {}
        sources = {
            path: recorded.get(inode(scan.files[path]))
            for path in new
            if not start.snapshot.omits(path) and born_before(self._folder.root / path, start.began)
        }
        strangers = {path for path, source in sources.items() if source is None}
        return [
            path
            for path, source in sources.items()
            if path in changed
            if source is None
            or source in strangers
            or scan.snapshot.omits(source)
            or (path in added and source not in changed and source not in scan.files)
        ]

    def _time_of(self, path: str) -> int | None:
        if path not in self._folder_times:
            self._folder_times[path] = None
            with contextlib.suppress(OSError):
                self._folder_times[path] = (self._folder.root / path).lstat().st_ctime_ns
        return self._folder_times[path]

    def _take(self) -> tuple[Scan, Snapshot, str]:
        """Git fails if a file vanishes under it, or its index is damaged, so it has three tries."""
        try:
            return self._try()
        except GitFailed as first:
            with contextlib.suppress(GitFailed):
                return self._try()
            (self._git.repository / "index").unlink(missing_ok=True)
            with contextlib.suppress(GitFailed):
                return self._try()
            raise first from None

    def _try(self) -> tuple[Scan, Snapshot, str]:
        scanner, self._scanner = self._scanner, None  # After a failure, nothing is remembered.
        try:
            is_whole = (self._git.repository / "index").exists() and not self._git.has_met_damage
            if scanner is None or not is_whole:
                scanner = self._start_afresh()
            scan = scanner.scan()
            snapshot, ident = self._store(scan)
        except OSError as error:
            raise WorkspaceError(
                f"Cannot use {error.filename or self._git.repository}: {error.strerror}."
            ) from None
        self._scanner = scanner
        return scan, snapshot, ident

    def _start_afresh(self) -> Scanner:
        git = self._git
        git.prepare()
        present = clear_damage(git.repository, read_all=git.has_met_damage)
        git.has_met_damage = False
        entries = [line.split("\t", 1) for line in unpack_names(git.run("ls-files", "-s", "-z"))]
        if not all(head.split()[1] in present for head, _ in entries):
            (git.repository / "index").unlink()
            entries = []
        self._indexed = dict.fromkeys(path for _, path in entries)
        self._last = None
        self._limit = size_limit(git.repository, self._rules.max_snapshots_mb * MB)
        return Scanner(self._folder, git, self._rules, self._limit)

    def _store(self, scan: Scan) -> tuple[Snapshot, str]:
        if self._update_index(scan.files, scan.began) or self._last is None:
            tree = self._git.run("write-tree").decode().strip()
        else:
            tree = self._last[0].tree
        head = head_of(self._git, self._folder.root)
        snapshot = Snapshot(tree, scan.folders, scan.permissions, scan.omitted, head)
        if self._last is None or self._last[0] != snapshot:
            self._size += _OVERHEAD + 16 * (len(scan.folders) + len(scan.omitted))
            self._last = snapshot, snapshot.store(self._git)
        return self._last

    def _update_index(self, files: dict[str, Signature], began: int) -> bool:
        """Returns whether there was anything to tell git."""
        indexed = self._indexed
        if files == indexed:
            return False
        changed = [path for path, entry in files.items() if indexed.get(path) != entry]
        gone = list(indexed.keys() - files.keys())
        # Git compares times by the second. It reads a file again for sure once it has forgotten it.
        forget = gone + [path for path in changed if in_same_second(indexed.get(path), files[path])]
        if forget:
            self._git.run(
                "update-index", "--force-remove", "-z", "--stdin", stdin=pack_names(forget)
            )
        if changed:
            command = ("update-index", "--add", "--replace", "-z", "--stdin")
            self._git.run(*command, stdin=pack_names(changed))
        for path in gone:
            del indexed[path]
        for path in changed:
            self._size += files[path][1] + _BLOCK
            indexed[path] = (
                files[path] if has_settled(files[path], began) else force_rescan(files[path])
            )
        return True
