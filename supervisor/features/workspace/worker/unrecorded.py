"""Naming what changed during a task and is in no snapshot: ignored files, and git's own data."""

import contextlib
import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from supervisor.features.workspace.worker.folder import Folder
from supervisor.features.workspace.worker.git import Git, unpack_names
from supervisor.features.workspace.worker.repositories import SETTINGS, data_folder_of, top_above
from supervisor.features.workspace.worker.snapshot import Head, Reason, Snapshot
from supervisor.runtime.textfile import name_some

_MAX_LOOKS = 10_000
_HISTORY = ("objects", "refs", "packed-refs")
_ROOMS = (Reason.IGNORED, Reason.LARGE_FOLDER)


def unrecorded_changes(
    folder: Folder, git: Git, first: Snapshot, last: Snapshot, began: int, *, is_all: bool
) -> list[str]:
    """Notes on the time since `began`. `is_all` says that no recorded file has changed."""
    notes = list(_moves_of_head(first.head, last.head))
    kept = {path: each for path, each in last.omitted.items() if first.omitted.get(path) == each}
    places = [folder.root / path for path, each in kept.items() if each.reason in _ROOMS]
    places += (folder.root / path for path in folder.hidden if path.endswith(".toml"))
    data = data_folder_of(git, folder.root) if last.head else None
    if data:
        notes += _pushes(data, began)
        places += (data / name for name in (*SETTINGS, *(() if notes else _HISTORY)))
    for path in (path for path, each in kept.items() if each.reason is Reason.REPOSITORY):
        if folder.root / path != data:
            places += (folder.root / path / name for name in (*SETTINGS, *_HISTORY))
    if last.head and top_above(folder.root) != folder.root:  # The rest of a larger repository.
        outside = git.ask_users(folder.root, "ls-files", "-z", "--", ":(top)", ":(exclude).")
        places += (folder.root / path for path in unpack_names(outside)[:_MAX_LOOKS])
    gone = [path for path in first.omitted.keys() - kept if not os.path.lexists(folder.root / path)]
    if first.head and last.head:
        gone += (
            f".git/{name}" for name in {*first.head.parts.split()} - {*last.head.parts.split()}
        )
    if gone:
        notes.append(f"Deleted while it ran, and in no snapshot: {name_some(sorted(gone))}.")
    changed, unread = (
        sorted(os.path.relpath(place, folder.root) for place in found)
        for found in _changed_since(places, began)
    )
    if changed:
        notes.append(
            f"Changed while it ran, and in no snapshot: {name_some(changed)}. "
            "No undo takes back a change there."
        )
    if unread and is_all and not notes:
        notes.append(f"In no snapshot, and too large to search for changes: {name_some(unread)}.")
    return notes


def describe(head: Head) -> str:
    commit = head.commit[:8] or "no commit"
    return f"{head.branch!r} at {commit}" if head.branch else commit


def _moves_of_head(old: Head | None, new: Head | None) -> Iterator[str]:
    if old is None or (new and old[:2] == new[:2]):
        return
    if new is None or (old.commit and not new.commit and old.branch == new.branch):
        yield f"Git can no longer read HEAD, which was {describe(old)}. No undo repairs .git."
    else:
        yield (
            f"While it ran, HEAD moved from {describe(old)} to {describe(new)}. "
            "That stands, with any commit: an undo changes only files."
        )


def _pushes(data: Path, began: int) -> Iterator[str]:
    logs, pushed = data / "logs/refs/remotes", []
    for log in logs.rglob("*"):
        with contextlib.suppress(OSError, ValueError, IndexError):
            if log.is_file() and log.stat().st_ctime_ns >= began:
                entries = (line.split(b"\t") for line in log.read_bytes().splitlines())
                times = (
                    int(who.split()[-2]) for who, *why in entries if why == [b"update by push"]
                )
                pushed += [str(log.relative_to(logs))] if max(times) >= began // 10**9 else []
    if pushed:
        yield f"While it ran, commits were pushed to {name_some(sorted(pushed))}. That stands."


def _changed_since(places: Iterable[Path], moment: int) -> tuple[set[Path], set[Path]]:
    """Those of `places` with a change in them, and those that were not read to their end.

    Each has its turn, so that a large one does not use up the looks of a small one.
    """
    changed: set[Path] = set()
    walks = deque((place, _change_times(place)) for place in places)
    for _ in range(_MAX_LOOKS + 2 * len(walks)):
        if not walks:
            break
        place, times = walks.popleft()
        if (time := next(times, None)) is not None:
            changed.add(place) if time >= moment else walks.append((place, times))
    return changed, {place for place, _ in walks}


def _change_times(place: Path) -> Iterator[int]:
    paths = deque([str(place)])
    while paths:
        try:
            status = os.lstat(path := paths.popleft())
            yield status.st_ctime_ns
            # Git's objects never change, so there the times of their folders tell all.
            if stat.S_ISDIR(status.st_mode) and not path[:-2].endswith(".git/objects/"):
                paths += (f"{path}/{name}" for name in os.listdir(path))  # noqa: PTH208
        except OSError:
            continue
