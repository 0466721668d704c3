"""The commands that manage many agents on Fly.io. The fleet's own code loads when one runs."""

import contextlib
import sys
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click
from rich import progress as bars
from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from supervisor.cli.output import FAILED, Failure, config_option, emit, say
from supervisor.fleet.batch import Progress
from supervisor.runtime.textfile import printable
from supervisor.runtime.types import Json

_COLUMNS = ("name", "state", "region", "image", "url")
T = TypeVar("T")


class _Lines:
    """For a log: one line for each step and each result. If `quiet`, only for each error."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._steps: dict[str, str] = {}

    def begin(self, total: int) -> None:
        pass

    def step(self, name: str, text: str) -> None:
        if not self._quiet and self._steps.get(name) != text:
            self._steps[name] = text
            say(f"{name}: {text}")

    def finish(self, result: Json) -> None:
        if not self._quiet or "error" in result:
            say(f"{result['name']}: {_summary(result)}")


class _Live:
    """For a terminal: a row for each agent under way, and a bar for all. Results stay above."""

    def __init__(self, console: Console, quiet: bool) -> None:
        self._console = console
        self._quiet = quiet
        self._rows = bars.Progress(
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", style="bold", markup=False),
            bars.TextColumn("{task.fields[step]}", markup=False),
            bars.TimeElapsedColumn(),
        )
        self._bar = bars.Progress(
            bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn()
        )
        self._whole = self._bar.add_task("", total=None)
        self._row_of: dict[str, bars.TaskID] = {}
        self.view = Group(self._rows, self._bar)

    def begin(self, total: int) -> None:
        self._bar.update(self._whole, total=total)

    def step(self, name: str, text: str) -> None:
        if name not in self._row_of:
            self._row_of[name] = self._rows.add_task(name, total=None, step=text)
        self._rows.update(self._row_of[name], step=text)

    def finish(self, result: Json) -> None:
        name, failed = result["name"], "error" in result
        if name in self._row_of:
            self._rows.remove_task(self._row_of.pop(name))
        self._bar.advance(self._whole)
        if failed or not self._quiet:
            mark = ("✗ ", "red") if failed else ("✓ ", "green")
            line = Text.assemble(mark, (name, "bold"), " ", _summary(result))
            self._console.print(line, soft_wrap=True)


@contextlib.contextmanager
def progress_display(quiet: bool) -> Iterator[Progress]:
    console = Console(stderr=True)
    if not (sys.stderr.isatty() and console.is_interactive):
        yield _Lines(quiet)
        return
    display = _Live(console, quiet)
    with Live(display.view, console=console, transient=True, redirect_stdout=False):
        yield display


def print_table(results: list[Json]) -> None:
    table = Table(*(Column(name.upper(), overflow="fold") for name in _COLUMNS), box=None)
    for result in results:
        row = {"state": "unknown", **result}
        table.add_row(*(Text(printable(row.get(name) or "")) for name in _COLUMNS))
    Console().print(table)


def _summary(result: Json) -> str:
    if "error" in result:
        return printable(result["error"])
    change = {True: "updated, ", False: "up to date, ", None: ""}[result.get("updated")]
    parts = (change + result["state"], result.get("url"), result.get("note"))
    return printable("  ".join(filter(None, parts)))


if TYPE_CHECKING:
    from supervisor.fleet.commands import Commands


def _image(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    from supervisor.settings.fleet import image_reference

    try:
        return None if value is None else image_reference(value)
    except ValueError as error:
        raise click.BadParameter(f"it {error}") from None


def _repository(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    from supervisor.settings.repo import repository_url

    if value is not None and not value.strip().startswith(("https://", "http://")):
        raise click.BadParameter(
            "it must begin with https://, as a Machine has no SSH key of yours"
        )
    try:
        return None if value is None else repository_url(value)
    except ValueError as error:
        raise click.BadParameter(f"it {error}") from None


_no_wait_option = click.option(
    "--no-wait", is_flag=True, help="Do not wait for the agent to answer."
)
_some_names = click.argument("names", metavar="NAME...", nargs=-1, required=True)
_any_names = click.argument("names", metavar="[NAME]...", nargs=-1)


@click.group()
def fleet() -> None:
    """Run many agents on Fly.io, each in an app of its own.

    It needs a [fleet] table in the settings, FLY_API_TOKEN and SUPERVISOR_TOKEN. Each command is
    safe to run again. To talk to one agent, give any client command --agent NAME.
    """


@fleet.command()
@_some_names
@click.option("--image", metavar="REF", callback=_image, help="Default: [fleet] image.")
@click.option(
    "--repo",
    metavar="URL",
    callback=_repository,
    help="The repository that they clone. SUPERVISOR_REPO_TOKEN goes with it, if it is set.",
)
@_no_wait_option
@config_option
def create(
    names: tuple[str, ...], image: str | None, repo: str | None, no_wait: bool, config: Path | None
) -> None:
    """Make agents, or finish those that are half made."""
    _finish(_run(config, lambda commands: commands.create(names, image, not no_wait, repo)))


@fleet.command("list")
@config_option
def list_agents(config: Path | None) -> None:
    """List the agents, and wake none."""

    results = _run(config, lambda commands: commands.overview(), quiet=True)
    if results and sys.stdout.isatty():
        print_table(results)
    _finish(results)


@fleet.command()
@_any_names
@_no_wait_option
@config_option
def start(names: tuple[str, ...], no_wait: bool, config: Path | None) -> None:
    """Start these agents, or all."""
    _finish(_run(config, lambda commands: commands.start(names, wait=not no_wait)))


@fleet.command()
@_any_names
@config_option
def stop(names: tuple[str, ...], config: Path | None) -> None:
    """Stop these agents, or all.

    Running work gets only its drain_timeout. The next request to an agent starts it again.
    """
    _finish(_run(config, lambda commands: commands.stop(names)))


@fleet.command()
@_any_names
@click.option("--image", metavar="REF", callback=_image, help="Default: each agent keeps its own.")
@click.option(
    "--timeout",
    type=click.IntRange(0),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for an agent's work, before passing that agent over.",
)
@click.option("--force", is_flag=True, help="Do not wait for work, but cut it off.")
@click.option(
    "--rekey",
    is_flag=True,
    help="Also take agents that were made under another SUPERVISOR_TOKEN. Their work is cut off.",
)
@config_option
def update(
    names: tuple[str, ...],
    image: str | None,
    timeout: int,
    force: bool,
    rekey: bool,
    config: Path | None,
) -> None:
    """Roll an image through these agents, or all.

    It also applies [fleet] sizes and secrets. It keeps volumes, waits for running work, and
    stops at the first agent that does not come up healthy.
    """
    seconds = None if force else timeout
    _finish(_run(config, lambda commands: commands.update(names, image, seconds, rekey)))


@fleet.command()
@_some_names
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@config_option
def destroy(names: tuple[str, ...], yes: bool, config: Path | None) -> None:
    """Destroy agents for good, with their files and history."""
    losses = _run(config, lambda commands: commands.losses(names), quiet=True)
    for name in sorted(set(names) - {agent.name for agent in losses}):
        say(f"There is no agent {name}, so there is nothing of it to destroy.")
    for agent, loss in losses.items():
        say(f"{agent.name} will lose {loss}.")
    if not losses:
        emit({"agents": []})
    elif yes or _confirmed():
        _finish(_run(config, lambda commands: commands.destroy(list(losses))))
    else:
        raise Failure(FAILED, "Nothing was destroyed. To go on without being asked, use --yes.")


def _confirmed() -> bool:
    try:
        return click.confirm("This cannot be undone. Destroy?", err=True)
    except click.Abort:
        say("")
        return False


def _run(
    config: Path | None, command: Callable[["Commands"], Awaitable[T]], *, quiet: bool = False
) -> T:
    from supervisor.cli.fleet_access import with_fleet
    from supervisor.fleet.commands import Commands

    with progress_display(quiet) as progress:
        return with_fleet(config, lambda fleet: command(Commands(fleet, progress)))


def _finish(results: list[Json]) -> None:
    """A terminal has been shown each result already."""
    if not sys.stdout.isatty():
        emit({"agents": results})
    elif not results:
        say("The fleet has no agents. Make one: supervisor fleet create NAME")
    if names := [result["name"] for result in results if "error" in result]:
        shown = ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")
        raise Failure(FAILED, f"Not done for {shown}. It is safe to run this again.")
