"""The command that shows what the agent's calls to models have used."""

import click

from supervisor.cli.client import Client, with_client
from supervisor.cli.output import emit


@click.command()
@with_client
def usage(client: Client) -> None:
    """Show today's tokens (UTC) for each relayed provider, by model and by interaction."""
    emit(client.get("/usage"))
