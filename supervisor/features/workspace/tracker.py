"""Following the running tasks from snapshot to snapshot, to keep each one's changes apart.

A snapshot is taken whenever a window opens or closes. What it finds changed goes to the task in
whose window that happened, by the rules in `authors`.
"""

import asyncio
import contextlib
import dataclasses
import json
import os
import time
from collections.abc import AsyncIterator, Container, Iterable, Iterator
from pathlib import Path

from supervisor.features.workspace.archive import Archive, Change
from supervisor.features.workspace.authors import NEVER, Window, file_time
from supervisor.features.workspace.messages import WorkspaceError
from supervisor.features.workspace.open_files import held_for_writing
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.tasks import in_thread, uninterrupted
from supervisor.runtime.types import Json

_HEARTBEAT_SECONDS = 1.0  # After a crash, a window counts as open for two of these.
_IDLE_SHARE = 0.05  # While the agent only thinks, snapshots take at most this share of the time.
_PROMPT = 100_000_000  # A snapshot so soon after a window opened shows what came before it.
_CUT_OFF = "It was cut off, as when the supervisor is killed. These are its changes until then."


@dataclasses.dataclass
class _Task:
    change: Change
    start: str  # The snapshot with which it began, and when.
    began: int
    snapshot: str  # The latest that it has taken in, and when.
    since: int
    has_acted: bool = False
    settings_files: list[str] = dataclasses.field(default_factory=list)


class Tracker:
    """`begin`, `finish`, `recover` and `catch_up` need the archive's turn."""

    def __init__(self, archive: Archive, root: Path) -> None:
        self._archive = archive
        self._root = root
        self._tasks: dict[str, _Task] = {}
        self._windows: list[Window] = []
        self._due = asyncio.Event()
        self._next_idle_snapshot = 0.0

    def snapshots(self) -> Iterator[str]:
        for task in self._tasks.values():
            yield from filter(None, (task.snapshot, task.change.before, task.change.after))

    def paths_of(self, names: Iterable[str]) -> list[str]:
        """Where the names lead in the workspace, through a last symlink and not."""
        root, paths = Path(os.path.realpath(self._root)), set()
        for place in (root / name for name in names):
            for real in (place.parent, place.name), (place,):
                with contextlib.suppress(ValueError, OSError):
                    paths.add(str(Path(os.path.realpath(real[0]), *real[1:]).relative_to(root)))
        return sorted(paths - {"."})

    def open(self, window: Window) -> Window:
        self._windows.append(window)
        if window.task in self._tasks:
            self._tasks[window.task].has_acted = True
        self._due.set()
        return window

    def ask_for_snapshot(self) -> None:
        self._due.set()

    def close(self, window: Window) -> None:
        window.ended = time.time_ns()
        self._due.set()
        self._forget_old_windows()

    def discard(self, window: Window) -> None:
        """Nothing can have been written in it after all."""
        self._windows[:] = [each for each in self._windows if each is not window]

    @contextlib.contextmanager
    def window(self, task: str | None, names: list[str] | None) -> Iterator[None]:
        window = self.open(Window(task, file_time(), names=names))
        try:
            yield
        finally:
            self.close(window)

    @contextlib.asynccontextmanager
    async def by_operator(self, path: str | None) -> AsyncIterator[None]:
        """What the block does to `path`, or with None to any file, is no task's work."""
        if path is None:
            await self.checkpoint()
        with self.window(None, None if path is None else self.paths_of([path])):
            yield
        await self.checkpoint()

    async def checkpoint(self, ident: str | None = None) -> None:
        """Return once that task, or with none each, has taken in all that has happened."""
        if self._tasks:
            await uninterrupted(self._checkpoint(ident))

    async def keep_up(self, ident: str) -> None:
        """Take the snapshots that are due while a task runs, until this is cancelled."""
        while ident in self._tasks:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_HEARTBEAT_SECONDS):
                    await self._due.wait()
            await uninterrupted(self._keep_up(ident))

    async def begin(self, change: Change, *, is_one_command: bool) -> list[str]:
        """Returns the folders that are too large to be recorded. Raises `SupervisorError`."""
        try:
            taken = await self._archive.snapshot(is_start=True)
        except WorkspaceError as error:
            await self._archive.save(change._replace(ended=time.time(), note=str(error)))
            raise
        await self._take_in(taken)
        snapshot, now = taken["snapshot"], file_time()
        change = change._replace(before=snapshot, after=snapshot)
        self._tasks[change.id] = task = _Task(change, snapshot, now, snapshot, taken["began"])
        if is_one_command:
            self._windows.append(Window(change.id, now))
            task.has_acted = True
        with contextlib.suppress(SupervisorError):  # Its end tries again.
            await self._save(task)
        return list(taken["large"])

    def stop_writing(self, ident: str) -> None:
        """The task's work is over, though its last snapshot may have to wait."""
        for window in [each for each in self._windows if each.task == ident]:
            window.ended = min(window.ended, time.time_ns())

    async def finish(self, ident: str) -> list[str]:
        """Returns the settings files that the task has written. Raises `SupervisorError`."""
        try:
            if task := self._tasks.get(ident):
                await self._end(task, self._windows)
            return task.settings_files if task else []
        finally:
            self._tasks.pop(ident, None)
            self._forget_old_windows()

    async def recover(self, change: Change) -> None:
        """End a task that is stored as running, unless it is."""
        if change.id in self._tasks:
            return
        if change.progress is None:
            await self._archive.save(change._replace(ended=time.time()))
            return
        progress = json.loads(change.progress)
        windows = [Window(**each) for each in progress.pop("windows")]
        with contextlib.suppress(WorkspaceError):
            await self._end(_Task(change._replace(note=_CUT_OFF), **progress), windows)

    async def catch_up(self, urgent: Container[str] | None = None) -> None:
        """A task that is not `urgent` may leave it for later, as all do if the snapshot fails."""
        self._due.clear()
        if self._tasks:
            began = time.monotonic()
            with contextlib.suppress(SupervisorError):
                taken = await self._archive.snapshot()
                await self._take_in(taken, self._tasks if urgent is None else urgent)
            self._next_idle_snapshot = began + (time.monotonic() - began) / _IDLE_SHARE

    async def _checkpoint(self, ident: str | None) -> None:
        async with self._archive.turn:
            await self.catch_up(None if ident is None else [ident])

    async def _keep_up(self, ident: str) -> None:
        async with self._archive.turn:
            may_write = any(each.task == ident and each.ended == NEVER for each in self._windows)
            # An edit that asks nothing comes too fast for a snapshot, so one must be there already.
            if self._due.is_set() or (
                not may_write and time.monotonic() > self._next_idle_snapshot
            ):
                await self.catch_up(())
            elif may_write:
                with contextlib.suppress(SupervisorError):
                    await self._save(self._tasks[ident])

    async def _take_in(self, taken: Json, urgent: Container[str] = ()) -> None:
        """What was taken in is for good, so a task waits until its calls are known to have run."""
        in_doubt = {
            each.task
            for each in self._windows
            if each.is_provisional and each.ended == NEVER and each.began < taken["began"] - _PROMPT
        }
        for ident, task in self._tasks.items():
            with contextlib.suppress(SupervisorError):
                if ident in urgent or ident not in in_doubt:
                    await self._advance(task, taken, self._windows)
                await self._save(task)
        self._forget_old_windows()

    async def _end(self, task: _Task, windows: list[Window]) -> None:
        held = in_thread(lambda: held_for_writing(self._root))
        try:
            taken = await self._archive.snapshot()
            ending = {"start": task.start, "began": task.began, "held": await held}
            await self._advance(task, taken, windows, ending | {"acted": task.has_acted})
        except WorkspaceError as error:
            failed = task.change._replace(after=None, note=str(error), progress=None)
            await self._archive.save(failed._replace(ended=time.time()))
            raise
        await self._archive.save(task.change._replace(ended=time.time(), progress=None))
        self._archive.count_needless(1)
        self._tasks.pop(task.change.id, None)
        await self._take_in(taken)

    async def _advance(
        self, task: _Task, taken: Json, windows: list[Window], ending: Json | None = None
    ) -> None:
        if ending or taken["snapshot"] != task.snapshot:
            pair = await self._archive.call(
                "advance",
                task=task.change.id,
                pair=(task.change.before, task.change.after),
                step=(task.snapshot, taken["snapshot"]),
                since=task.since,
                windows=[vars(each) for each in windows if each.ended >= task.since],
                ending=ending,
            )
            task.settings_files = pair.pop("settings_files")
            task.change = task.change._replace(**pair)
        task.snapshot, task.since = taken["snapshot"], taken["began"]

    async def _save(self, task: _Task) -> None:
        soon = time.time_ns() + int(2 * _HEARTBEAT_SECONDS * 10**9)
        windows = [vars(each) | {"ended": min(each.ended, soon)} for each in self._windows]
        progress = {name: value for name, value in vars(task).items() if name != "change"}
        stored = json.dumps(progress | {"windows": windows})
        await self._archive.save(task.change._replace(progress=stored))

    def _forget_old_windows(self) -> None:
        since = min((task.since for task in self._tasks.values()), default=time.time_ns())
        self._windows[:] = [window for window in self._windows if window.ended >= since]
