"""What each interaction changed in the workspace: its diff, and its undo.

An undo is a change like any other, whose two snapshots are those of its target, swapped. That is
why it can be undone in turn. It is stored before it touches a file, and finished after a crash.
"""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path

from supervisor.agent.run import Run
from supervisor.features.workspace.archive import Archive, Change
from supervisor.features.workspace.layout import Layout
from supervisor.features.workspace.messages import UNDO_PREFIX, WorkspaceError
from supervisor.features.workspace.open_files import held_for_writing
from supervisor.features.workspace.tool_windows import ToolWindows
from supervisor.features.workspace.tracker import Tracker
from supervisor.features.workspace.workers import WorkerGone
from supervisor.journal.events import Kind, notice
from supervisor.project import trust
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.tasks import in_thread, stop, uninterrupted
from supervisor.runtime.textfile import name_some
from supervisor.runtime.types import Json
from supervisor.settings.workspace import WorkspaceSettings

log = logging.getLogger(__name__)

Warn = Callable[[str, str | None], None]

_NAMES_IN_NEWS = 50


class Snapshots:
    def __init__(
        self, layout: Layout, settings: WorkspaceSettings, state_dir: Path, warn: Warn
    ) -> None:
        self._root = layout.root
        self._settings = settings
        self._warn = warn
        self._archive: Archive = Archive(
            layout, settings, state_dir, in_use=lambda: self._tracker.snapshots()
        )
        self._changes = self._archive.changes
        self._tracker = Tracker(self._archive, layout.root)
        self.by_operator = self._tracker.by_operator

    async def run(self) -> None:
        """Finish what a crash has cut off, and from then on free space, until cancelled."""
        due = self._archive.prune_due
        while True:
            try:
                async with self._exclusively():
                    if due.is_set() or await self._changes.is_full():
                        await self._archive.prune()
            except SupervisorError as error:
                due.clear()
                log.warning("the snapshots could not be tidied: %s", error)
            await due.wait()

    async def close(self) -> None:
        async with self._archive.turn:
            await self._archive.close()

    @contextlib.asynccontextmanager
    async def around(self, run: Run, *, is_one_command: bool) -> AsyncIterator[None]:
        """Record what `run` changes within the block. A failure only warns."""
        ident, undos = str(run.number), list[Change]()
        windows = keeping_up = None
        try:
            with self._reporting_failure(run):
                async with self._exclusively():
                    undos = await self._changes.news_for(str(run.origin.conversation))
                    await self._begin(run, is_one_command)
            news = " ".join(str(undo.news) for undo in undos)
            run.watcher = windows = ToolWindows(ident, self._tracker, news)
            keeping_up = asyncio.create_task(self._tracker.keep_up(ident))
            yield
        finally:
            self._tracker.stop_writing(ident)
            if windows:
                windows.end()
            told = undos if windows and windows.has_told_news else []
            await uninterrupted(self._finish(run, keeping_up, told))

    async def diff(self, ident: str | None) -> Json:
        """What one change did, or with none, all that differs from the first snapshot."""
        undo = None
        async with self._exclusively():
            if ident is None:
                if (old := await self._changes.origin()) is None:
                    raise WorkspaceError("There is no snapshot yet. Each interaction takes one.")
                new, notes = (await self._archive.snapshot())["snapshot"], []
                self._archive.count_needless(1)
            else:
                if (await self._find(ident)).ended is None:
                    await self._tracker.catch_up()
                    self._archive.count_needless(1)
                change = await self._find(ident)
                old, new, notes = change.before, change.after, _notes_on(change)
                undo = await self._undo_in_force(change)
            async with self._archive.worker() as worker:
                diff = await worker.begin(
                    "diff", old=old, new=new, undo=undo and (undo.before, undo.after)
                )
                patch = b"".join([chunk async for chunk in worker.download()])
        undone = {"undoId": undo.id} if undo else {}
        return _with_notes({**diff, "patch": patch.decode(), **undone}, notes + diff["notes"])

    async def files_of(self, ident: str) -> tuple[list[Json], list[str]]:
        """The files in an interaction's diff, and its notes."""
        diff = await self.diff(ident)
        notes = diff.get("notes", [])
        if others := [file["path"] for file in diff["others"]]:
            notes.append(f"Changed meanwhile, and not by its tool calls: {name_some(others)}.")
        return [{"shared": False} | file for file in diff["files"]], notes

    async def has(self, ident: str) -> bool:
        return await self._changes.find(ident) is not None

    async def interactions(self) -> list[str]:
        return [change.id for change in await self._changes.interactions()]

    async def undo(self, ident: str, who: str, excepted: Sequence[str] = ()) -> Json:
        """Take back an interaction or an undo. It goes on if its caller leaves."""
        return await uninterrupted(self._undo(ident, who, excepted))

    async def _begin(self, run: Run, is_one_command: bool) -> None:
        change = Change(str(run.number), time.time(), conversation=run.origin.conversation)
        if large := await self._tracker.begin(change, is_one_command=is_one_command):
            text = (
                f"Too large for a snapshot, so a change there has no diff or undo: "
                f"{name_some(large)}. Ignore it in git, or raise the limits in [workspace]."
            )
            run.record(Kind.NOTICE, notice("no_snapshot", text))
        self._warn("snapshots", None)

    async def _finish(
        self, run: Run, keeping_up: asyncio.Task[None] | None, told: list[Change]
    ) -> None:
        if keeping_up:
            await stop(keeping_up)
        with self._reporting_failure(run):
            async with self._archive.turn:
                settings_files = await self._tracker.finish(str(run.number))
                if told:
                    await self._changes.mark_as_told(told)
                for path in settings_files:
                    await asyncio.to_thread(trust.suspect_if_changed, self._root / path)

    @contextlib.contextmanager
    def _reporting_failure(self, run: Run) -> Iterator[None]:
        try:
            yield
        except SupervisorError as error:
            text = f"A snapshot failed, so task {run.number} has no diff or undo. {error}"
            self._warn("snapshots", text)
            run.record(Kind.NOTICE, notice("no_snapshot", text))

    async def _undo(self, ident: str, who: str, excepted: Sequence[str]) -> Json:
        async with self._exclusively():
            target = await self._find(ident)
            if target.ended is None:
                raise WorkspaceError(f"{ident} is still running. Wait for it, or cancel it.")
            if earlier := await self._undo_in_force(target):
                raise WorkspaceError(
                    f"{ident} has been undone already. To bring it back, undo {earlier.id}."
                )
            await self._tracker.catch_up()
            held = await in_thread(lambda: held_for_writing(self._root))
            plan = await self._archive.call(
                "plan", old=target.before, new=target.after, excepted=excepted, held=held
            )
            undo = Change(
                id=UNDO_PREFIX + secrets.token_hex(6),
                started=time.time(),
                before=plan["before"],
                after=plan["after"],
                undoes=ident,
                who=who,
                conversation=target.conversation,
                news=_news_of(target, plan["files"]),
            )
            await self._archive.save(undo)
            with self._tracker.window(None, sorted(plan["paths"])):
                notes = [*_notes_on(target), *plan["notes"], *await self._see_through(undo)]
            await self._tracker.catch_up()
        return _with_notes({"files": plan["files"], "undoId": undo.id}, notes)

    async def _see_through(self, undo: Change) -> list[str]:
        try:
            return await self._carry_out(undo)
        except WorkerGone:
            return await self._carry_out(undo)
        except WorkspaceError as error:
            await self._changes.forget(undo.id)
            raise WorkspaceError(f"Nothing was undone. {error}") from None

    async def _carry_out(self, undo: Change) -> list[str]:
        done = await self._archive.call("restore", old=undo.before, new=undo.after)
        notes: list[str] = done["notes"]
        await self._archive.save(undo._replace(ended=time.time(), note=" ".join(notes) or None))
        log.info("%s undid %s, as %s", undo.who, undo.undoes, undo.id)
        return notes

    async def _undo_in_force(self, change: Change) -> Change | None:
        """The undo by which a change is taken back now, unless that was itself taken back."""
        latest, is_undone = change, False
        while later := await self._changes.latest_undo_of(latest):
            latest, is_undone = later, not is_undone
        return latest if is_undone else None

    @contextlib.asynccontextmanager
    async def _exclusively(self) -> AsyncIterator[None]:
        """One thing happens at a time, and only after all that was cut off has been finished."""
        async with self._archive.turn:
            for change in await self._changes.unfinished():
                await (self._resume if change.undoes else self._tracker.recover)(change)
            yield

    async def _resume(self, undo: Change) -> None:
        try:
            notes = await self._carry_out(undo)
        except WorkspaceError as error:
            notes = [f"It could not be finished. {error}"]
            await self._archive.save(undo._replace(ended=time.time(), note=notes[0]))
        if notes:
            self._warn("undo", f"The undo of {undo.undoes} was cut off. {' '.join(notes)}")

    async def _find(self, ident: str) -> Change:
        change = await self._changes.find(ident)
        if change is None:
            raise WorkspaceError(
                f"There are no snapshots of {ident[:100]!r}. The id is wrong, it has not begun, or "
                f"it is older than the {self._settings.keep} that are kept ([workspace] keep), or "
                "than fit in [workspace] max_snapshots_mb."
            )
        if change.before is None or change.after is None:
            raise WorkspaceError(f"A snapshot of {ident} failed. {change.note}")
        return change


def _notes_on(change: Change) -> list[str]:
    running = [] if change.ended else ["It is still running. These are the changes so far."]
    return [*filter(None, [change.note]), *running]


def _news_of(target: Change, files: list[Json]) -> str | None:
    what = "an earlier undo" if target.undoes else "changes that you made in an earlier turn"
    names = name_some([file["path"] for file in files], _NAMES_IN_NEWS)
    news = f"[The user has taken back {what}. These files are not as you last saw them: {names}.]"
    return news if files else None


def _with_notes(result: Json, notes: list[str]) -> Json:
    result.pop("notes", None)
    return {**result, "notes": notes} if notes else result
