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
from supervisor.api.mcp.tools import Arguments, Tool, legible, success
from supervisor.api.secrets import may_see_secrets
from supervisor.door.access.principal import Principal, Scope
from supervisor.feature import Api, Core
from supervisor.features.workspace.commands import run_command
from supervisor.features.workspace.feature import Workspace
from supervisor.features.workspace.file_routes import file_routes
from supervisor.features.workspace.folders import Folders, WorkFolder
from supervisor.features.workspace.services import Owner, ServiceManager
from supervisor.features.workspace.snapshots import Snapshots
from supervisor.journal.actions import Action, Recorded
from supervisor.journal.events import NOWHERE, Kind, notice
from supervisor.journal.log import EventLog
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.patches import without_binary_data
from supervisor.runtime.types import Json
from supervisor.settings.values import Name

log = logging.getLogger(__name__)
_LONGEST_PROGRAM = 200
_SMALL_BYTES = 1024 * 1024
_USE_THE_ROUTE = (
    f"is over {_SMALL_BYTES} bytes. Use the route /files, or `supervisor get` and `put`."
)
_HUNK_HEADING = re.compile(r"^(@@ [^@]* @@).*", re.MULTILINE)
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
        self._events.add(NOWHERE, Kind.NOTICE, notice("undo", text, by=who.name, undone=ident))


class Places:
    """Finds the folder of the conversation that a caller names."""

    def __init__(self, folders: Folders, agent: Agent) -> None:
        self.folders = folders
        self._conversations = agent.conversations

    async def of(self, conversation: str) -> WorkFolder:
        await self._conversations.find_open(conversation)
        return await self.folders.of(conversation)


class _Somewhere(Arguments):
    conversation_id: str = Field(MAIN, description="The conversation whose folder is meant.")


class _Folder(_Somewhere):
    path: _Path = "."
    after: str = Field("", description="The `next` of the page before.")


class _Search(_Somewhere):
    query: str = Field("", max_length=200, description="Words that the path must have.")
    limit: int = Field(20, gt=0, le=1000)


class _File(_Somewhere):
    path: _Path


class _NewFile(_File):
    content: str
    encoding: Literal["utf-8", "base64"] = "utf-8"


class _Command(_Somewhere):
    command: CommandList
    timeout_seconds: float = Field(60, gt=0, le=3600)


class _Diff(Arguments):
    interaction_id: str | None = Field(
        None, description="By default, all since the first snapshot."
    )
    conversation_id: str | None = Field(None, description="Or all that one has on its branch.")


class _Undo(Arguments):
    interaction_id: str | None = Field(None, description="The interaction to take back.")
    undo_id: str | None = Field(None, description="Or the undo to take back.")
    excepted: list[str] = Field(
        [], alias="except", description="Files or folders of its diff to leave as they are."
    )


def file_tools(places: Places, agent: Agent, audit: AuditTrail) -> list[Tool]:
    async def file_list(arguments: _Folder, call: Call) -> Json:
        """List a folder of the agent's workspace."""
        files = (await places.of(arguments.conversation_id)).files
        return success(legible(await files.list(arguments.path, arguments.after)))

    async def file_search(arguments: _Search, call: Call) -> Json:
        """Find files in the agent's workspace by their paths. What git ignores is left out."""
        files = (await places.of(arguments.conversation_id)).files
        return success(legible(await files.search(arguments.query, arguments.limit)))

    async def file_read(arguments: _File, call: Call) -> Json:
        """Read a file of up to 1 MiB from the agent's workspace. If it is no text, it is base64."""
        files = (await places.of(arguments.conversation_id)).files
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

        files = (await places.of(arguments.conversation_id)).files
        return success(legible(await files.write(arguments.path, content())))

    async def workspace_exec(arguments: _Command, call: Call) -> Json:
        """Run a command in the agent's workspace, with no shell, and wait for it to exit. Its
        output also comes as progress."""
        folder = await places.of(conversation := arguments.conversation_id)
        audit.ran(call.principal, command := arguments.command)
        seconds, length = arguments.timeout_seconds, 0

        def report(stream: str, offset: int, text: str) -> None:
            nonlocal length
            length += len(text)
            call.report_progress(length, text, {"stream": stream, "offset": offset})

        async with folder.by_operator(None):
            return success(
                await run_command(agent.launcher, conversation, command, seconds, report)
            )

    return [
        Tool(file_list, _Folder, needs=Scope.WORKSPACE),
        Tool(file_search, _Search, needs=Scope.WORKSPACE),
        Tool(file_read, _File, needs=Scope.WORKSPACE),
        Tool(file_write, _NewFile, needs=Scope.WORKSPACE),
        Tool(workspace_exec, _Command, needs=Scope.WORKSPACE),
    ]


def snapshot_tools(workspace: Workspace, core: Core, audit: AuditTrail) -> list[Tool]:
    journal, checkouts = core.journal, core.checkouts

    async def diff_of(ident: str | None, conversation: str | None) -> Json:
        if conversation is None:
            return await (await _snapshots_of(workspace, core, ident)).diff(ident)
        if ident is not None:
            raise SupervisorError("Give either interactionId or conversationId.")
        await core.agent.conversations.find_open(conversation)
        if checkouts.of(conversation):
            return await checkouts.diff(conversation)
        diff = await (await _snapshots_of(workspace, core, None)).diff(None)
        note = "It has no branch of its own, so these are all the changes in your folder."
        return diff | {"notes": [note, *diff.get("notes", [])]}

    async def workspace_diff(arguments: _Diff, call: Call) -> Json:
        """Show the files that an interaction changed, and a patch that `git apply` takes.

        An `unsure` file changed while one of its commands ran, so somebody may have saved it then.
        `others` lists what others changed meanwhile, which no undo touches. In a conversation's
        diff, `runs` marks a file that would run on the user's machine once it is kept.
        """
        diff = await diff_of(arguments.interaction_id, arguments.conversation_id)
        if not may_see_secrets(call.principal):
            # No secret could be recognised in packed data, or in the line that git cuts short to
            # head a hunk.
            diff["patch"] = _HUNK_HEADING.sub(r"\1", without_binary_data(diff["patch"]))
        return success(legible(diff))

    async def workspace_undo(arguments: _Undo, call: Call) -> Json:
        """Take back an interaction's changes to files, or an earlier undo.

        If one of those files has changed since, this changes nothing. `notUndone` lists the
        gateway's writes and the hosts that it reached, which no undo takes back.
        """
        ident = arguments.interaction_id or arguments.undo_id
        if not ident or (arguments.interaction_id and arguments.undo_id):
            raise SupervisorError("Give either interactionId or undoId.")
        snapshots = await _snapshots_of(workspace, core, ident)
        undone = await snapshots.undo(ident, call.principal.name, arguments.excepted)
        audit.undid(call.principal, ident)
        actions = await journal.actions.of_interaction(int(ident)) if ident.isdecimal() else None
        if actions and (outside := actions.outside_effects()):
            undone["notUndone"] = outside
        return success(legible(undone))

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


class _Named(Arguments):
    name: Name


class _NewService(_Named):
    command: CommandList | None = Field(None, description="Leave it out to restart a service.")
    cwd: str = Field(".", description="A folder in the workspace.")


class _OldService(_Named):
    remove: bool = Field(False, description="Forget it too.")


class _Logs(_Named):
    limit: int = Field(200, gt=0, description="How many of the newest lines. 200 are kept.")


def service_tools(places: Places, caller: Owner, agent: Agent, audit: AuditTrail) -> list[Tool]:
    def conversation_of(arguments: Arguments, call: Call) -> str:
        if isinstance(arguments, _Somewhere):
            return arguments.conversation_id
        return origin_of(call, agent).conversation or MAIN

    async def services_for(arguments: Arguments, call: Call) -> ServiceManager:
        return (await places.of(conversation_of(arguments, call))).services

    async def service_start(arguments: _NewService, call: Call) -> Json:
        """Start a long-running program, such as a dev server, in place of any of that name.

        Use this and not a background job: a service is kept alive, starts again when the machine
        does, and its port is a view that the user can open. It must stay in the foreground.
        """
        if sum(len(word) + 1 for word in arguments.command or ()) > _COMMAND_CHARACTERS:
            raise SupervisorError(f"The command is over {_COMMAND_CHARACTERS} characters long.")
        name, conversation = arguments.name, conversation_of(arguments, call)
        services = await services_for(arguments, call)
        wanted = await services.define(name, arguments.command, arguments.cwd, caller, conversation)
        if caller is Owner.OPERATOR:
            audit.started_service(call.principal, name)
        else:
            title, detail = f"Start the service {name}", services.describe(wanted)
            answer = await agent.permissions.decide(title, detail, origin_of(call, agent))
            if answer.state != "allowed":
                raise SupervisorError(f"The operator has not allowed the service {name} to start.")
        try:
            return success(await services.start(wanted, caller, agent.launcher))
        finally:
            agent.views.drop()

    async def service_stop(arguments: _OldService, call: Call) -> Json:
        """End a service, with all that it has started. It stays stopped until service_start."""
        stopped = await (await services_for(arguments, call)).stop(
            arguments.name, caller, remove=arguments.remove
        )
        agent.views.drop()
        return success(stopped)

    async def service_list(arguments: Arguments, call: Call) -> Json:
        """List the services, each with its command and its state."""
        return success({"services": (await services_for(arguments, call)).statuses()})

    async def service_logs(arguments: _Logs, call: Call) -> Json:
        """Show the newest lines that a service has printed."""
        lines = (await services_for(arguments, call)).lines(arguments.name)
        return success({"lines": lines[-arguments.limit :]})

    tools: dict[Any, type[Arguments]] = {
        service_start: _NewService,
        service_stop: _OldService,
        service_list: Arguments,
        service_logs: _Logs,
    }
    if caller is Owner.AGENT:  # It has only its own conversation's.
        return [Tool(run, shape, needs=Scope.AGENT) for run, shape in tools.items()]
    return [
        Tool(run, type(shape.__name__, (_Somewhere, shape), {}), needs=Scope.WORKSPACE)
        for run, shape in tools.items()
    ]


def declare(workspace: Workspace, core: Core) -> Api:
    settings, agent, audit = core.settings, core.agent, AuditTrail(core.journal.log)

    async def files(number: int, actions: Recorded) -> tuple[Any, list[str]]:
        if actions.was_recording("files"):
            return actions.of_kind(Action.FILE), []
        return await (await _snapshots_of(workspace, core, str(number))).files_of(str(number))

    if workspace.folders is None:
        return Api(receipt={"files": files})
    places, tools, routes = Places(workspace.folders, agent), [], []
    if settings.workspace:
        routes += file_routes(places.of, settings.limits.client_timeout)
        tools += file_tools(places, agent, audit)
        tools += snapshot_tools(workspace, core, audit)
    tools += service_tools(places, Owner.OPERATOR, agent, audit)
    for_agent = service_tools(places, Owner.AGENT, agent, audit) if settings.agent.services else []
    return Api(tools=tools, routes=routes, agent_tools=for_agent, receipt={"files": files})


async def _snapshots_of(workspace: Workspace, core: Core, ident: str | None) -> Snapshots:
    """Those that have an interaction or an undo, or with no `ident` the shared folder's."""
    folders = workspace.folders
    if folders is None or folders.shared.snapshots is None:
        raise SupervisorError(workspace.why_no_snapshots)
    number = int(ident) if ident and re.fullmatch("[0-9]{1,18}", ident) else -1
    if (await core.journal.actions.of_interaction(number)).was_recording("files"):
        raise SupervisorError(
            f"The conversation of {ident} is closed, and its snapshots went with its folder. "
            f"`supervisor receipt {ident}` lists the files that it changed."
        )
    snapshots = (await folders.with_change(ident) if ident else folders.shared).snapshots
    assert snapshots is not None
    return snapshots
