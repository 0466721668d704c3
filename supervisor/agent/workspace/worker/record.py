"""Taking snapshots, and freeing the space of those that are no longer kept."""

import contextlib
from collections import deque
from typing import NamedTuple

from supervisor.agent.workspace.messages import WorkspaceError
from supervisor.agent.workspace.worker import births
from supervisor.agent.workspace.worker.folder import Folder
from supervisor.agent.workspace.worker.git import Git, GitFailed, pack_names, unpack_names
from supervisor.agent.workspace.worker.scan import Rules, Scan, Scanner
from supervisor.agent.workspace.worker.signature import (
    Signature,
    has_settled,
    in_same_second,
    inode,
    unsure,
)
from supervisor.agent.workspace.worker.snapshot import Snapshot
from supervisor.runtime.types import Json

_STARTS_KEPT = 8


class _Start(NamedTuple):
    """What is remembered of a snapshot that an interaction may have begun with."""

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
        self._starts: deque[_Start] = deque(maxlen=_STARTS_KEPT)

    def record(self, since: str | None, is_start: bool) -> Json:
        """With `since`, the snapshot also names the files that were moved in after that start."""
        began = births.now()
        scan, snapshot, ident = self._take()
        if is_start:
            self._starts.append(_Start(ident, began, snapshot, scan.files))
        elif since and (moved_in := self._moved_in(scan, snapshot, since)):
            ident = snapshot._replace(moved_in=moved_in).store(self._git)
        return {"snapshot": ident}

    def prune(self, keep: list[str]) -> Json:
        listed = self._git.run("cat-file", "--batch-check", stdin="\n".join(keep).encode())
        present = [line.split()[0] for line in listed.decode().splitlines() if " commit " in line]
        self._last = None
        self._git.run("prune", "--expire=now", "--", *present)
        return {}

    def _moved_in(self, scan: Scan, snapshot: Snapshot, since: str) -> list[str]:
        """Old files that an undo could not put back where they came from, and so must leave."""
        start = next((each for each in reversed(self._starts) if each.ident == since), None)
        if start is None:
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
            if not start.snapshot.omits(path)
            and births.born_before(self._folder.root / path, start.began)
        }
        strangers = {path for path, source in sources.items() if source is None}
        return [
            path
            for path, source in sources.items()
            if source is None or source in strangers or snapshot.omits(source)
        ]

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
            if scanner is None or not (self._git.repository / "index").exists():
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
        self._git.prepare()
        self._indexed = dict.fromkeys(unpack_names(self._git.run("ls-files", "-z")))
        self._last = None
        return Scanner(self._folder, self._git, self._rules)

    def _store(self, scan: Scan) -> tuple[Snapshot, str]:
        if self._update_index(scan.files, scan.began) or self._last is None:
            tree = self._git.run("write-tree").decode().strip()
        else:
            tree = self._last[0].tree
        snapshot = Snapshot(tree, scan.folders, scan.permissions, scan.omitted, [])
        if self._last is None or self._last[0] != snapshot:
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
            indexed[path] = files[path] if has_settled(files[path], began) else unsure(files[path])
        return True
