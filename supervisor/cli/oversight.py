"""Commands that oversee what the agent reaches: models, tool servers and hosts."""

import asyncio
import time
from pathlib import Path
from urllib.parse import urlencode

import click

from supervisor.cli.client import CommandClient, with_client
from supervisor.cli.output import FAILED, Failure, config_option, emit, settings_errors, spinner
from supervisor.names import STAGES

_USAGE = "[search TEXT | diff | accept CAPABILITY | forget [CAPABILITY]]"


@click.command()
@with_client
def models(client: CommandClient) -> None:
    """List the models that the providers offer."""
    emit(client.get("/models"))


@click.command()
@config_option
def probe(config: Path | None) -> None:
    """Check that each provider in the settings answers. Needs no server."""
    from supervisor.features.discovery.directory import Directory
    from supervisor.features.relay.implied import with_relayed_providers
    from supervisor.settings.load import load_settings

    with settings_errors():
        directory = Directory(with_relayed_providers(load_settings(config)), time.monotonic)
    with spinner("probing"):
        report = asyncio.run(directory.report())
    emit({"providers": report})
    if down := [
        f"{entry['name']} ({entry['reason']})" for entry in report if not entry["reachable"]
    ]:
        raise Failure(FAILED, f"Unreachable: {', '.join(down)}.")


@click.command()
@click.argument("source")
def card(source: str) -> None:
    """Print the MCP server card in a file, or find it from a URL. Needs no server."""
    from supervisor.protocol.cards import CardError, read_card

    try:
        with spinner("looking for the card"):
            found = asyncio.run(read_card(source))
    except CardError as error:
        raise Failure(FAILED, str(error)) from None
    emit(found)


@click.command()
@with_client
def usage(client: CommandClient) -> None:
    """Show today's tokens (UTC) for each relayed provider, by model and by interaction."""
    emit(client.get("/usage"))


@click.command()
@click.argument("words", nargs=-1, metavar=_USAGE)
@click.option("--fingerprint", help="With accept: only if the tool is still as diff showed it.")
@with_client
def capabilities(client: CommandClient, words: tuple[str, ...], fingerprint: str | None) -> None:
    """Show the models, tools, views and servers, or review the servers' tools.

    \b
    search TEXT          what the agent would be offered for TEXT
    diff                 tools that are held or gone, with their old and new text
    accept CAPABILITY    take one of those as it is now
    forget [CAPABILITY]  erase what search has learned, about one tool or all
    """
    match words:
        case ():
            emit(client.get("/capabilities"))
        case ("search", _, *_):
            emit(client.call("gateway_search", {"query": " ".join(words[1:])}))
        case ("diff",):
            emit(client.call("gateway_diff"))
        case ("accept", ident):
            emit(client.call("gateway_accept", {"id": ident, "fingerprint": fingerprint}))
        case ("forget",):
            emit(client.call("gateway_forget"))
        case ("forget", ident):
            emit(client.call("gateway_forget", {"id": ident}))
        case _:
            raise click.UsageError(f"capabilities takes {_USAGE}.")


@click.command()
@click.option("--id", "traceId", metavar="TRACE_ID", help="Only this search and its calls.")
@click.option("--capability", metavar="ID", help="Only its calls, and searches that offered it.")
@click.option("--stage", type=click.Choice(STAGES))
@click.option("--limit", type=click.IntRange(1, 10_000), help="Default: 200.")
@with_client
def trace(client: CommandClient, /, **filters: object) -> None:
    """Show what the agent searched for and called, and each verdict. Newest last."""
    emit(client.get("/trace?" + urlencode({k: v for k, v in filters.items() if v})))


@click.command()
@click.option("--revoke", metavar="HOST", help="Take back your answer about this host.")
@with_client
def hosts(client: CommandClient, revoke: str | None) -> None:
    """List the hosts that the agent may reach, and your answers that still hold."""
    emit(
        client.call("host_list") if revoke is None else client.call("host_revoke", {"host": revoke})
    )
