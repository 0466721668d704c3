"""The workspace's tools: small files, commands, diffs, undo and services."""

import base64
import logging
import re
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from pydantic import Field

from supervisor.agent.conversations import MAIN
from supervisor.agent.lifecycle import Agent
from supervisor.api.mcp.agent_side import origin_of
from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.api.secrets import may_see_secrets
from supervisor.door.access.principal import Principal, Scope
from supervisor.feature import Api, Core
from supervisor.features.workspace.commands import run_command
from supervisor.features.workspace.feature import Workspace
from supervisor.features.workspace.file_routes import file_routes
from supervisor.features.workspace.messages import without_binary_data
from supervisor.features.workspace.services import Owner, ServiceManager
from supervisor.features.workspace.snapshots import Snapshots
from supervisor.journal.actions import Recorded
from supervisor.journal.events import NOWHERE, Kind, notice
from supervisor.journal.log import EventLog
from supervisor.journal.service import Journal
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json
from supervisor.settings.values import Name

log = logging.getLogger(__name__)
_LONGEST_PROGRAM = 200
_SMALL_BYTES = 1024 * 1024
_USE_THE_ROUTE = (
    f"is over {_SMALL_BYTES} bytes. Use the route /files, or `supervisor get` and `put`."
)
_HUNK_HEADING = re.compile(r"^(@@ [^@]* @@).*", re.MULTILINE)
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
CommandList = Annotated[
    list[str],
    Field(min_length=1, description='The program and its arguments, as in ["npm", "test"].'),
]
_Path = Annotated[str, Field(description="A path in the workspace.")]
_COMMAND_CHARACTERS = 8000  # Whoever is asked to allow it must be able to read all of it.


class AuditTrail:
    def __init__(self, events: EventLog) -> None:
        self._events = events

    def ran(self, who: Principal, command: list[str]) -> None:
        """The program's arguments are left out, because they may hold a secret."""
        program = self._events.redactor.text(command[0])[:_LONGEST_PROGRAM]
        text = f"{who.name} runs {program!r} in the workspace"
        log.info("%s", text)
        self._events.add(NOWHERE, Kind.NOTICE, notice("exec", f"{text}.", by=who.name))

    def started_service(self, who: Principal, name: str) -> None:
        text = f"{who.name} starts the service {name}."
        self._events.add(NOWHERE, Kind.NOTICE, notice("exec", text, by=who.name))

    def undid(self, who: Principal, ident: str) -> None:
        text = f"{who.name} undid {ident}."
        self._events.add(NOWHERE, Kind.NOTICE, notice("undo", text, by=who.name))


class _Folder(Arguments):
    path: _Path = "."
    after: str = Field("", description="The `next` of the page before.")


class _File(Arguments):
    path: _Path


class _NewFile(_File):
    content: str
    encoding: Literal["utf-8", "base64"] = "utf-8"


class _Command(Arguments):
    command: CommandList
    timeout_seconds: float = Field(60, gt=0, le=3600)


class _Diff(Arguments):
    interaction_id: str | None = Field(
        None, description="By default, all since the first snapshot."
    )


class _Undo(Arguments):
    interaction_id: str | None = Field(None, description="The interaction to take back.")
    undo_id: str | None = Field(None, description="Or the undo to take back.")
    excepted: list[str] = Field(
        [], alias="except", description="Files or folders of its diff to leave as they are."
    )


def file_tools(workspace: Workspace, agent: Agent, audit: AuditTrail) -> list[Tool]:
    files = workspace.files

    async def file_list(arguments: _Folder, call: Call) -> Json:
        """List a folder of the agent's workspace."""
        return success(_legible(await files.list(arguments.path, arguments.after)))

    async def file_read(arguments: _File, call: Call) -> Json:
        """Read a file of up to 1 MiB from the agent's workspace. If it is no text, it is base64."""
        async with files.read(arguments.path) as file:
            if file.size > _SMALL_BYTES:
                raise SupervisorError(f"{arguments.path!r} {_USE_THE_ROUTE}")
            data = b"".join([chunk async for chunk in file.content])
        try:
            content, encoding = data.decode(), "utf-8"
        except UnicodeDecodeError:
            content, encoding = base64.b64encode(data).decode(), "base64"
        return success({"content": content, "encoding": encoding, "size": len(data)})

    async def file_write(arguments: _NewFile, call: Call) -> Json:
        """Write a file of up to 1 MiB in the agent's workspace, and make its folders."""
        if arguments.path.endswith("/"):
            raise SupervisorError("A path that ends in / names a folder. Add the file's name.")
        data = _content_of(arguments)

        async def content() -> AsyncIterator[bytes]:
            yield data

        return success(_legible(await files.write(arguments.path, content())))

    async def workspace_exec(arguments: _Command, call: Call) -> Json:
        """Run a command in the agent's workspace, with no shell, and wait for it to exit."""
        audit.ran(call.principal, arguments.command)
        async with workspace.by_operator(None):
            ran = await run_command(agent.launcher, arguments.command, arguments.timeout_seconds)
        return success(ran)

    return [
        Tool(file_list, _Folder, needs=Scope.WORKSPACE),
        Tool(file_read, _File, needs=Scope.WORKSPACE),
        Tool(file_write, _NewFile, needs=Scope.WORKSPACE),
        Tool(workspace_exec, _Command, needs=Scope.WORKSPACE),
    ]


def snapshot_tools(workspace: Workspace, journal: Journal, audit: AuditTrail) -> list[Tool]:
    async def workspace_diff(arguments: _Diff, call: Call) -> Json:
        """Show the files that an interaction changed, and a patch that `git apply` takes.

        An `unsure` file changed while one of its commands ran, so somebody may have saved it then.
        `others` lists what others changed meanwhile, which no undo touches.
        """
        diff = await _snapshots_of(workspace).diff(arguments.interaction_id)
        if not may_see_secrets(call.principal):
            # No secret could be recognised in packed data, or in the line that git cuts short to
            # head a hunk.
            diff["patch"] = _HUNK_HEADING.sub(r"\1", without_binary_data(diff["patch"]))
        return success(_legible(diff))

    async def workspace_undo(arguments: _Undo, call: Call) -> Json:
        """Take back an interaction's changes to files, or an earlier undo.

        If one of those files has changed since, this changes nothing. `notUndone` lists the
        gateway's writes and the hosts that it reached, which no undo takes back.
        """
        ident = arguments.interaction_id or arguments.undo_id
        if not ident or (arguments.interaction_id and arguments.undo_id):
            raise SupervisorError("Give either interactionId or undoId.")
        undone = await _snapshots_of(workspace).undo(ident, call.principal.name, arguments.excepted)
        audit.undid(call.principal, ident)
        actions = await journal.actions.of_interaction(int(ident)) if ident.isdecimal() else None
        if actions and (outside := actions.outside_effects()):
            undone["notUndone"] = outside
        return success(_legible(undone))

    return [
        Tool(workspace_diff, _Diff, needs=Scope.READ),
        Tool(workspace_undo, _Undo, needs=Scope.WORKSPACE),
    ]


def _content_of(file: _NewFile) -> bytes:
    too_large = SupervisorError(f"The content {_USE_THE_ROUTE}")
    if len(file.content) > 2 * _SMALL_BYTES:
        raise too_large
    data = file.content.encode()
    if file.encoding == "base64":
        try:
            data = base64.b64decode(b"".join(data.split()), validate=True)
        except ValueError:
            raise SupervisorError("The content is not base64, as `encoding` says.") from None
    if len(data) > _SMALL_BYTES:
        raise too_large
    return data


def _legible(value: Any) -> Any:
    """MCP carries only Unicode, so a name's byte that is not UTF-8 is shown as U+FFFD."""
    if isinstance(value, dict):
        return {key: inner if key == "patch" else _legible(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_legible(inner) for inner in value]
    return _NOT_UTF8.sub("\ufffd", value) if isinstance(value, str) else value


class _Named(Arguments):
    name: Name


class _NewService(_Named):
    command: CommandList | None = Field(None, description="Leave it out to restart a service.")
    cwd: str = Field(".", description="A folder in the workspace.")


class _Logs(_Named):
    limit: int = Field(200, gt=0, description="How many of the newest lines. 200 are kept.")


def service_tools(
    services: ServiceManager, caller: Owner, agent: Agent, audit: AuditTrail
) -> list[Tool]:
    async def service_start(arguments: _NewService, call: Call) -> Json:
        """Start a long-running program, such as a dev server, in place of any of that name.

        Use this and not a background job: a service is kept alive, starts again when the machine
        does, and its port is a view that the user can open. It must stay in the foreground.
        """
        if sum(len(word) + 1 for word in arguments.command or ()) > _COMMAND_CHARACTERS:
            raise SupervisorError(f"The command is over {_COMMAND_CHARACTERS} characters long.")
        name, origin = arguments.name, origin_of(call, agent)
        conversation = origin.conversation or MAIN
        wanted = await services.define(name, arguments.command, arguments.cwd, caller, conversation)
        if caller is Owner.OPERATOR:
            audit.started_service(call.principal, name)
        else:
            title, detail = f"Start the service {name}", services.describe(wanted)
            if (await agent.permissions.decide(title, detail, origin)).state != "allowed":
                raise SupervisorError(f"The operator has not allowed the service {name} to start.")
        try:
            return success(await services.start(wanted, caller, agent.launcher))
        finally:
            agent.views.drop()

    async def service_stop(arguments: _Named, call: Call) -> Json:
        """End a service, with all that it has started."""
        stopped = await services.stop(arguments.name, caller)
        agent.views.drop()
        return success(stopped)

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


def declare(workspace: Workspace, core: Core) -> Api:
    settings, audit, services = core.settings, AuditTrail(core.journal.log), workspace.services

    async def files(number: int, actions: Recorded) -> tuple[Any, list[str]]:
        return await _snapshots_of(workspace).files_of(str(number))

    tools, routes = [], []
    if settings.workspace:
        routes += file_routes(workspace.files, settings.limits.client_timeout)
        tools += file_tools(workspace, core.agent, audit)
        tools += snapshot_tools(workspace, core.journal, audit)
    if services:
        tools += service_tools(services, Owner.OPERATOR, core.agent, audit)
    for_agent = services if settings.agent.services else None
    agent_tools = service_tools(for_agent, Owner.AGENT, core.agent, audit) if for_agent else []
    return Api(tools=tools, routes=routes, agent_tools=agent_tools, receipt={"files": files})


def _snapshots_of(workspace: Workspace) -> Snapshots:
    if workspace.snapshots is None:
        raise SupervisorError(workspace.why_no_snapshots)
    return workspace.snapshots
