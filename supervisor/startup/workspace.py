"""Making the workspace and the services that the settings turn on, and tying them to the agent."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from supervisor.agent.lifecycle import Agent
from supervisor.agent.services.manager import ServiceManager
from supervisor.agent.workspace.commands import Commands
from supervisor.agent.workspace.files import Files
from supervisor.agent.workspace.layout import plan_layout
from supervisor.agent.workspace.snapshots import Snapshots
from supervisor.journal.log import EventLog
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.users import give_folder
from supervisor.settings.model import Settings


class Workspace:
    def __init__(self, settings: Settings, agent: Agent, events: EventLog) -> None:
        layout, table = plan_layout(settings, agent.launch), settings.workspace
        if layout.user and settings.agent.preset:
            give_folder(layout.root, layout.user)
        keys = {provider.key_env for provider in settings.providers if provider.key_env}
        self._is_trial = settings.is_trial
        self.events = events
        self.files = Files(layout)
        self.commands = Commands(lambda: agent.launch, keys)

        self.snapshots: Snapshots | None = None
        self.why_no_snapshots = "There are no snapshots, because [workspace] snapshots is false."
        if table and table.snapshots and agent.interactions:
            self.snapshots = Snapshots(layout, table, settings.state_dir, agent.warn)
            agent.interactions.around(self.snapshots.around)
        elif table and table.snapshots:
            self.why_no_snapshots = (
                f"There are no snapshots, because an agent of the kind {settings.agent.kind} runs "
                "its interactions itself. The kinds command and acp have them."
            )
            if "snapshots" in table.model_fields_set:
                agent.warn("snapshots", self.why_no_snapshots)

        self.services: ServiceManager | None = None
        if table or settings.services or settings.agent.services:
            self.services = ServiceManager(
                settings,
                layout.root,
                self.files,
                self.commands,
                permit=agent.permit,
                changed=agent.views.drop,
            )
            agent.add_families(self.services.families)
            agent.add_warnings(self.services.warnings)

    async def run(self) -> None:
        """Do the background work until this is cancelled."""
        if self._is_trial:  # `doctor` starts no service, and finishes no undo.
            return
        async with asyncio.TaskGroup() as tasks:
            if self.snapshots:
                tasks.create_task(self.snapshots.run())
            if self.services:
                tasks.create_task(self.services.run())

    @contextlib.asynccontextmanager
    async def closing(self) -> AsyncIterator[None]:
        """Stop the agent inside this block, since work that it cuts off still takes a snapshot."""
        try:
            yield
        finally:
            await uninterrupted(self._close())

    async def _close(self) -> None:
        await self.files.close()
        if self.snapshots:
            await self.snapshots.close()
