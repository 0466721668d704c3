"""Options that several commands share."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import click

from supervisor.cli.output import USAGE, Failure
from supervisor.runtime.errors import SupervisorError

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    help="The settings. Default: SUPERVISOR_CONFIG, else supervisor.toml if it exists.",
)
conversation_option = click.option(
    "--conversation", metavar="ID", help="One from `supervisor conversations`."
)


@contextlib.contextmanager
def settings_errors() -> Iterator[None]:
    try:
        yield
    except SupervisorError as error:
        raise Failure(USAGE, str(error)) from None


def suggested(command: str) -> str:
    """How a command line for the user to paste begins. It names the same agent of the fleet."""
    context = click.get_current_context(silent=True)
    agent = context and context.params.get("agent")
    return f"supervisor {command} --agent {agent}" if agent else f"supervisor {command}"
