"""The `supervisor` command. The server and the other commands do not load each other."""

from collections import UserDict
from functools import cached_property
from importlib import import_module

import click

from supervisor.cli import serve
from supervisor.names import VERSION

_EPILOG = """\b
Exit status:
  0  success
  1  the tool reported an error, or a check failed
  2  wrong usage or settings
  3  the server is unreachable, or refused
"""


class _Commands(UserDict[str, click.Command]):
    """The commands by name. All but `serve` are loaded when one of them is first wanted."""

    def __init__(self) -> None:
        """Unlike `UserDict`'s own, this leaves `data` alone."""

    def __getitem__(self, name: str) -> click.Command:
        return serve.serve if name == "serve" else self.data[name]

    def __contains__(self, name: object) -> bool:
        return name == "serve" or name in self.data

    @cached_property
    def data(self) -> dict[str, click.Command]:  # type: ignore[override]
        others = import_module("supervisor.cli.commands").COMMANDS
        return {str(command.name): command for command in (serve.serve, *others)}


@click.group(
    commands=_Commands(), epilog=_EPILOG, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(VERSION, prog_name="supervisor")
def main() -> None:
    """Run an AI agent behind one port, and drive it.

    Start with `supervisor serve`. Then, in another terminal: supervisor run 'hello world'
    """
