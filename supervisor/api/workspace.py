"""The tools for the workspace: small files, commands, diffs and undo."""

import base64
import re
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from pydantic import Field

from supervisor.agent.workspace.commands import Commands
from supervisor.agent.workspace.files import Files
from supervisor.agent.workspace.snapshots import Snapshots
from supervisor.api.audit import AuditTrail
from supervisor.api.mcp.message import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.api.receipts import Receipts
from supervisor.door.access.principal import Scope
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json

_SMALL_BYTES = 1024 * 1024
_USE_THE_ROUTE = (
    f"is over {_SMALL_BYTES} bytes. Use the route /files, or `supervisor get` and `put`."
)
_NOT_UTF8 = re.compile("[\udc80-\udcff]")

CommandList = Annotated[
    list[str],
    Field(min_length=1, description='The program and its arguments, as in ["npm", "test"].'),
]
_Path = Annotated[str, Field(description="A path in the workspace.")]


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


def file_tools(files: Files, commands: Commands, audit: AuditTrail) -> list[Tool]:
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
        return success(await commands.run(arguments.command, arguments.timeout_seconds))

    return [
        Tool(file_list, _Folder, needs=Scope.WORKSPACE),
        Tool(file_read, _File, needs=Scope.WORKSPACE),
        Tool(file_write, _NewFile, needs=Scope.WORKSPACE),
        Tool(workspace_exec, _Command, needs=Scope.WORKSPACE),
    ]


def snapshot_tools(
    snapshots: Snapshots | str, receipts: Receipts | None, audit: AuditTrail
) -> list[Tool]:
    """In place of the snapshots, it takes a sentence that says why there are none."""

    def available() -> Snapshots:
        if isinstance(snapshots, str):
            raise SupervisorError(snapshots)
        return snapshots

    async def workspace_diff(arguments: _Diff, call: Call) -> Json:
        """Show the files that an interaction changed, and a patch that `git apply` takes."""
        return success(_legible(await available().diff(arguments.interaction_id)))

    async def workspace_undo(arguments: _Undo, call: Call) -> Json:
        """Take back an interaction's changes to files, or an earlier undo.

        If one of those files has changed since, this changes nothing. `notUndone` lists the
        gateway's writes and the hosts that it reached, which no undo takes back.
        """
        ident = arguments.interaction_id or arguments.undo_id
        if not ident or (arguments.interaction_id and arguments.undo_id):
            raise SupervisorError("Give either interactionId or undoId.")
        undone = await available().undo(ident, call.principal.name)
        audit.undid(call.principal, ident)
        if receipts and ident.isdecimal() and (outside := await receipts.outside_writes(ident)):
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
