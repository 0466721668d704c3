"""Making the network guard, putting the agent behind it, and saying where it does not bind."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from supervisor.agent.lifecycle import Agent
from supervisor.gateway.network import kernel
from supervisor.journal.service import Journal
from supervisor.runtime.tasks import in_thread
from supervisor.settings.model import Settings
from supervisor.settings.network import NetworkSettings

if TYPE_CHECKING:
    from supervisor.gateway.network.guard import NetworkGuard

# The C library hands look-ups to these over a Unix socket, which no packet filter sees.
_RESOLVER_SOCKETS = {
    "nscd": "/var/run/nscd/socket",
    "systemd-resolved": "/run/systemd/resolve/io.systemd.Resolve",
    "Avahi": "/run/avahi-daemon/socket",
}


class AgentNetwork:
    """Once this is made, the proxy listens and the kernel's rules are as the settings want them.

    Make it after the journal, whose lock shows that no other supervisor relies on those rules.
    """

    def __init__(self, settings: Settings, agent: Agent, journal: Journal, own_ports: set[int]):
        self.guard: NetworkGuard | None = None
        self.ports: set[int] = set()  # These are the proxy's.
        self._settings = settings
        self._agent = agent
        self._uid = uid = agent.launch.user.uid if agent.launch.user else None
        with contextlib.ExitStack() as stack:
            if settings.network:
                self.guard = guard = self._make_guard(settings.network, journal, own_ports)
                stack.callback(guard.close)
                self.ports = {guard.proxy.agent_port, guard.proxy.shared_port}
                own_ports |= self.ports | set(filter(None, [settings.metrics_port]))
                self._put_agent_behind(guard)
            confined = uid if settings.network else None
            if confined is not None and settings.is_trial:
                stack.callback(kernel.TrialRules(confined).close)
            elif confined is not None:
                kernel.confine(confined, settings.state_dir)
            kernel.release(settings.state_dir, but=confined)
            self._gaps = list(self._find_gaps()) if settings.network else []
            self.close = stack.pop_all().close

    async def run(self) -> None:
        """Do the background work until it is done or cancelled."""
        for number, gap in enumerate(self._gaps):
            self._agent.warn(f"network {number}", gap)
        if self.guard:
            await self.guard.run()
        elif self._uid is not None:
            await self._warn_of_rules_left_behind(kernel.table_of(self._uid))

    def _make_guard(
        self, settings: NetworkSettings, journal: Journal, own_ports: set[int]
    ) -> "NetworkGuard":
        # A supervisor without a guard should not have to load it before it listens.
        from supervisor.gateway.network.guard import NetworkGuard

        interactions = self._agent.interactions
        return NetworkGuard(
            settings,
            state_dir=self._settings.state_dir,
            questions=journal.questions,
            question_ttl=self._settings.agent.question_ttl,
            running=interactions.running if interactions else list,
            own_ports=own_ports,
        )

    def _put_agent_behind(self, guard: "NetworkGuard") -> None:
        agent, proxy = self._agent, guard.proxy
        # Services and the operator's commands start from this launch, and only the agent itself
        # gets the port whose connections count as its interactions' own.
        env = agent.launch.env | proxy.variables(proxy.shared_port)
        agent.launch = dataclasses.replace(agent.launch, env=env)
        agent.add_environment(lambda origin: proxy.variables(proxy.agent_port))
        agent.never_views |= self.ports

    def _find_gaps(self) -> Iterator[str]:
        if self._uid is None:
            yield (
                "The network guard is advice only: without [agent] user, a program that ignores "
                "HTTPS_PROXY reaches any host."
            )
            return
        if self._settings.token is None:
            yield "Without SUPERVISOR_TOKEN, the agent can answer its own questions about hosts."
        for name, path in _RESOLVER_SOCKETS.items():
            if os.path.lexists(path):
                yield (
                    f"{name} looks up names for the agent through {path}, which the network guard "
                    "cannot refuse. A name can carry data away. Stop it, or use a container."
                )

    async def _warn_of_rules_left_behind(self, table: str) -> None:
        if await in_thread(lambda: kernel.is_set(table)):
            self._agent.warn(
                "network",
                "The agent has no network, because the kernel still has the rules of a supervisor "
                f"with [network]. If that one is gone for good, run: nft delete table inet {table}",
            )
