"""Commands about models, providers and cards."""

import asyncio
import time
from pathlib import Path

import click

from supervisor.cli.client import Client, with_client
from supervisor.cli.options import config_option, settings_errors
from supervisor.cli.output import FAILED, Failure, emit, spinner


@click.command()
@with_client
def models(client: Client) -> None:
    """List the models that the providers offer."""
    emit(client.get("/models"))


@click.command()
@config_option
def probe(config: Path | None) -> None:
    """Check that each provider in the settings answers. Needs no server."""
    from supervisor.discovery.providers.directory import Directory
    from supervisor.settings.load import load_settings
    from supervisor.startup.relayed_providers import with_relayed_providers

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
    from supervisor.discovery.cards.read import CardError, read_card

    try:
        with spinner("looking for the card"):
            found = asyncio.run(read_card(source))
    except CardError as error:
        raise Failure(FAILED, str(error)) from None
    emit(found)


COMMANDS = (models, probe, card)
