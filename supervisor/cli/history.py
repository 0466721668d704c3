"""Commands that show what the agent has done, and what it is doing."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from datetime import datetime

import click

from supervisor.cli.client import CommandClient, interaction_named, with_client
from supervisor.cli.following import show_without_asking, still_open
from supervisor.cli.output import (
    FAILED,
    GONE,
    INTERRUPTED,
    Failure,
    conversation_option,
    emit,
    say,
    suggested,
)
from supervisor.cli.screen import DIM, GREEN, PLAIN, RED, YELLOW, Margin, Screen, mark, shorten
from supervisor.cli.transcript import Transcript
from supervisor.client import Event, Refused
from supervisor.client.calls import given
from supervisor.runtime.textfile import printable
from supervisor.runtime.types import Json

_SIGNS = {"completed": ("✓", GREEN), "rejected": ("✗", RED), "cancelled": ("✗", DIM)}
_ROOM_FOR_INPUT = 24


@click.command()
@click.argument("ident", metavar="[ID]", required=False)
@conversation_option
@click.option("--limit", type=click.IntRange(1, 1000), help="How many to list. Default: 50.")
@click.option("--before", metavar="ID", help="List only those older than this one.")
@click.option("--search", metavar="WORDS", help="List only those whose prompt or result has them.")
@with_client
def history(
    client: CommandClient,
    ident: str | None,
    conversation: str | None,
    limit: int | None,
    before: str | None,
    search: str | None,
) -> None:
    """List the latest interactions, or show all the steps of one."""
    filters = given(conversationId=conversation, limit=limit, before=before, query=search)
    if ident is None:
        _show_list(client.call("interaction_list", filters), is_search=bool(search))
    elif filters:
        raise click.UsageError(
            "--conversation, --limit, --before and --search go with the list, not an ID."
        )
    else:
        with _explaining_refusals():
            _show_one(client, interaction_named(client, ident)["interactionId"])


@click.command()
@conversation_option
@click.option(
    "--after", type=click.IntRange(0), metavar="SEQ", help="0 is the start. Default: now."
)
@with_client
def watch(client: CommandClient, conversation: str | None, after: int | None) -> None:
    """Follow all that the agent does, until Ctrl-C. A pipe gets one event a line."""
    transcript = Transcript(Screen(sys.stdout))

    def tell_outage(is_gone: bool) -> None:
        transcript.screen.end_line()
        say(GONE if is_gone else "It is back.")

    try:
        with _explaining_refusals():
            start = client.newest_seq() if after is None else after
            events = client.events(start, conversation=conversation, on_outage=tell_outage)
            if transcript.screen.is_terminal:
                _show_live(client, transcript, events, conversation)
            for event in events:
                emit(event)
    except KeyboardInterrupt:
        transcript.screen.end_line()
        raise click.exceptions.Exit(INTERRUPTED) from None


def _show_live(
    client: CommandClient, transcript: Transcript, events: Iterator[Event], conversation: str | None
) -> None:
    screen, above, client.spins = transcript.screen, None, False
    waiting = [q for q in client.questions() if conversation in (None, q["conversationId"])]
    if waiting:
        transcript.notice(f"Something already waits for an answer. See: {suggested('questions')}")
    screen.line("Watching. Ctrl-C stops.", DIM)
    for event in events:
        ident, origin = event["interactionId"], (event["conversationId"], event["interactionId"])
        if origin != above and Transcript.may_show(event):
            transcript.begin_block()
            place = f" in {event['conversationId']}" if event["conversationId"] else ""
            name = "Between interactions" if ident is None else f"Interaction {ident}"
            screen.line(f"{name}{place}, {_local_time(event['time'])}", DIM, mark("─"))
            above = origin
        show_without_asking(transcript, event, still_open(client, event))
        if event["kind"] == "end" and event["data"]["state"] == "completed":
            transcript.begin_block()
            screen.line(f"Interaction {ident} is completed.", GREEN, mark("✓", GREEN))


def _show_one(client: CommandClient, ident: str) -> None:
    events = client.events(interaction=ident, follow=False)
    if not sys.stdout.isatty():
        emit({"events": list(events)})
        return
    screen, state, client.spins = Screen(sys.stdout), "pending", False
    transcript = Transcript(screen, whole=True)
    for event in events:
        if event["kind"] == "prompt":
            when = _local_time(event["time"])
            screen.line(f"Interaction {ident} in {event['conversationId']}, {when}", DIM, mark("─"))
        state = event["data"]["state"] if event["kind"] == "end" else state
        show_without_asking(transcript, event, still_open(client, event))
    if state == "pending":
        transcript.notice(f"It goes on. To follow it: {suggested('await')} {ident}")
    elif state == "completed" and not transcript.has_shown_value:
        # Its steps were pruned, or it comes from a release that kept none.
        value = client.wait(ident)["value"]
        screen.gap()
        screen.line(value.rstrip("\n") if isinstance(value, str) else json.dumps(value))


def _show_list(listing: Json, *, is_search: bool) -> None:
    if not sys.stdout.isatty() or not isinstance(rows := listing.get("interactions"), list):
        emit(listing)
        return
    screen = Screen(sys.stdout)
    if not rows:
        beginning = f"Nothing yet. Start with: {suggested('run')} 'your task'"
        screen.line("No prompt or result has all those words." if is_search else beginning, DIM)
        return
    table = [_cells(row) for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row, cells in reversed(list(zip(rows, table, strict=True))):  # The newest is in sight.
        facts = "  ".join(c.ljust(width) for c, width in zip(cells, widths, strict=True) if width)
        margin = mark(*_SIGNS.get(row.get("state"), ("…", YELLOW)))
        text, room = str(row.get("input", "")), screen.size.columns - len(facts) - 5
        if room >= _ROOM_FOR_INPUT:
            screen.line(f"{facts}  {shorten(text, room)}", PLAIN, margin)
        else:
            screen.line(" ".join(facts.split()), DIM, margin)
            screen.line(shorten(text, screen.size.columns - 5), PLAIN, Margin("    ", "    "))
        if row.get("excerpt"):
            screen.line(row["excerpt"], DIM, Margin("    ", "    "))
    screen.line(f"To read one: {suggested('history')} ID", DIM)


def _cells(row: Json) -> list[str]:
    state = row.get("phase") or row.get("state")
    facts = (row.get("interactionId"), state, _local_time(row.get("startedAt")))
    return [str(fact or "") for fact in (*facts, row.get("conversationId"))]


def _local_time(timestamp: object) -> str:
    try:
        return datetime.fromisoformat(str(timestamp)).astimezone().strftime("%b %d %H:%M")
    except ValueError:
        return ""


@contextlib.contextmanager
def _explaining_refusals() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        if refusal.code == "bad_request":
            raise Failure(FAILED, refusal.detail) from None
        raise


@click.command()
@click.argument("ident", metavar="ID")
@with_client
def receipt(client: CommandClient, ident: str) -> None:
    """Tell what an interaction did: files, tool calls, hosts, tokens, questions and views."""
    found = client.call("interaction_receipt", interaction_named(client, ident))
    if sys.stdout.isatty() and "toolCalls" in found:
        click.echo("\n".join(describe(found)))
    else:
        emit(found)


def describe(found: Json) -> Iterator[str]:
    yield click.style(f"Interaction {found['interactionId']}, {found['state']}", bold=True)
    yield f"  {printable(found['input'][:500])}"
    parts: dict[str, tuple[list[Json] | None, Callable[[Json], str]]] = {
        "Files": (found["files"], lambda file: f"{file['status']:9} {file['path']}"),
        "Tool calls": (found["toolCalls"], _call),
        "Hosts": (found["hosts"], _host),
        "Tokens": (_usage_rows(found["usage"]), _tokens),
        "Questions": (found["questions"], lambda asked: f"{asked['state']:9} {asked['title']}"),
        "Views": (found["views"], lambda view: f"port {view['port']} ({view['name']})"),
    }
    for heading, (entries, line) in parts.items():
        nothing = "" if entries else " not recorded" if entries is None else " none"
        yield click.style(f"{heading}:", bold=True) + nothing
        for entry in entries or ():
            text = "and more" if entry.get("truncated") or entry.get("pruned") else line(entry)
            shared = click.style(" (shared)", dim=True) if entry.get("shared") else ""
            yield f"  {printable(text)}{shared}"
    if reported := found.get("reported"):
        yield click.style("The agent's own figures, for its whole session:", bold=True)
        yield from (f"  {printable(line)}" for line in _figures(reported))
    for note in found["notes"]:
        yield click.style(printable(note), dim=True)


def _figures(reported: Json) -> Iterator[str]:
    if context := reported.get("context"):
        yield f"context: {context['used']:,} of {context['size']:,} tokens"
    if cost := reported.get("cost"):
        yield f"cost: {cost['amount']:,.2f} {cost['currency']}"
    for limit in reported.get("limits", ()):
        used = f", {limit['used']:.0%} used" if "used" in limit else ""
        resets = f", until {_local_time(limit['resetsAt'])}" if "resetsAt" in limit else ""
        yield f"limit {limit['name']}: {limit['status']}{used}{resets}"


def _call(call: Json) -> str:
    if "capability" in call:
        wrote = ", a write" if call["wrote"] else ""
        return f"{call['outcome']:9} {call['capability']} (through the gateway{wrote})"
    return f"{call.get('status', 'pending'):9} {call.get('title', 'a tool')}"


def _host(host: Json) -> str:
    verdict = "allowed" if host["allowed"] else "refused"
    port = f":{host['port']}" if host["port"] else ""
    return f"{verdict:9} {host['host']}{port}, connections: {host['connections']}"


def _usage_rows(usage: Json | None) -> list[Json] | None:
    if usage is None:
        return None
    return [*usage["providers"], *(row | {"shared": True} for row in usage["shared"]["providers"])]


def _tokens(row: Json) -> str:
    estimated = ", partly estimated" if row.get("estimatedCalls") else ""
    cache = {"read from": row["cacheReadTokens"], "written to": row["cacheWriteTokens"]}
    cached = "".join(f", {count:,} {how} the cache" for how, count in cache.items() if count)
    plain = f"{row['inputTokens']:,} in, {row['outputTokens']:,} out"
    return f"{row['name']}: {plain}{cached}{estimated}"
