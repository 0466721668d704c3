"""Commands that open a conversation on a branch of its own, and keep, publish or drop its work."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import click

from supervisor.cli.client import CommandClient, with_client
from supervisor.cli.output import FAILED, conversation_option, emit, suggested
from supervisor.cli.screen import DIM, GREEN, PLAIN, YELLOW, Screen, mark
from supervisor.client.calls import given
from supervisor.runtime.textfile import name_some
from supervisor.runtime.types import Json

_TITLE_CHARACTERS = 60
_which = click.argument("conversation", metavar="CONVERSATION")


def checkout_options(command: Callable[..., None]) -> Callable[..., None]:
    """`preset`, `base` and `checkout`, for a new conversation."""
    options = (
        click.option("--preset", metavar="NAME", help="A new conversation's agent, such as codex."),
        click.option("--base", metavar="REF", help="Start it from this branch, tag or commit."),
        click.option(
            "--checkout/--no-checkout",
            default=None,
            help="Whether it gets a branch and a folder of its own, or shares yours.",
        ),
    )
    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(options), command)


def task_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that `conversation_for` takes."""
    new = click.option("--new", is_flag=True, help="In a new conversation, on a branch of its own.")
    return conversation_option(new(checkout_options(command)))


def conversation_for(client: CommandClient, text: str, options: dict[str, Any]) -> str | None:
    """The conversation for a task, which is opened if the options ask for that."""
    wanted = given(agent=options["preset"], base=options["base"], checkout=options["checkout"])
    if not (options["new"] or wanted):
        named: str | None = options["conversation"]
        return named
    if options["conversation"] is not None:
        raise click.UsageError(
            "--conversation names one that is there, so it takes no --new, --preset, --base or "
            "--checkout."
        )
    made = client.call("conversation_new", wanted | {"title": title_of(text)})
    if not made.get("branch"):  # Else its first task tells the same.
        show_notes(made, Screen(sys.stderr))
    return str(made["conversationId"])


def title_of(text: str) -> str:
    line = " ".join(text.strip().partition("\n")[0].split())
    if len(line) <= _TITLE_CHARACTERS:
        return line
    return line[: _TITLE_CHARACTERS + 1].rpartition(" ")[0] or line[:_TITLE_CHARACTERS]


def show_next_steps(client: CommandClient, conversation: str) -> None:
    rows = client.call("conversation_list")["conversations"]
    if any(row["conversationId"] == conversation and row["branch"] for row in rows):
        (screen := Screen(sys.stderr)).line("")
        for view in client.get("/status")["views"]:
            if view.get("conversationId") == conversation and view.get("url"):
                screen.line(f"To try it: {view['url']}", DIM)
        screen.line(f"To read it: {suggested('diff')} --conversation {conversation}", DIM)
        screen.line(f"Then: {suggested('keep')} {conversation}, or publish, or drop.", DIM)


def show_notes(result: Json, screen: Screen) -> None:
    for note in result.get("notes", ()):
        screen.line(note, YELLOW, mark("!", YELLOW))


def _report(result: Json, *sentences: str | None) -> None:
    if not sys.stdout.isatty():
        emit(result)
        return
    screen = Screen(sys.stdout)
    for number, sentence in enumerate(filter(None, sentences)):
        screen.line(sentence, PLAIN, mark(" " if number else "✓", GREEN))
    show_notes(result, screen)


@click.command()
@_which
@click.option("--message", help="For the commit of what is left. Default: its title.")
@with_client
def keep(client: CommandClient, conversation: str, message: str | None) -> None:
    """Merge a conversation's work into the branch that you are on.

    CONVERSATION is an id, a title or `last`.
    """
    kept = client.call("conversation_keep", given(conversationId=conversation, message=message))
    files = name_some([file["path"] for file in kept["files"]])
    if not files:
        _report(kept, "No file has changed: your branch has all of that already.")
        return
    freeing = f"To free its folder: {suggested('drop')} {conversation}"
    _report(kept, f"Kept as {kept['commit'][:12]}: {files}", freeing)


@click.command()
@_which
@click.option("--title", help="Default: the conversation's.")
@click.option("--body", help="The pull request's text.")
@with_client
def publish(client: CommandClient, conversation: str, title: str | None, body: str | None) -> None:
    """Push a conversation's branch, and open or update its pull request.

    CONVERSATION is an id, a title or `last`.
    """
    arguments = given(conversationId=conversation, title=title, body=body)
    # Asking for progress gets a stream, whose heartbeats keep an edge from closing it.
    published = client.call("conversation_publish", arguments, lambda text: None)
    _report(published, f"Pushed {published['branch']}.", published["url"])


@click.command()
@_which
@click.option("--force", is_flag=True, help="Delete its folder even if that loses something.")
@with_client
def drop(client: CommandClient, conversation: str, force: bool) -> None:
    """Close a conversation and free its folder. Unkept work stays as a branch.

    CONVERSATION is an id, a title or `last`.
    """
    close_conversation(client, conversation, force=force)


def close_conversation(client: CommandClient, conversation: str, *, force: bool = False) -> None:
    closed = client.call(
        "conversation_close", given(conversationId=conversation, force=force or None)
    )
    saved = closed.get("branch") and f"Its work is on your branch {closed['branch']}."
    _report(closed, f"Closed {conversation}. Its history stays.", saved)
    if closed.get("folder"):
        raise click.exceptions.Exit(FAILED)
