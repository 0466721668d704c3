"""Showing a fleet command's progress on stderr, and the fleet as a table."""

import contextlib
import sys
from collections.abc import Iterator

from rich import progress as bars
from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from supervisor.cli.output import say
from supervisor.fleet.batch import Progress
from supervisor.runtime.logs import printable
from supervisor.runtime.types import Json

_COLUMNS = ("name", "state", "region", "image", "url")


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
