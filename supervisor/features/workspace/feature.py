"""The agent's folder: its files, commands and services, and what each interaction changed in it."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

from supervisor.agent.actors import Actor
from supervisor.agent.lifecycle import Agent
from supervisor.agent.run import Run
from supervisor.feature import Base, Feature
from supervisor.features.workspace.files import Files
from supervisor.features.workspace.layout import plan_layout, refuse_home_as_workspace
from supervisor.runtime.process_tree import ProcessTree
from supervisor.runtime.users import give_folder
from supervisor.settings.model import Settings

if TYPE_CHECKING:
    from supervisor.features.workspace.services import ServiceManager
    from supervisor.features.workspace.snapshots import Snapshots


class Workspace(Feature):
    api = "supervisor.features.workspace.api:declare"

    @staticmethod
    def complete(settings: Settings) -> Settings:
        refuse_home_as_workspace(settings)  # This must come before any state is made.
        return settings

    def __init__(self, base: Base) -> None:
        self._settings = settings = base.settings
        layout, table, kind = (
            plan_layout(settings, base.sandboxes),
            settings.workspace,
            settings.agent.kind,
        )
        if layout.user and settings.agent.preset:
            give_folder(layout.root, layout.user)

        self.snapshots: Snapshots | None = None
        self.why_no_snapshots = "Changes to files are recorded only with [workspace] snapshots."
        if table and table.snapshots and kind in ("acp", "command"):
            from supervisor.features.workspace import snapshots

            self.snapshots = snapshots.Snapshots(
                layout, table, settings.state_dir, base.warnings.set
            )
        elif table and table.snapshots:
            self.why_no_snapshots = (
                f"There are no snapshots, because an agent of the kind {kind} runs its "
                "interactions itself. The kinds command and acp have them."
            )
            if "snapshots" in table.model_fields_set:
                base.warnings.set("snapshots", self.why_no_snapshots)

        self.by_operator = self.snapshots.by_operator if self.snapshots else contextlib.nullcontext
        self.files = Files(layout, self.by_operator)
        self.services: ServiceManager | None = None
        if table or settings.services or settings.agent.services:
            from supervisor.features.workspace import services

            self.services = services.ServiceManager(settings, layout.root, self.files)
            self.has_views_to_come = bool(self.services.statuses())

    def around(self, run: Run) -> contextlib.AbstractAsyncContextManager[object]:
        if self.snapshots is None:
            return contextlib.nullcontext()
        return self.snapshots.around(run, is_one_command=self._settings.agent.kind == "command")

    def process_trees(self) -> Mapping[ProcessTree, Actor]:
        return self.services.process_trees() if self.services else {}

    def warnings(self) -> list[str]:
        return self.services.warnings() if self.services else []

    async def run(self, agent: Agent) -> None:
        if self._settings.is_trial:  # `doctor` starts no service, and finishes no undo.
            return
        async with asyncio.TaskGroup() as tasks:
            if self.snapshots:
                tasks.create_task(self.snapshots.run())
            if self.services:
                tasks.create_task(self.services.run(agent.launcher))

    async def finish(self) -> None:
        await self.files.close()
        if self.snapshots:
            await self.snapshots.close()
