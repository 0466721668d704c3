"""The gateway to tool servers. Nearly all of it loads with the API."""

import contextlib
from collections.abc import AsyncIterator

from supervisor.agent.run import Run
from supervisor.feature import Base, Feature
from supervisor.features.tools.login_store import LoginStore
from supervisor.features.tools.store import Store
from supervisor.runtime.errors import StorageError


class ToolGateway(Feature):
    api = "supervisor.features.tools.api:declare"

    def __init__(self, base: Base) -> None:
        settings = base.settings
        self.urls = [server.url or server.card or "" for server in settings.servers]
        self._approvals = base.journal.approvals
        self._calls_wait = bool(settings.servers and settings.approval_wait)
        for store in (Store, LoginStore):  # A file that the gateway cannot use stops start-up.
            store(settings.state_dir).close()

    @contextlib.asynccontextmanager
    async def around(self, run: Run) -> AsyncIterator[None]:
        """Close the questions of a cancelled interaction, if calls wait for their answers."""
        try:
            yield
        finally:
            if self._calls_wait and run.verdict and run.verdict.state == "cancelled":
                with contextlib.suppress(StorageError):
                    await self._approvals.withdraw(run.origin)
