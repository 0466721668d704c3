"""The command that oversees the network guard."""

import click

from supervisor.cli.client import Client, with_client
from supervisor.cli.output import emit


@click.command()
@click.option("--revoke", metavar="HOST", help="Take back your answer about this host.")
@with_client
def hosts(client: Client, revoke: str | None) -> None:
    """List the hosts that the agent may reach, and your answers that still hold."""
    emit(
        client.call("host_list") if revoke is None else client.call("host_revoke", {"host": revoke})
    )


COMMANDS = (hosts,)
