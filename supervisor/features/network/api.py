"""The tools that show and take back what the agent may reach."""

from typing import Any

from pydantic import Field

from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.door.access.principal import Scope
from supervisor.feature import Api, Core
from supervisor.features.network.feature import Network
from supervisor.features.network.guard import NetworkGuard
from supervisor.journal.actions import Recorded
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json

# curl and git show only the status of a refused tunnel, and not our reason.
_ABOUT_THE_GUARD = (
    "Your connections pass through a network guard. A 403 from the proxy, as in 'CONNECT tunnel "
    "failed', means that the host is not allowed. The operator can allow it: tell them which host "
    "you need and why, and do not look for another way."
)


class _Host(Arguments):
    host: str = Field(description="The host, as host_list shows it.")


def declare(network: Network, core: Core) -> Api:
    guard = network.guard

    async def hosts(number: int, actions: Recorded) -> tuple[Any, list[str]]:
        if not actions.was_recording("hosts"):
            raise SupervisorError(
                "This interaction did not run with the network guard on."
                if guard
                else "Hosts are recorded only with a [network] table."
            )
        advice = "With no sandbox and no [agent] user, a program may have passed the network guard."
        is_enforced = core.settings.agent.user or core.settings.is_sandboxed
        return actions.hosts(), [] if is_enforced else [advice]

    def the_guard() -> NetworkGuard:
        if guard is None:
            raise SupervisorError(
                "The network guard is off, so the agent may reach any host. "
                "Turn it on with a [network] table in the settings."
            )
        return guard

    async def host_list(arguments: Arguments, call: Call) -> Json:
        """List the hosts that the settings allow the agent to reach, and the answers that hold."""
        return success(the_guard().report())

    async def host_revoke(arguments: _Host, call: Call) -> Json:
        """Take back the answer about a host, and end the agent's connections to it."""
        await the_guard().revoke(arguments.host)
        return success({"revoked": True})

    return Api(
        tools=[Tool(host_list, needs=Scope.READ), Tool(host_revoke, _Host, needs=Scope.ANSWER)],
        instructions=_ABOUT_THE_GUARD if guard else "",
        receipt={"hosts": hosts},
    )
