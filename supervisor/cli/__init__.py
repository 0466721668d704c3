"""The `supervisor` command. Each loads only its own module."""

from collections.abc import Iterator, Mapping
from importlib import import_module

import click

from supervisor.names import VERSION
from supervisor.runtime.imports import lean_imports

# Each group of `--help`, with its commands by the module that has them.
_GROUPS = {
    "Work with the agent": {
        "serve": "serve",
        "prompts": "run steer",
        "interactions": "questions answer cancel",
        "conversations": "chat conversations",
        "workspace": "diff undo",
        "branches": "keep publish drop",
        "access": "console",
    },
    "See what it does": {"interactions": "status", "history": "history receipt watch"},
    "Its files and its apps": {
        "workspace": "ls get put exec services",
        "interactions": "views link",
    },
    "What it may reach": {
        "oversight": "hosts usage models capabilities trace",
        "login": "login logout",
    },
    "Set it up": {
        "setup": "init trust doctor",
        "access": "token",
        "oversight": "probe card",
        "fleet": "fleet",
    },
    "For scripts": {"prompts": "start", "interactions": "await call"},
}
_MODULES = {
    name: module
    for group in _GROUPS.values()
    for module, names in group.items()
    for name in names.split()
}
_EPILOG = """\b
Exit status:
  0  success
  1  the tool reported an error, or a check failed
  2  wrong usage or settings
  3  the server is unreachable, or refused
"""


class _Commands(Mapping[str, click.Command]):
    def __getitem__(self, name: str) -> click.Command:
        with lean_imports():
            members = vars(import_module(f"{__name__}.{_MODULES[name]}")).values()
        return next(c for c in members if isinstance(c, click.Command) and c.name == name)

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


class _Main(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, group in _GROUPS.items():
            names = " ".join(group.values()).split()
            room = formatter.width - width - 6
            rows = [(n.ljust(width), self.commands[n].get_short_help_str(room)) for n in names]
            with formatter.section(title):
                formatter.write_dl(rows)


@click.group(
    cls=_Main,
    commands=_Commands(),
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(VERSION, prog_name="supervisor")
def main() -> None:
    """Run an AI agent behind one port, and drive it.

    Start with `supervisor serve`. Then, in another terminal: supervisor run 'hello world'
    """
