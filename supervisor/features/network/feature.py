"""The network guard, which lets the agent reach only the hosts that are allowed."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from supervisor.agent.actors import Actor
from supervisor.agent.lifecycle import Agent
from supervisor.agent.run import Run
from supervisor.feature import Base, Feature
from supervisor.features.network import kernel
from supervisor.features.network.variables import proxy_variables
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import SpawnFailed
from supervisor.runtime.tasks import in_thread
from supervisor.runtime.users import find_user

if TYPE_CHECKING:
    from supervisor.features.network.guard import NetworkGuard

# The C library hands look-ups to these over a Unix socket, which no packet filter sees.
_RESOLVER_SOCKETS = {
    "nscd": "/var/run/nscd/socket",
    "systemd-resolved": "/run/systemd/resolve/io.systemd.Resolve",
    "Avahi": "/run/avahi-daemon/socket",
}


class Network(Feature):
    """Once this is made, the kernel's rules are as the settings want them.

    The lock on the state shows that no other supervisor relies on those rules.
    """

    api = "supervisor.features.network.api:declare"

    def __init__(self, base: Base) -> None:
        self.guard: NetworkGuard | None = None
        self._base = base
        self._settings = settings = base.settings
        self._uid = uid = find_user(settings.agent.user).uid if settings.agent.user else None
        with contextlib.ExitStack() as stack:
            if settings.network:
                from supervisor.features.network import guard

                self.guard = guard.NetworkGuard(settings, base.journal, base.ports.own)
                stack.callback(self.guard.close)
            confined = uid if settings.network and not settings.is_sandboxed else None
            if confined is not None and settings.is_trial:
                stack.callback(kernel.TrialRules(confined).close)
            elif confined is not None:
                kernel.confine(confined, settings.state_dir)
            kernel.release(settings.state_dir, but=confined)
            self._gaps = (
                list(self._find_gaps()) if settings.network and not settings.is_sandboxed else []
            )
            self._taken = stack.pop_all()

    async def equip(
        self, actor: Actor, planned: Launch, stack: contextlib.AsyncExitStack
    ) -> Mapping[str, str]:
        if self.guard is None:
            return {}
        try:
            if actor.sandbox:
                listener = await stack.enter_async_context(actor.sandbox.listening())
            else:
                listener = stack.enter_context(self._base.ports.listening())
        except OSError as error:
            raise SpawnFailed(f"the network guard cannot listen: {error.strerror}.") from None
        await stack.enter_async_context(self.guard.serving(listener, actor))
        return proxy_variables(listener.getsockname()[1], planned.env.get("JAVA_TOOL_OPTIONS", ""))

    def around(self, run: Run) -> contextlib.AbstractAsyncContextManager[object]:
        if self.guard:
            self._base.journal.actions.note_recording(run.origin, "hosts")
        return contextlib.nullcontext()

    async def run(self, agent: Agent) -> None:
        for number, gap in enumerate(self._gaps):
            self._base.warnings.set(f"network {number}", gap)
        if self.guard is None and self._uid is not None:
            await self._warn_of_rules_left_behind(kernel.table_of(self._uid))

    async def finish(self) -> None:
        if self.guard:
            self.guard.withdraw_questions()

    def close(self) -> None:
        self._taken.close()

    def _find_gaps(self) -> Iterator[str]:
        if self._uid is None:
            yield (
                "The network guard is advice only: with no sandbox and no [agent] user, a program "
                "that ignores HTTPS_PROXY reaches any host."
            )
            return
        if self._settings.token is None:  # Only an agent of the kind mcp can be without one.
            yield "Without SUPERVISOR_TOKEN, the agent can answer its own questions about hosts."
        for name, path in _RESOLVER_SOCKETS.items():
            if os.path.lexists(path):
                yield (
                    f"{name} looks up names for the agent through {path}, which the network guard "
                    "cannot refuse. A name can carry data away. Stop it, or use a container."
                )

    async def _warn_of_rules_left_behind(self, table: str) -> None:
        if await in_thread(lambda: kernel.is_set(table)):
            self._base.warnings.set(
                "network",
                "The agent has no network, because the kernel still has the rules of a supervisor "
                f"with [network]. If that one is gone for good, run: nft delete table inet {table}",
            )
