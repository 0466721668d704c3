"""Snapshots before and after each interaction, the diff between them, and undo.

An undo is a change like any other, whose two snapshots are those of its target, swapped. That is
why it can be undone in turn. It is stored before it touches a file, and finished after a crash.
"""

import asyncio
import contextlib
import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from supervisor.agent.workspace.changes import Change, ChangeStore
from supervisor.agent.workspace.layout import Layout
from supervisor.agent.workspace.messages import GIT_FAILED, UNDO_PREFIX, WorkspaceError, name_some
from supervisor.agent.workspace.workers import Worker, WorkerGone, Workers
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.types import Json
from supervisor.settings.workspace import WorkspaceSettings

log = logging.getLogger(__name__)

Warn = Callable[[str, str | None], None]

_PRUNE_AFTER = 10  # Space is freed once this many changes have been dropped, and at start-up.
_CUT_OFF = (
    "Its end was not recorded in time, as when the supervisor is killed. The changes include all "
    "that were made until the next snapshot."
)


class Snapshots:
    def __init__(
        self, layout: Layout, settings: WorkspaceSettings, state_dir: Path, warn: Warn
    ) -> None:
        self._settings = settings
        self._warn = warn
        # A project that is moved together with its state keeps its history.
        folder = ascii(os.path.relpath(layout.root, state_dir))[1:-1]
        self._store = ChangeStore(state_dir, folder, settings.keep)
        self._workers = Workers(layout, settings, most=1)
        self._turn = asyncio.Lock()
        self._running: set[str] = set()
        self._dropped = 0
        self._prune_due = asyncio.Event()

    async def run(self) -> None:
        """Finish what a crash has cut off, and from then on free space, until cancelled."""
        while True:
            try:
                async with self._exclusively():
                    if self._prune_due.is_set() or await self._store.is_full():
                        self._prune_due.clear()
                        await self._prune()
            except SupervisorError as error:
                self._prune_due.clear()
                log.warning("the snapshots could not be tidied: %s", error)
            await self._prune_due.wait()

    async def close(self) -> None:
        async with self._turn:
            await self._workers.close()
            self._store.close()

    @contextlib.asynccontextmanager
    async def around(self, interaction_id: str) -> AsyncIterator[None]:
        """Record the workspace before and after the block. A failure only warns."""
        self._running.add(interaction_id)
        try:
            change = await self._record(self._begin, Change(interaction_id, time.time()))
            try:
                yield
            finally:
                await uninterrupted(self._record(self._finish, change))
        finally:
            self._running.discard(interaction_id)

    async def diff(self, ident: str | None) -> Json:
        """What one change did, or with none, all that differs from the first snapshot."""
        undone: Json = {}
        async with self._exclusively():
            if ident is None:
                old, new, notes = await self._store.origin(), None, []
                if old is None:
                    raise WorkspaceError("There is no snapshot yet. Each interaction takes one.")
            else:
                change = await self._find(ident)
                old, new, notes = change.before, change.after, await self._notes(change)
                if undo := await self._undo_in_force(change):
                    undone = {"undoId": undo.id}
            if new is None:
                new = await self._snapshot(since=ident and old)
                self._count_dropped(1)  # No change keeps this snapshot.
            async with self._worker() as worker:
                diff = await worker.begin("diff", old=old, new=new)
                patch = b"".join([chunk async for chunk in worker.download()])
        return _with_notes({**diff, "patch": patch.decode(), **undone}, notes + diff["notes"])

    async def files_of(self, ident: str) -> tuple[list[Json], list[str]]:
        """The files in an interaction's diff, marked if they may be another's, and its notes."""
        diff = await self.diff(ident)
        async with self._exclusively():
            shared = bool(await self._store.overlapping(await self._find(ident)))
        return [file | {"shared": shared} for file in diff["files"]], diff.get("notes", [])

    async def undo(self, ident: str, who: str) -> Json:
        """Take back an interaction or an undo. It goes on if its caller leaves."""
        return await uninterrupted(self._undo(ident, who))

    async def _undo(self, ident: str, who: str) -> Json:
        async with self._exclusively():
            target = await self._find(ident)
            if target.ended is None:
                raise WorkspaceError(f"{ident} is still running. Wait for it, or cancel it.")
            if earlier := await self._undo_in_force(target):
                raise WorkspaceError(
                    f"{ident} has been undone already. To bring it back, undo {earlier.id}."
                )
            notes = await self._notes(target)
            plan = await self._call("check", old=target.after, new=target.before)
            notes += [] if target.undoes else plan["notes"]
            undo = Change(
                id=UNDO_PREFIX + secrets.token_hex(6),
                started=time.time(),
                before=target.after,
                after=target.before,
                undoes=ident,
                who=who,
            )
            await self._save(undo)
            try:
                notes += await self._carry_out(undo)
            except WorkerGone:
                notes += await self._carry_out(undo)
            except WorkspaceError as error:
                await self._store.forget(undo.id)
                raise WorkspaceError(f"Nothing was undone. {error}") from None
        return _with_notes({"files": plan["files"], "undoId": undo.id}, notes)

    async def _carry_out(self, undo: Change) -> list[str]:
        notes: list[str] = (await self._call("restore", old=undo.before, new=undo.after))["notes"]
        await self._save(undo._replace(ended=time.time(), note=" ".join(notes) or None))
        log.info("%s undid %s, as %s", undo.who, undo.undoes, undo.id)
        return notes

    async def _undo_in_force(self, change: Change) -> Change | None:
        """The undo by which a change is taken back now, unless that was itself taken back."""
        latest, is_undone = change, False
        while later := await self._store.latest_undo_of(latest):
            latest, is_undone = later, not is_undone
        return latest if is_undone else None

    async def _record(self, step: Callable[[Change], Awaitable[Change]], change: Change) -> Change:
        try:
            async with self._exclusively():
                change = await step(change)
                await self._save(change)
        except SupervisorError as error:
            return self._failed(change, error)
        return change

    async def _begin(self, change: Change) -> Change:
        try:
            return change._replace(started=time.time(), before=await self._snapshot(is_start=True))
        except WorkspaceError as error:
            return self._failed(change, error)

    async def _finish(self, change: Change) -> Change:
        if change.before:
            try:
                change = change._replace(after=await self._snapshot(since=change.before))
                self._warn("snapshots", None)
            except WorkspaceError as error:
                change = self._failed(change, error)
        return change._replace(ended=time.time())

    def _failed(self, change: Change, error: SupervisorError) -> Change:
        self._warn("snapshots", f"A snapshot failed, so that work has no diff or undo. {error}")
        return change._replace(note=str(error))

    @contextlib.asynccontextmanager
    async def _exclusively(self) -> AsyncIterator[None]:
        """One thing happens at a time, and only after all that was cut off has been finished."""
        async with self._turn:
            for change in await self._store.unfinished():
                if change.undoes:
                    await self._resume(change)
                elif change.id not in self._running:
                    late = change._replace(note=change.note or _CUT_OFF)
                    await self._save(await self._finish(late))
            yield

    async def _resume(self, undo: Change) -> None:
        try:
            notes = await self._carry_out(undo)
        except WorkspaceError as error:
            notes = [f"It could not be finished. {error}"]
            await self._save(undo._replace(ended=time.time(), note=notes[0]))
        if notes:
            self._warn("undo", f"The undo of {undo.undoes} was cut off. {' '.join(notes)}")

    async def _find(self, ident: str) -> Change:
        change = await self._store.find(ident)
        if change is None:
            raise WorkspaceError(
                f"There are no snapshots of {ident[:100]!r}. The id is wrong, it has not begun, or "
                f"it is older than the {self._settings.keep} that are kept ([workspace] keep)."
            )
        if change.before is None or (change.ended and change.after is None):
            raise WorkspaceError(f"A snapshot of {ident} failed. {change.note}")
        return change

    async def _notes(self, change: Change) -> list[str]:
        notes = [change.note] if change.note else []
        if change.ended is None:
            notes.append("It is still running. These are the changes so far.")
        others = [other.id for other in await self._store.overlapping(change)]
        if others and not change.undoes:
            notes.append(
                f"It shared the folder with {name_some(others)}, so the changes may include "
                "some that are not its own."
            )
        return notes

    async def _save(self, change: Change) -> None:
        self._count_dropped(await self._store.save(change))

    def _count_dropped(self, count: int) -> None:
        self._dropped += count
        if self._dropped >= _PRUNE_AFTER:
            self._dropped = 0
            self._prune_due.set()

    async def _snapshot(self, since: str | None = None, *, is_start: bool = False) -> str:
        try:
            return str((await self._call("record", since=since, is_start=is_start))["snapshot"])
        except WorkspaceError as error:
            if error.code == GIT_FAILED:  # What it wrote before it failed may have filled the disk.
                with contextlib.suppress(SupervisorError):
                    await self._prune()
            raise

    async def _prune(self) -> None:
        await self._call("prune", keep=await self._store.snapshots())

    async def _call(self, operation: str, **arguments: Any) -> Json:
        async with self._worker() as worker:
            return await worker.call(operation, **arguments)

    @contextlib.asynccontextmanager
    async def _worker(self) -> AsyncIterator[Worker]:
        seconds = self._settings.snapshot_timeout
        try:
            async with asyncio.timeout(seconds), self._workers.borrow() as worker:
                yield worker
        except TimeoutError:
            raise WorkerGone(
                f"It took over {seconds:g} s ([workspace] snapshot_timeout)."
            ) from None


def _with_notes(result: Json, notes: list[str]) -> Json:
    result.pop("notes", None)
    return {**result, "notes": notes} if notes else result
