"""The agent's folder: its files, commands and services, and what each interaction changed in it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import TYPE_CHECKING

from supervisor.agent.actors import Actor
from supervisor.agent.lifecycle import Agent
from supervisor.agent.run import Run
from supervisor.feature import Base, Feature
from supervisor.features.workspace.layout import plan_layout, refuse_home_as_workspace
from supervisor.runtime.process_tree import ProcessTree
from supervisor.runtime.users import give_folder
from supervisor.settings.model import Settings

if TYPE_CHECKING:
    from supervisor.features.workspace.folders import Folders, WorkFolder


class Workspace(Feature):
    api = "supervisor.features.workspace.api:declare"

    @staticmethod
    def complete(settings: Settings) -> Settings:
        refuse_home_as_workspace(settings)  # This must come before any state is made.
        return settings

    def __init__(self, base: Base) -> None:
        self._settings = settings = base.settings
        layout, table = plan_layout(settings, base.sandboxes), settings.workspace
        if layout.user and settings.agent.preset:
            give_folder(layout.root, layout.user)

        self.why_no_snapshots = "Changes to files are recorded only with [workspace] snapshots."
        if table and table.snapshots and settings.agent.kind not in ("acp", "command"):
            self.why_no_snapshots = (
                f"There are no snapshots, because an agent of the kind {settings.agent.kind} runs "
                "its interactions itself. The kinds command and acp have them."
            )
            if "snapshots" in table.model_fields_set:
                base.warnings.set("snapshots", self.why_no_snapshots)

        self.folders: Folders | None = None
        if table or settings.services or settings.agent.services:
            from supervisor.features.workspace import folders

            self.folders = folders.Folders(base, layout)
            self.has_views_to_come = any(each.services.statuses() for each in self.folders)

    @contextlib.asynccontextmanager
    async def around(self, run: Run) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            folder = await self.folders.of(run.origin.conversation) if self.folders else None
            if folder and folder.snapshots:
                is_one = self._settings.agent.kind == "command"
                await stack.enter_async_context(folder.snapshots.around(run, is_one_command=is_one))
            yield

    async def forget(self, conversation: str) -> None:
        if self.folders:
            await self.folders.forget(conversation)

    def process_trees(self) -> Mapping[ProcessTree, Actor]:
        return {t: a for each in self._all() for t, a in each.services.process_trees().items()}

    def warnings(self) -> list[str]:
        return [warning for each in self._all() for warning in each.services.warnings()]

    async def run(self, agent: Agent) -> None:
        # `doctor` starts no service, and finishes no undo.
        if self.folders and not self._settings.is_trial:
            await self.folders.run(agent.launcher)

    async def finish(self) -> None:
        await asyncio.gather(*(each.close() for each in self._all()))

    def _all(self) -> "Iterable[WorkFolder]":
        return self.folders or ()
