"""Commands that hold a conversation, and that manage them."""

import sys
from collections.abc import Iterator
from typing import Any

import click

from supervisor.cli.branches import checkout_options, close_conversation, show_notes
from supervisor.cli.client import CommandClient, conversation_named, with_client
from supervisor.cli.following import follow
from supervisor.cli.output import (
    FAILED,
    INTERRUPTED,
    Failure,
    conversation_option,
    emit,
    say,
    suggested,
)
from supervisor.cli.screen import (
    BOLD,
    CYAN,
    DIM,
    PLAIN,
    Margin,
    Screen,
    is_interactive,
    mark,
    shorten,
    typed_prompt,
)
from supervisor.client import ToolError
from supervisor.client.calls import given
from supervisor.runtime.types import Json

_USAGE = "[list | closed | new [TITLE] | set [ID] | close ID]"
_MAX_SHOWN = 30
_ITEM = Margin("    ", "      ")


@click.command()
@conversation_option
@with_client
def chat(client: CommandClient, conversation: str | None) -> None:
    """Talk with the agent, and type while it works to steer it.

    From a pipe, each line is a prompt.
    """
    if conversation is None:
        client.get("/status")  # A wrong address is better found before a prompt is typed.
    else:
        client.call("event_list", {"conversationId": conversation, "after": "latest"})
    is_typed, has_failed = is_interactive(), False
    for text in filter(str.strip, _typed_prompts() if is_typed else sys.stdin):
        tasks: list[str] = []  # A steer that comes too late is added.
        try:
            tasks.append(client.start(text.rstrip("\r\n"), conversation=conversation))
        except ToolError as error:
            Failure(FAILED, str(error)).show()
            has_failed = True
        for ident in tasks:
            try:
                follow(client, ident, is_new=True, on_next=tasks.append if is_typed else None)
            except ToolError as error:
                Failure(FAILED, str(error)).show()
                has_failed = True
    if has_failed and not is_typed:
        raise click.exceptions.Exit(FAILED)


def _typed_prompts() -> Iterator[str]:
    say("Type a prompt and press Enter. While the agent works, type to steer it. Ctrl-D leaves.")
    while True:
        say("")
        try:
            text = typed_prompt()
        except (EOFError, KeyboardInterrupt) as stop:
            say("")
            raise click.exceptions.Exit(0 if isinstance(stop, EOFError) else INTERRUPTED) from None
        if text.strip() in ("/exit", "/quit"):
            return
        if text.strip():
            say("")
        yield text


@click.command()
@click.argument("words", nargs=-1, metavar=_USAGE)
@checkout_options
@click.option("--mode", help="With new or set: one of the modes that the list shows.")
@click.option("--model", help="With new or set: one of the models that the list shows.")
@click.option("--title", help="With new or set: a name for it.")
@with_client
def conversations(client: CommandClient, /, words: tuple[str, ...], **options: Any) -> None:
    """List the conversations with the modes and models on offer, or change them.

    \b
    closed       list those that were closed last
    new [TITLE]  open one, which runs beside the others and has its own memory
    set [ID]     change the mode, model or title of one, by default of main
    close ID     cancel its work and end it; its history stays
    """
    changes = given(agent=options.pop("preset"), **options)
    match words:
        case () | ("list",) | ("closed",) if not changes:
            listing = client.call("conversation_list", {"closed": words == ("closed",)})
            _show(listing, listing.get("conversations"))
        case ("new", *title):
            named = {"title": " ".join(title)} if title else {}
            made = client.call("conversation_new", named | changes)
            ident = made.get("conversationId")
            if sys.stdout.isatty():
                show_notes(made, Screen(sys.stdout))
            _confirm(made, f"Opened {ident}. To use it: {suggested('chat')} --conversation {ident}")
        case ("set",) | ("set", _) if changes and changes.keys() <= {"mode", "model", "title"}:
            which = {"conversationId": conversation_named(client, words[1])} if words[1:] else {}
            changed = client.call("conversation_set", which | changes)
            _show(changed, [changed])
        case ("close", str(ident)) if not changes:
            close_conversation(client, conversation_named(client, ident))
        case _:
            raise click.UsageError(
                f"conversations takes {_USAGE}. Only new and set take --mode, --model and --title, "
                "and set needs one of them. Only new takes --preset, --base and --checkout."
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
        state = "closed" if "closedAt" in each else "awake" if each["awake"] else "asleep"
        chosen = [f"{key} {each[key]}" for key in ("mode", "model") if each.get(key)]
        screen.line(", ".join([each["agent"], state, *chosen]), DIM)
        if each["branch"]:
            size = f"{each['diskBytes'] / 1e6:,.1f} MB" if each.get("diskBytes") else None
            facts = (each["branch"], size, each.get("keptAt") and "kept", each.get("url"))
            screen.line(", ".join(filter(None, facts)), DIM)
        if last := each["lastInteraction"]:
            text = f"{last['interactionId']} {last.get('phase', last['state'])}: {last['input']}"
            screen.line(shorten(f"last: {text}", screen.size.columns - 3), DIM)
    by_agent = {each["agent"]: each for each in reversed(listed)}
    for agent, each in reversed(by_agent.items()):
        for category in ("mode", "model"):
            heading = f"For --{category}, with {agent}:" if by_agent.keys() - {agent} else None
            _show_offer(screen, heading or f"For --{category}:", each.get(f"{category}s") or [])


def _show_offer(screen: Screen, heading: str, offered: list[Json]) -> None:
    if not offered:
        return
    screen.gap()
    screen.line(heading, BOLD)
    width = max(len(each["id"]) for each in offered[:_MAX_SHOWN])
    for each in offered[:_MAX_SHOWN]:
        warning = " (may act without asking)" if each.get("asks") is False else ""
        screen.line(f"{each['id']:{width}}  {each['name']}{warning}", PLAIN, _ITEM)
    if len(offered) > _MAX_SHOWN:
        screen.line(f"{len(offered) - _MAX_SHOWN} more are in the piped output.", DIM, _ITEM)
