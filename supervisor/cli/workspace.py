"""Commands for the agent's workspace and its services."""

import sys

import click

from supervisor.agent.workspace.messages import UNDO_PREFIX
from supervisor.cli.client import Client, with_client
from supervisor.cli.interaction_ids import interaction_named
from supervisor.cli.output import FAILED, Failure, emit, say
from supervisor.cli.transfer import IS_OFF, RemoteFiles, Transfer
from supervisor.client import ToolError
from supervisor.runtime.logs import printable
from supervisor.runtime.types import Json

_STANDARD_STREAM = "-"
_PATCH_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("path", default=".")
@with_client
def ls(client: Client, path: str) -> None:
    """List a folder of the workspace."""
    entries = RemoteFiles(client).entries(path)
    if not sys.stdout.isatty():
        emit({"entries": entries})
        return
    for entry in entries:
        size = f"{entry['size']:,}" if entry["type"] == "file" else entry["type"]
        click.echo(f"{size:>13}  {printable(entry['name'])}")


@click.command()
@click.argument("path")
@click.argument("target", default=".")
@with_client
def get(client: Client, path: str, target: str) -> None:
    """Download a file or a folder from the workspace. A TARGET of - is stdout."""
    remote = RemoteFiles(client)
    if target == _STANDARD_STREAM:
        with remote.download(path) as download:
            sys.stdout.buffer.writelines(download.iter_bytes())
    else:
        _report(Transfer(remote).get(path, target))


@click.command()
@click.argument("paths", metavar="SOURCE... [TARGET]", nargs=-1, required=True)
@with_client
def put(client: Client, paths: tuple[str, ...]) -> None:
    """Upload files or folders to the workspace, as cp -r would. A SOURCE of - is stdin."""
    *sources, target = paths if len(paths) > 1 else (*paths, ".")
    remote = RemoteFiles(client)
    if sources != [_STANDARD_STREAM]:
        _report(Transfer(remote).put(sources, target))
    elif len(paths) == 1:
        raise click.UsageError(
            "Name the file that stdin goes to, as in: supervisor put - notes.txt"
        )
    else:
        size = remote.upload(target, iter(lambda: sys.stdin.buffer.read(1 << 18), b""))
        emit({"files": 1, "bytes": size})


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option(
    "--timeout", type=click.IntRange(1, 3600), default=600, metavar="SECONDS", show_default=True
)
@with_client
def execute(client: Client, command: tuple[str, ...], timeout: int) -> None:
    """Run a command in the workspace. Its output comes when it ends, and its status is ours."""
    result = _call(client, "workspace_exec", {"command": command, "timeoutSeconds": timeout})
    _write(result["stdout"])
    say(result["stderr"], end="")
    if result.get("timedOut"):
        say(f"supervisor: The command was ended after {timeout} s. Raise --timeout.")
    raise click.exceptions.Exit(result["exitCode"])


@click.command()
@click.argument("ident", metavar="[ID]", required=False)
@with_client
def diff(client: Client, ident: str | None) -> None:
    """Print what an interaction changed, or all changes, as a patch for `git apply`.

    An ID of `last` is the newest interaction.
    """
    result = _call(
        client, "workspace_diff", {} if ident is None else interaction_named(client, ident)
    )
    if sys.stdout.isatty():
        for line in _without_binary_data(result["patch"]):
            click.secho(
                printable(line, keep="\t"),
                fg=_PATCH_COLOURS.get(line[:1]),
                bold=line.startswith("diff "),
            )
    else:
        _write(result["patch"])
    for note in result.get("notes", ()):
        say(note)
    if not result["files"]:
        say("No recorded file has changed.")
    if result.get("truncated"):
        raise click.exceptions.Exit(FAILED)


@click.command()
@click.argument("ident", metavar="ID")
@with_client
def undo(client: Client, ident: str) -> None:
    """Take back an interaction's changes to files.

    An ID of `last` is the newest interaction. Give an undo's id to take that back.
    """
    named = {"undoId": ident} if ident.startswith(UNDO_PREFIX) else interaction_named(client, ident)
    emit(_call(client, "workspace_undo", named))


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("action", type=click.Choice(["list", "start", "stop", "logs"]), default="list")
@click.argument("name", required=False)
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@click.option("--cwd", metavar="FOLDER", help="With start, a folder in the workspace.")
@with_client
def services(
    client: Client, action: str, name: str | None, command: tuple[str, ...], cwd: str | None
) -> None:
    """List the services, or start or stop one, or print its logs.

    For example: supervisor services start web -- npm run dev
    """
    if (name is None) != (action == "list"):
        raise click.UsageError(f"{action} takes {'no' if name else 'a'} NAME.")
    if (command and action != "start") or (cwd and not command):
        raise click.UsageError("A command, with its --cwd, goes only with start.")
    given = {"name": name, "command": command, "cwd": cwd}
    result = _call(
        client, f"service_{action}", {key: value for key, value in given.items() if value}
    )
    if action == "logs" and sys.stdout.isatty():
        _write("".join(f"{line}\n" for line in result["lines"]))
    else:
        emit(result)


def _call(client: Client, tool: str, arguments: Json) -> Json:
    try:
        return client.call(tool, arguments)
    except ToolError as error:
        if "unknown tool" in str(error).lower()[:40]:
            raise Failure(FAILED, IS_OFF) from None
        raise


def _report(transfer: Transfer) -> None:
    emit({"files": transfer.files, "bytes": transfer.bytes})
    if transfer.failures:
        raise Failure(FAILED, f"{transfer.failures} could not be copied. The lines above say why.")


def _write(text: str) -> None:
    """A pipe gets the very text. A terminal gets nothing that could drive it."""
    shown = printable(text.replace("\r\n", "\n"), keep="\n\t") if sys.stdout.isatty() else text
    click.echo(shown.encode(), nl=False)


def _without_binary_data(patch: str) -> list[str]:
    lines, is_data = [], False
    for line in patch.split("\n")[:-1]:
        is_data &= not line.startswith("diff --git ")
        if not is_data:
            lines.append(line.removesuffix("\r"))
        is_data |= line == "GIT binary patch"
    return lines


COMMANDS = (ls, get, put, execute, diff, undo, services)
