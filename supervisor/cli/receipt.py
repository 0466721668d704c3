"""The command that tells what an interaction did."""

import sys
from collections.abc import Callable, Iterator

import click

from supervisor.cli.client import Client, with_client
from supervisor.cli.interaction_ids import interaction_named
from supervisor.cli.output import emit
from supervisor.runtime.logs import printable
from supervisor.runtime.types import Json


@click.command()
@click.argument("ident", metavar="ID")
@with_client
def receipt(client: Client, ident: str) -> None:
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
    for note in found["notes"]:
        yield click.style(printable(note), dim=True)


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
