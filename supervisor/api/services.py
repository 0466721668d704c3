"""The tools for services. The operator and the agent have the same ones, with different rights."""

from pydantic import Field

from supervisor.agent.services.manager import ServiceManager
from supervisor.agent.services.store import Owner
from supervisor.api.audit import AuditTrail
from supervisor.api.mcp.message import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.api.workspace import CommandList
from supervisor.door.access.principal import Scope
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json
from supervisor.settings.values import Name

_COMMAND_CHARACTERS = 8000  # Whoever is asked to allow it must be able to read all of it.


class _Named(Arguments):
    name: Name


class _NewService(_Named):
    command: CommandList | None = Field(None, description="Leave it out to restart a service.")
    cwd: str = Field(".", description="A folder in the workspace.")


class _Logs(_Named):
    limit: int = Field(200, gt=0, description="How many of the newest lines. 200 are kept.")


def service_tools(services: ServiceManager, caller: Owner, audit: AuditTrail) -> list[Tool]:
    async def service_start(arguments: _NewService, call: Call) -> Json:
        """Start a long-running program, such as a dev server, in place of any of that name.

        Use this and not a background job: a service is kept alive, starts again when the machine
        does, and its port is a view that the user can open. It must stay in the foreground.
        """
        if sum(len(word) + 1 for word in arguments.command or ()) > _COMMAND_CHARACTERS:
            raise SupervisorError(f"The command is over {_COMMAND_CHARACTERS} characters long.")
        if caller is Owner.OPERATOR:  # The agent's own start is recorded as a question.
            audit.started_service(call.principal, arguments.name)
        return success(
            await services.start(arguments.name, arguments.command, arguments.cwd, caller)
        )

    async def service_stop(arguments: _Named, call: Call) -> Json:
        """End a service, with all that it has started."""
        return success(await services.stop(arguments.name, caller))

    async def service_list(arguments: Arguments, call: Call) -> Json:
        """List the services, each with its command and its state."""
        return success({"services": services.statuses()})

    async def service_logs(arguments: _Logs, call: Call) -> Json:
        """Show the newest lines that a service has printed."""
        return success({"lines": services.lines(arguments.name)[-arguments.limit :]})

    needs = Scope.AGENT if caller is Owner.AGENT else Scope.WORKSPACE
    return [
        Tool(service_start, _NewService, needs=needs),
        Tool(service_stop, _Named, needs=needs),
        Tool(service_list, needs=needs),
        Tool(service_logs, _Logs, needs=needs),
    ]
