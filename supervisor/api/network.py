"""The tools that show and take back what the agent may reach."""

from pydantic import Field

from supervisor.api.mcp.message import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.door.access.principal import Scope
from supervisor.gateway.network.guard import NetworkGuard
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json


class _Host(Arguments):
    host: str = Field(description="The host, as host_list shows it.")


def network_tools(guard: NetworkGuard | None) -> list[Tool]:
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

    return [Tool(host_list, needs=Scope.READ), Tool(host_revoke, _Host, needs=Scope.ANSWER)]
