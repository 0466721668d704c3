"""The folders in which conversations work: the user's own, and each checkout's."""

import asyncio
import contextlib
from collections.abc import Iterator
from pathlib import Path

from supervisor.agent.launcher import Launcher
from supervisor.feature import Base
from supervisor.features.workspace.files import Files
from supervisor.features.workspace.layout import Layout
from supervisor.features.workspace.services import ServiceManager
from supervisor.features.workspace.snapshots import Snapshots
from supervisor.journal.actions import Action
from supervisor.journal.events import Origin
from supervisor.runtime.checkouts import Checkout
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.folders import remove
from supervisor.runtime.tasks import in_thread, stop, uninterrupted


class WorkFolder:
    """One folder's files, snapshots and services. Making it blocks."""

    def __init__(self, base: Base, layout: Layout, state_dir: Path) -> None:
        settings, table = base.settings, base.settings.workspace
        self.snapshots: Snapshots | None = None
        if table and table.snapshots and settings.agent.kind in ("acp", "command"):
            self.snapshots = Snapshots(layout, table, state_dir, base.warnings.set)
        self.by_operator = self.snapshots.by_operator if self.snapshots else contextlib.nullcontext
        self.files = Files(layout, self.by_operator)
        self.services = ServiceManager(settings, layout, state_dir, self.files)

    async def run(self, launcher: Launcher) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self.snapshots:
                tasks.create_task(self.snapshots.run())
            tasks.create_task(self.services.run(launcher))

    async def close(self) -> None:
        await self.files.close()
        if self.snapshots:
            await self.snapshots.close()


class Folders:
    def __init__(self, base: Base, layout: Layout) -> None:
        self._base = base
        self._layout = layout
        self._state = base.settings.state_dir / "checkouts"
        self.shared = WorkFolder(base, layout, base.settings.state_dir)
        self._own = {each.conversation: self._make(each) for each in base.checkouts.all()}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._unstarted: asyncio.Queue[str] = asyncio.Queue()
        self._turn = asyncio.Lock()
        for conversation in self._own:
            self._unstarted.put_nowait(conversation)

    def __iter__(self) -> Iterator[WorkFolder]:
        return iter([self.shared, *self._own.values()])

    async def of(self, conversation: str | None) -> WorkFolder:
        """The conversation must be open."""
        if (checkout := self._base.checkouts.of(conversation)) is None:
            return self.shared
        return self._own.get(checkout.conversation) or await uninterrupted(self._open(checkout))

    async def with_change(self, ident: str) -> WorkFolder:
        """The one in which an interaction or an undo was recorded."""
        for folder in list(self._own.values()):
            if folder.snapshots and await folder.snapshots.has(ident):
                return folder
        return self.shared

    async def run(self, launcher: Launcher) -> None:
        await in_thread(self._remove_leftovers)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.shared.run(launcher))
            while True:
                if folder := self._own.get(conversation := await self._unstarted.get()):
                    self._running[conversation] = tasks.create_task(folder.run(launcher))

    async def forget(self, conversation: str) -> None:
        async with self._turn:
            if (folder := self._own.get(conversation)) is None:
                return
            if folder.snapshots:
                await self._keep_for_receipts(conversation, folder.snapshots)
            del self._own[conversation]
            if running := self._running.pop(conversation, None):
                await stop(running)
            await folder.close()
            with contextlib.suppress(OSError):  # The next start tries again.
                await in_thread(lambda: remove(self._state / conversation))

    async def _open(self, checkout: Checkout) -> WorkFolder:
        async with self._turn:
            if checkout.conversation not in self._own:
                self._own[checkout.conversation] = await in_thread(lambda: self._make(checkout))
                self._unstarted.put_nowait(checkout.conversation)
            return self._own[checkout.conversation]

    def _make(self, checkout: Checkout) -> WorkFolder:
        layout = self._layout.of_checkout(checkout)
        return WorkFolder(self._base, layout, self._state / checkout.conversation)

    async def _keep_for_receipts(self, conversation: str, snapshots: Snapshots) -> None:
        for ident in await snapshots.interactions():
            with contextlib.suppress(SupervisorError):
                files, _ = await snapshots.files_of(ident)
                actions, origin = self._base.journal.actions, Origin(conversation, int(ident))
                actions.note_recording(origin, "files")
                for file in files:
                    actions.note(origin, Action.FILE, ascii(file["path"]), file)

    def _remove_leftovers(self) -> None:
        for folder in self._state.glob("*"):
            if self._base.checkouts.of(folder.name) is None:
                with contextlib.suppress(OSError):
                    remove(folder)
