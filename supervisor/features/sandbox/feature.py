"""Whether the agent gets a sandbox, and what follows from that."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from supervisor.agent.run import Run
from supervisor.feature import Base, Feature
from supervisor.features.sandbox.availability import why_unavailable
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.sandbox import Sandboxes
from supervisor.runtime.tasks import in_thread
from supervisor.runtime.types import Json
from supervisor.runtime.users import find_user
from supervisor.settings.model import Settings
from supervisor.settings.network import NetworkSettings
from supervisor.settings.sandbox import SandboxSettings

if TYPE_CHECKING:
    from supervisor.features.sandbox.sandboxes import BubblewrapSandboxes


class _Unavailable(Sandboxes):
    def __init__(self, reason: str) -> None:
        self._reason = reason

    def status(self) -> Json:
        return {"enabled": False, "reason": self._reason}


class Sandboxing(Feature):
    api = "supervisor.features.sandbox.api:declare"

    @staticmethod
    def complete(settings: Settings) -> Settings:
        """A preset has a sandbox if it can. With the table, an agent must have one."""
        table, agent = settings.sandbox, settings.agent
        if not (table.enabled if table else agent.preset):
            return settings
        if why := why_unavailable(find_user(agent.user) if agent.user else None):
            if table:
                raise SettingsError(f"[sandbox] asks for a sandbox, and none can be had. {why}")
            return settings.model_copy(update={"why_no_sandbox": why})
        implied = {
            "sandbox": table or SandboxSettings(),
            "network": settings.network or NetworkSettings(),
            "network_is_implied": settings.network is None,
        }
        return settings.model_copy(update=implied)

    def __init__(self, base: Base) -> None:
        self._base = base
        self._own: BubblewrapSandboxes | None = None
        if base.settings.is_sandboxed:
            from supervisor.features.sandbox import sandboxes

            self.sandboxes = self._own = sandboxes.BubblewrapSandboxes(base)
            self._own.layout.clear_temporary_files()
            self._own.layout.shut_out_of_imports()
        elif why := base.settings.why_no_sandbox:
            self.sandboxes = _Unavailable(why)

    async def open(self) -> None:
        settings, warn = self._base.settings, self._base.warnings.set
        if why := settings.why_no_sandbox:
            reach = (
                ""
                if settings.agent.user
                else ", so a command that you allow can do all that you can"
            )
            warn("sandbox", f"The agent has no sandbox{reach}. {why}")
        if self._own and (unseen := await in_thread(self._own.layout.unseen_repository)):
            warn(
                "sandbox's repository",
                f"Git does not work in the sandbox, as the repository needs {unseen}. If that is "
                "yours, add it to [sandbox] read, or to write if it is the repository itself.",
            )
        if self._own and (paths := await in_thread(self._own.layout.own_code_in_reach)):
            warn(
                "sandbox",
                f"The supervisor runs from {min(paths)}, in the agent's own folder. That is "
                "read-only there, and a file beside it could still lead out of the sandbox. "
                "Install the supervisor elsewhere, or start it in another project.",
            )

    @contextlib.asynccontextmanager
    async def around(self, run: Run) -> AsyncIterator[None]:
        if self._own:
            with contextlib.suppress(OSError):  # It has the settings as they were.
                await in_thread(self._own.layout.refresh)
        yield

    async def finish(self) -> None:
        if self._own:
            await self._own.finish()

    def close(self) -> None:
        if self._own:
            self._own.close()
