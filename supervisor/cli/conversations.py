"""Commands that hold a conversation, and that manage them."""

import contextlib
import sys
from collections.abc import Iterator

import click

from supervisor.cli import keyboard
from supervisor.cli.client import Client, with_client
from supervisor.cli.following import follow
from supervisor.cli.options import conversation_option, suggested
from supervisor.cli.output import FAILED, INTERRUPTED, Failure, emit, say
from supervisor.cli.screen import BOLD, CYAN, DIM, PLAIN, Margin, Screen, mark, shorten
from supervisor.client import ToolError
from supervisor.client.calls import given
from supervisor.runtime.types import Json

_USAGE = "[list | new [TITLE] | set [ID] | close ID]"
_PASTE_SECONDS = 0.05
_MOST_SHOWN = 30
_ITEM = Margin("    ", "      ")


@click.command()
@conversation_option
@with_client
def chat(client: Client, conversation: str | None) -> None:
    """Talk with the agent, a prompt at a time. From a pipe, each line is a prompt."""
    if conversation is None:
        client.get("/status")  # A wrong address is better found before a prompt is typed.
    else:
        client.call("event_list", {"conversationId": conversation, "after": "latest"})
    is_typed, has_failed = keyboard.is_at_hand(), False
    for text in _typed_prompts() if is_typed else sys.stdin:
        try:
            if text.strip():
                ident = client.start(text.rstrip("\r\n"), conversation=conversation)
                follow(client, ident, is_new=True)
        except ToolError as error:
            Failure(FAILED, str(error)).show()
            has_failed = True
    if has_failed and not is_typed:
        raise click.exceptions.Exit(FAILED)


def _typed_prompts() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 - Importing it gives `input` editing keys and a history.

    say("Type a prompt and press Enter. Ctrl-D leaves.")
    while True:
        say("")
        try:
            if not sys.stdout.isatty():  # `input` would put its prompt among the results.
                say("» ", end="")
            text = input("» " if sys.stdout.isatty() else "")
            pasted = "".join(iter(lambda: keyboard.read(_PASTE_SECONDS) or "", ""))
        except (EOFError, KeyboardInterrupt) as stop:
            say("")
            raise click.exceptions.Exit(0 if isinstance(stop, EOFError) else INTERRUPTED) from None
        if text.strip() in ("/exit", "/quit"):
            return
        if pasted and sys.stdout.isatty():  # The line editor has echoed only the first line.
            say("\n".join(pasted.splitlines()))
        if text.strip():
            say("")
        yield "\n".join([text, *pasted.splitlines()])
        keyboard.discard_typed()  # A late answer to a question is not a prompt.


@click.command()
@click.argument("words", nargs=-1, metavar=_USAGE)
@click.option("--mode", help="With new or set: one of the modes that the list shows.")
@click.option("--model", help="With new or set: one of the models that the list shows.")
@click.option("--title", help="With new or set: a name for it.")
@with_client
def conversations(client: Client, /, words: tuple[str, ...], **options: str | None) -> None:
    """List the conversations with the modes and models on offer, or change them.

    \b
    new [TITLE]  open one, which runs beside the others and has its own memory
    set [ID]     change the mode, model or title of one, by default of main
    close ID     cancel its work and end it; its history stays
    """
    changes = given(**options)
    match words:
        case () | ("list",) if not changes:
            listing = client.call("conversation_list")
            _show(listing, listing.get("conversations"))
        case ("new", *title):
            named = {"title": " ".join(title)} if title else {}
            made = client.call("conversation_new", named | changes)
            ident = made.get("conversationId")
            _confirm(made, f"Opened {ident}. To use it: {suggested('chat')} --conversation {ident}")
        case ("set",) | ("set", _) if changes:
            which = {"conversationId": words[1]} if words[1:] else {}
            changed = client.call("conversation_set", which | changes)
            _show(changed, [changed])
        case ("close", str(ident)) if not changes:
            closed = client.call("conversation_close", {"conversationId": ident})
            _confirm(closed, f"Closed {ident}. Its history stays.")
        case _:
            raise click.UsageError(
                f"conversations takes {_USAGE}. Only new and set take --mode, --model and --title, "
                "and set needs one of them."
            )


def _confirm(result: Json, sentence: str) -> None:
    if sys.stdout.isatty():
        Screen(sys.stdout).line(sentence, PLAIN, mark("✓"))
    else:
        emit(result)


def _show(result: Json, listed: list[Json] | None) -> None:
    if not (listed and sys.stdout.isatty()):
        emit(result)
        return
    screen = Screen(sys.stdout)
    for each in listed:
        screen.line(f"{each['conversationId']}  {each['title'] or ''}", BOLD, mark("●", CYAN))
        if chosen := [f"{key} {each[key]}" for key in ("mode", "model") if each.get(key)]:
            screen.line(", ".join(chosen), DIM)
        if last := each["lastInteraction"]:
            text = f"{last['interactionId']} {last.get('phase', last['state'])}: {last['input']}"
            screen.line(shorten(f"last: {text}", screen.size.columns - 3), DIM)
    for category in ("mode", "model"):
        _show_offer(screen, category, listed[0].get(f"{category}s") or [])


def _show_offer(screen: Screen, category: str, offered: list[Json]) -> None:
    if not offered:
        return
    screen.gap()
    screen.line(f"For --{category}:", BOLD)
    width = max(len(each["id"]) for each in offered[:_MOST_SHOWN])
    for each in offered[:_MOST_SHOWN]:
        warning = " (may act without asking)" if each.get("asks") is False else ""
        screen.line(f"{each['id']:{width}}  {each['name']}{warning}", PLAIN, _ITEM)
    if len(offered) > _MOST_SHOWN:
        screen.line(f"{len(offered) - _MOST_SHOWN} more are in the piped output.", DIM, _ITEM)


COMMANDS = (chat, conversations)
