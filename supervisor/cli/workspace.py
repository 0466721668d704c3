"""Commands for the agent's workspace and its services."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from supervisor.cli.client import CommandClient, interaction_named, with_client
from supervisor.cli.output import FAILED, Failure, conversation_option, emit, say
from supervisor.cli.screen import discard_typed, is_interactive
from supervisor.cli.transfer import IS_OFF, RemoteFiles, Transfer
from supervisor.client import ToolError
from supervisor.client.calls import given
from supervisor.features.workspace.messages import UNDO_PREFIX
from supervisor.runtime.patches import without_binary_data
from supervisor.runtime.textfile import name_some, printable
from supervisor.runtime.types import Json

_STANDARD_STREAM = "-"
_PATCH_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("path", default=".")
@conversation_option
@with_client
def ls(client: CommandClient, path: str, conversation: str | None) -> None:
    """List a folder of the workspace."""
    entries = RemoteFiles(client, conversation).entries(path)
    if not sys.stdout.isatty():
        emit({"entries": entries})
        return
    for entry in entries:
        size = f"{entry['size']:,}" if entry["type"] == "file" else entry["type"]
        click.echo(f"{size:>13}  {printable(entry['name'])}")


@click.command()
@click.argument("path")
@click.argument("target", default=".")
@click.option("--force", is_flag=True, help="Replace your files where they differ.")
@conversation_option
@with_client
def get(
    client: CommandClient, path: str, target: str, force: bool, conversation: str | None
) -> None:
    """Download a file or a folder from the workspace. A TARGET of - is stdout."""
    remote = RemoteFiles(client, conversation)
    if target == _STANDARD_STREAM:
        with remote.download(path) as download:
            sys.stdout.buffer.writelines(download.iter_bytes())
    else:
        _report(Transfer(remote, force=force).get(path, target))


@click.command()
@click.argument("paths", metavar="SOURCE... [TARGET]", nargs=-1, required=True)
@conversation_option
@with_client
def put(client: CommandClient, paths: tuple[str, ...], conversation: str | None) -> None:
    """Upload files or folders to the workspace, as cp -r would. A SOURCE of - is stdin."""
    *sources, target = paths if len(paths) > 1 else (*paths, ".")
    remote = RemoteFiles(client, conversation)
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
@conversation_option
@with_client
def execute(
    client: CommandClient, command: tuple[str, ...], timeout: int, conversation: str | None
) -> None:
    """Run a command in the workspace. Its output and its status are ours."""
    shown = {"stdout": 0, "stderr": 0}
    writers: dict[str, Callable[[str], None]] = {"stdout": _write, "stderr": partial(say, end="")}

    def show(told: Json) -> None:
        """If we are slow and miss a piece, the rest of that stream waits for the result."""
        match told.get("_meta"):
            case {"stream": "stdout" | "stderr" as stream, "offset": at} if at == shown[stream]:
                writers[stream](told["message"])
                shown[stream] += len(told["message"])

    arguments = given(command=command, timeoutSeconds=timeout, conversationId=conversation)
    result = _call(client, "workspace_exec", arguments, show)
    for stream, write in writers.items():
        write(result[stream][shown[stream] :])
    if result.get("timedOut"):
        say(f"supervisor: The command was ended after {timeout} s. Raise --timeout.")
    raise click.exceptions.Exit(result["exitCode"])


@click.command()
@click.argument("ident", metavar="[ID]", required=False)
@conversation_option
@with_client
def diff(client: CommandClient, ident: str | None, conversation: str | None) -> None:
    """Print what an interaction changed, or all changes, as a patch for `git apply`.

    An ID of `last` is the newest interaction. With --conversation, it is all that one's branch has.
    """
    if ident is not None and conversation is not None:
        raise click.UsageError("Give an interaction's ID or --conversation, not both.")
    named = (
        given(conversationId=conversation) if ident is None else interaction_named(client, ident)
    )
    result = _call(client, "workspace_diff", named)
    if sys.stdout.isatty():
        for line in without_binary_data(result["patch"]).split("\n")[:-1]:
            click.secho(
                printable(line.removesuffix("\r"), keep="\t"),
                fg=_PATCH_COLOURS.get(line[:1]),
                bold=line.startswith("diff "),
            )
    else:
        _write(result["patch"])
    for note in result.get("notes", ()):
        say(note)
    if others := [file["path"] for file in result["others"]]:
        say(f"Changed meanwhile, and not by its tool calls: {name_some(others)}.")
    if not result["files"]:
        say("No recorded file has changed." if ident is None else "It changed no recorded file.")
    if result.get("truncated"):
        raise click.exceptions.Exit(FAILED)


@click.command()
@click.argument("ident", metavar="ID")
@click.option(
    "--except",
    "excepted",
    metavar="PATH",
    multiple=True,
    help="Leave this file or folder as it is.",
)
@click.option("--yes", is_flag=True, help="On a terminal, do not ask first.")
@with_client
def undo(client: CommandClient, ident: str, excepted: tuple[str, ...], yes: bool) -> None:
    """Take back an interaction's changes to files.

    An ID of `last` is the newest interaction. Give an undo's id to take that back.
    """
    if ident.startswith(UNDO_PREFIX):
        named = {"undoId": ident}
    else:
        named = interaction_named(client, ident)
        if is_interactive() and not yes:
            _confirm_undo(_call(client, "workspace_diff", named), excepted)
    emit(_call(client, "workspace_undo", named | ({"except": excepted} if excepted else {})))


def _confirm_undo(diff: Json, excepted: tuple[str, ...]) -> None:
    files = [f for f in diff["files"] if not any(map(Path(f["path"]).is_relative_to, excepted))]
    if "undoId" in diff or not files:
        return
    say("It would take back:")
    for file in files:
        mark = "?" if file.get("unsure") or file.get("shared") else " "
        say(f"{mark} {file['status']:9} {printable(file['path'])}")
    if any(file.get("unsure") or file.get("shared") for file in files):
        say(
            "? It changed while a command of the agent's ran. If that was you saving it, keep it "
            "with --except PATH."
        )
    discard_typed()
    if not click.confirm("Undo?", default=False, err=True):
        raise Failure(FAILED, "Nothing was undone.")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument(
    "action", type=click.Choice(["list", "start", "stop", "remove", "logs"]), default="list"
)
@click.argument("name", required=False)
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@click.option("--cwd", metavar="FOLDER", help="With start, a folder in the workspace.")
@conversation_option
@with_client
def services(
    client: CommandClient,
    action: str,
    name: str | None,
    command: tuple[str, ...],
    cwd: str | None,
    conversation: str | None,
) -> None:
    """List the services, or start, stop or remove one, or print its logs.

    For example: supervisor services start web -- npm run dev
    """
    if (name is None) != (action == "list"):
        raise click.UsageError(f"{action} takes {'no' if name else 'a'} NAME.")
    if (command and action != "start") or (cwd and not command):
        raise click.UsageError("A command, with its --cwd, goes only with start.")
    arguments = given(name=name, command=command or None, cwd=cwd, conversationId=conversation)
    tool, more = ("stop", {"remove": True}) if action == "remove" else (action, {})
    result = _call(client, f"service_{tool}", arguments | more)
    if action == "logs" and sys.stdout.isatty():
        _write("".join(f"{line}\n" for line in result["lines"]))
    else:
        emit(result)


def _call(
    client: CommandClient,
    tool: str,
    arguments: Json,
    on_progress: Callable[[Json], None] | None = None,
) -> Json:
    try:
        return client.call_with_progress(tool, arguments, on_progress)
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
