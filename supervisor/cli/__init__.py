"""The `supervisor` command. What only the server needs is imported only by `serve`."""

import click

from supervisor.cli import (
    console,
    discovery,
    gateway,
    interactions,
    network,
    receipt,
    serve,
    setup,
    tokens,
    usage,
    workspace,
)
from supervisor.names import VERSION

_EPILOG = """\b
Exit status:
  0  success
  1  the tool reported an error, or a check failed
  2  wrong usage or settings
  3  the server is unreachable, or refused
"""


@click.group(epilog=_EPILOG, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="supervisor")
def main() -> None:
    """Run an AI agent behind one port, and drive it.

    Start with `supervisor serve`. Then, in another terminal: supervisor run 'hello world'
    """


for _command in (
    serve.serve,
    *interactions.COMMANDS,
    receipt.receipt,
    *workspace.COMMANDS,
    *discovery.COMMANDS,
    *gateway.COMMANDS,
    *network.COMMANDS,
    *setup.COMMANDS,
    tokens.token,
    console.console,
    usage.usage,
):
    main.add_command(_command)
