"""The terminal: writing an agent's text where a person reads it, and reading what they type.

Only the supervisor's own marks stand in the first column. All other text is escaped and indented,
and is wrapped here before the terminal would wrap it. So nothing that an agent says can move the
cursor, or look like one of our prompts.
"""

import contextlib
import itertools
import os
import re
import select
import sys
import termios
from collections.abc import Iterator
from typing import NamedTuple, TextIO

import click
from rich.cells import cell_len

from supervisor.runtime.environment import variable
from supervisor.runtime.textfile import printable

_ERASE_LINE = "\r\x1b[K"
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_USUAL_SIZE = os.terminal_size((80, 24))
_PASTE_SECONDS = 0.05
_LOCAL_MODES = 3  # Their index in what `tcgetattr` returns.


class Style(NamedTuple):
    fg: str | None = None
    bold: bool | None = None
    dim: bool | None = None


PLAIN, BOLD, DIM = Style(), Style(bold=True), Style(dim=True)
RED, GREEN, YELLOW, CYAN = Style("red"), Style("green"), Style("yellow"), Style("cyan")
_DIFF_STYLES = {"+": GREEN, "-": RED, "@": CYAN}


class Margin(NamedTuple):
    """What stands before a block's first line, and before each of the others."""

    first: str = "  "
    rest: str = "  "
    style: Style = DIM


INDENT = Margin()


def mark(sign: str, style: Style = DIM) -> Margin:
    return Margin(f"{sign} ", "  ", style)


class Screen:
    """If `file` is no terminal, there is no colour, no wrapping and no status line."""

    def __init__(self, file: TextIO) -> None:
        self.is_terminal = file.isatty()
        self.rows_written = 0
        self._file = file
        self._can_redraw = self.is_terminal and variable("TERM") != "dumb"
        self._has_colour = self._can_redraw and not variable("NO_COLOR")
        self._row: str | None = None  # The text of an unfinished line, without its margin.
        self._margin = ""  # That line's margin.
        self._blank_above = True
        self._has_status = False
        self._frames = itertools.cycle(_SPINNER)

    @property
    def size(self) -> os.terminal_size:
        size = os.get_terminal_size(self._file.fileno()) if self.is_terminal else _USUAL_SIZE
        return size if size.columns else _USUAL_SIZE

    def line(self, text: str, style: Style = PLAIN, margin: Margin = INDENT) -> None:
        """Write whole lines."""
        self.end_line()
        self.flow(text + "\n", style, margin)

    def flow(self, text: str, style: Style = PLAIN, margin: Margin = INDENT) -> None:
        """Write text that goes on from the last call's, and may end in the middle of a word."""
        room = max(self.size.columns - len(margin.rest) - 1, 4)
        escaped = printable(text, keep="\n\t")
        before, parts = margin.first, []
        for piece, ending in re.findall(r"(?=.|\n)(.*)(\n?)", escaped):
            shown = self._row
            rows = self._rows(piece, room)
            margins = [before if shown is None else self._margin, *[margin.rest] * (len(rows) - 1)]
            drawn = [
                self._paint(left if row or not ending else left.rstrip(), margin.style)
                + self._paint(row, style)
                for left, row in zip(margins, rows, strict=True)
            ]
            if shown is not None:  # A word that no longer fits is taken back, and moves down.
                grew = rows[0].startswith(shown)
                added = self._paint(rows[0][len(shown) :], style)
                drawn[0] = added if grew else _ERASE_LINE + drawn[0]
            parts.append("\n".join(drawn) + ending)
            self._row = None if ending else rows[-1] if self.is_terminal else ""
            self._margin, before = margins[-1], margin.rest
            self._blank_above = shown is None and not piece
        self._write("".join(parts))

    def verbatim(self, text: str) -> None:
        """Write escaped text with no margin. This is only for a file or a pipe."""
        if text:
            self._write(printable(text, keep="\n\t"))
            self._row = None if text.endswith("\n") else ""

    def end_line(self) -> None:
        """Finish an unfinished line, and take away the status line."""
        self._write("" if self._row is None else "\n")
        self._row = None

    def gap(self) -> None:
        """Leave one empty line, unless there is one."""
        self.end_line()
        self._write("" if self._blank_above else "\n")
        self._blank_above = True

    def line_was_typed(self) -> None:
        """The terminal has echoed a line, and the cursor is below it."""
        self._row, self._blank_above = None, False

    def status(self, text: str) -> None:
        """Show a spinner and `text` until something is written."""
        if self._can_redraw and self._row is None:
            shown = shorten(text, self.size.columns - 3)
            self._write(self._paint(f"{next(self._frames)} {shown}", DIM))
            self._has_status = True

    def _rows(self, piece: str, room: int) -> list[str]:
        """The unfinished line with `piece` added, cut into rows of at most `room` columns."""
        shown = self._row or ""
        if not self.is_terminal:
            return [piece]
        text, rows, start = (shown + piece).expandtabs(4), [], 0
        while (end := start + _fitting(text[start : start + room], room)) < len(text):
            earliest = start + room // 3 if self._can_redraw else max(start, len(shown))
            end = text.rfind(" ", earliest, end) + 1 or end
            rows.append(text[start:end])
            start = end
        return [*rows, text[start:]]

    def _paint(self, text: str, style: Style) -> str:
        if not (self._has_colour and text.strip()) or style == PLAIN:
            return text
        return click.style(text, fg=style.fg, bold=style.bold, dim=style.dim)

    def _write(self, text: str) -> None:
        erase, self._has_status = _ERASE_LINE if self._has_status else "", False
        if erase or text:
            encoding = self._file.encoding or "utf-8"
            self._file.write(erase + text.encode(encoding, "replace").decode(encoding))
            self._file.flush()
            self.rows_written += text.count("\n")


def shorten(text: str, columns: int) -> str:
    """`text` as one escaped line of at most that many columns."""
    line, columns = printable(" ".join(text.split())), max(columns, 2)
    if _fitting(line, columns) == len(line):
        return line
    return line[: _fitting(line, columns - 1)] + "…"


def _fitting(text: str, columns: int) -> int:
    """How many characters fit. Each takes a column at least, since some widen their neighbour."""
    if text.isascii():
        return min(len(text), columns)
    totals = itertools.accumulate(max(cell_len(character), 1) for character in text[:columns])
    return sum(total <= columns for total in totals)


def is_interactive() -> bool:
    """Whether a person can be asked. A background job that touched the terminal would stop."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # It is not our controlling terminal, so there is no job control.
        return True


@contextlib.contextmanager
def echoing(echo: bool) -> Iterator[None]:
    """Have the terminal show and gather lines, or hide each key and let `has_typed` see it."""
    if not is_interactive():
        yield
        return
    before, during = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    by_line = termios.ECHO | termios.ICANON
    during[_LOCAL_MODES] = during[_LOCAL_MODES] & ~by_line | (by_line if echo else 0)
    termios.tcsetattr(sys.stdin, termios.TCSANOW, during)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # The terminal may have hung up.
            if is_interactive():
                termios.tcsetattr(sys.stdin, termios.TCSANOW, before)


def has_typed() -> bool:
    return bool(select.select([sys.stdin], [], [], 0)[0])


@echoing(True)
def typed_prompt() -> str:
    """A line, or all the lines of a paste. Raises `EOFError` for Ctrl-D."""
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 - Importing it gives `input` editing keys and a history.

    if not (is_edited := sys.stdout.isatty()):  # `input` would put its prompt among the results.
        click.echo("» ", err=True, nl=False)
    text = input("» " if is_edited else "")
    pasted = "".join(iter(lambda: read(_PASTE_SECONDS) or "", "")).splitlines()
    if pasted and is_edited:  # The line editor has echoed only the first line.
        click.echo(printable("\n".join(pasted), keep="\n\t"), err=True)
    return "\n".join([text, *pasted])


def discard_typed() -> None:
    """Wait until all output has left, and drop whatever was typed until then."""
    termios.tcdrain(sys.stderr)
    termios.tcflush(sys.stdin, termios.TCIFLUSH)


def read(seconds: float) -> str | None:
    """A line with its line feed, or None if none comes in time. Raises `EOFError` for Ctrl-D."""
    if not select.select([sys.stdin], [], [], seconds)[0]:
        return None
    if not (data := os.read(sys.stdin.fileno(), 65536)):
        raise EOFError
    return data.decode(sys.stdin.encoding, "replace")


def show_with_diffs(screen: Screen, text: str, margin: Margin) -> None:
    """Write all of `text`, in colour from where a diff begins."""
    in_diff = False
    for line in text.split("\n"):
        is_header = line.startswith(("--- ", "+++ "))
        in_diff |= is_header
        style = BOLD if is_header else _DIFF_STYLES.get(line[:1], PLAIN)
        screen.line(line, style if in_diff else PLAIN, margin)
