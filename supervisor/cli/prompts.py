"""Commands that say something to the agent: a task or a steer, with files and comments."""

import contextlib
import functools
import io
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from supervisor.cli.branches import conversation_for, show_next_steps, task_options
from supervisor.cli.client import CommandClient, interaction_named, with_client
from supervisor.cli.following import follow
from supervisor.cli.output import emit, say, suggested
from supervisor.client import ClientError, ToolError
from supervisor.client.calls import Comment, given, said
from supervisor.protocol.interactions import START
from supervisor.runtime import textfile
from supervisor.runtime.types import Json

_COMMENT = re.compile(r"(.+?):([1-9]\d{0,8}):\s*(\S.*)", re.DOTALL)
_MAX_STDIN_BYTES = 32 * 1024 * 1024
_Command = Callable[..., None]


def _comments(context: click.Context, option: object, written: tuple[str, ...]) -> list[Comment]:
    matches = [_COMMENT.fullmatch(each) for each in written]
    if not all(matches):
        raise click.BadParameter("it must look like 'src/app.py:12: Use a constant here'")
    return [{"path": m[1], "line": int(m[2]), "text": m[3]} for m in matches if m]


def _text(context: click.Context, argument: object, text: str) -> str:
    if text != "-":
        return text
    if len(data := sys.stdin.buffer.read(_MAX_STDIN_BYTES + 1)) > _MAX_STDIN_BYTES:
        raise click.BadParameter("stdin is too long for a prompt. Use `supervisor put`")
    try:
        text = textfile.decode(data).rstrip("\n")
    except ValueError:
        raise click.BadParameter("stdin is not UTF-8 text. Send a file with --attach") from None
    if not text.strip():
        raise click.BadParameter("stdin is empty")
    return text


def _with(*options: Callable[[_Command], _Command]) -> Callable[[_Command], _Command]:
    return lambda command: functools.reduce(lambda c, add: add(c), reversed(options), command)


_prompt_options = _with(
    click.argument("text", callback=_text),
    click.option(
        "--attach",
        multiple=True,
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Send this image or other file with it. It can be repeated.",
    ),
    click.option(
        "--comment",
        multiple=True,
        callback=_comments,
        metavar="PATH:LINE:TEXT",
        help="A remark on a line, which is quoted. It can be repeated.",
    ),
)
_start_options = _with(
    _prompt_options,
    task_options,
    click.option("--mode", help="For this task alone: a mode that `conversations` shows."),
    click.option(
        "--timeout",
        type=click.FloatRange(0, 30 * 24 * 3600, min_open=True),
        metavar="SECONDS",
        help="Stop the task when it has run for so long.",
    ),
)


@click.command()
@_start_options
@with_client
def start(client: CommandClient, /, text: str, **options: Any) -> None:
    """Start an interaction, and print its id. A TEXT of - is read from stdin."""
    started, conversation = _start(client, text, options)
    emit(started if options["conversation"] else started | given(conversationId=conversation))


@click.command()
@_start_options
@with_client
def run(client: CommandClient, /, text: str, **options: Any) -> None:
    """Give the agent a task, see each step, and answer what it asks.

    A TEXT of - is read from stdin.
    """
    started, conversation = _start(client, text, options)
    if "interactionId" not in started:
        raise ToolError(f"The agent's {START} returned no interactionId.")
    follow(client, started["interactionId"], is_new=True)
    if conversation and not options["conversation"] and sys.stderr.isatty():
        show_next_steps(client, conversation)


@click.command()
@click.argument("ident", metavar="ID")
@_prompt_options
@with_client
def steer(client: CommandClient, /, ident: str, text: str, **options: Any) -> None:
    """Correct a task while it runs. If that cannot be done, TEXT is the next prompt.

    An ID of `last` is the newest interaction.
    """
    named = interaction_named(client, ident)
    if options["comment"]:
        events = client.call("event_list", named | {"limit": 1})["events"]
        _quote(client, options["comment"], events[0]["conversationId"] if events else None)
    result = client.call("interaction_steer", _said(text, options) | named)
    if not sys.stdout.isatty():
        emit(result)
    elif result["steered"]:
        say("The agent has it, and goes on with the task.")
    else:
        say(" ".join(result["notes"]))
        say(f"To follow that: {suggested('await')} {result['interactionId']}")


def _start(client: CommandClient, text: str, options: dict[str, Any]) -> tuple[Json, str | None]:
    arguments = _said(text, options)  # A file that will not do opens no conversation.
    conversation = conversation_for(client, text, options)
    _quote(client, options["comment"], conversation)
    arguments |= given(conversationId=conversation, mode=options["mode"])
    try:
        return client.call(
            START, arguments | given(timeoutSeconds=options["timeout"])
        ), conversation
    except ClientError:
        if conversation != options["conversation"]:  # It was opened for this task alone.
            with contextlib.suppress(ClientError):
                if not client.call("interaction_list", {"conversationId": conversation})[
                    "interactions"
                ]:
                    client.call("conversation_close", {"conversationId": conversation})
        raise


def _said(text: str, options: dict[str, Any]) -> Json:
    try:
        return said(text, options["attach"], options["comment"])
    except OSError as error:
        raise click.BadParameter(
            f"{error.filename}: {error.strerror}", param_hint="--attach"
        ) from None


def _quote(client: CommandClient, comments: list[Comment], conversation: str | None) -> None:
    """Add each one's line. One on a file that was deleted, or that we may not read, still goes."""
    for comment in comments:
        path, line = comment["path"], comment["line"]
        try:
            file = client.call("file_read", given(path=path, conversationId=conversation))
            text = file["content"] if file["encoding"] == "utf-8" else ""
            comment["quote"] = list(io.StringIO(text))[line - 1].removesuffix("\n")[:2000]
        except (ClientError, IndexError) as error:
            why = error if isinstance(error, ClientError) else "That is no line of UTF-8 text."
            say(f"The comment on {path}:{line} goes without a quote. {why}")
