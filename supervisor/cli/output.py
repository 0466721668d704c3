"""What all commands share: their options, their JSON on stdout, and one message on stderr."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import click

from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.textfile import printable

FAILED = 1
USAGE = 2
UNREACHABLE = 3
INTERRUPTED = 130
GONE = "The supervisor is gone. Waiting for it to come back."
config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    help="The settings. Default: SUPERVISOR_CONFIG, else supervisor.toml if it exists.",
)
conversation_option = click.option(
    "--conversation", metavar="NAME", help="A conversation: its id, its title, or `last`."
)


class Failure(click.ClickException):
    def __init__(self, exit_code: int, message: str) -> None:
        super().__init__(message)
        self.exit_code = exit_code  # type: ignore[misc]

    def show(self, file: IO[Any] | None = None) -> None:
        """The message may quote an agent, so on a terminal its further lines are indented."""
        if sys.stderr.isatty():
            from supervisor.cli.screen import Margin, Screen

            Screen(sys.stderr).line(f"supervisor: {self.message}", margin=Margin("", "  "))
        else:
            say(f"supervisor: {self.message}")


def say(message: str, end: str = "\n") -> None:
    """Tell the user something. Control characters are escaped, as it may quote an agent."""
    click.echo(printable(message, keep="\n\t") + end, err=True, nl=False)


def emit(result: Any) -> None:
    """Print a result: one line for a pipe, and indented in colour for a terminal."""
    if not sys.stdout.isatty():
        click.echo(json.dumps(result))
        return
    from rich.console import Console
    from rich.highlighter import JSONHighlighter

    text = printable(json.dumps(result, indent=2, ensure_ascii=False), keep="\n")
    Console().print(JSONHighlighter()(text), soft_wrap=True)


@contextlib.contextmanager
def spinner(label: str) -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(printable(label))):
        yield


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
