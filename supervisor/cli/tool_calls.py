"""Showing an ACP agent's tool calls: a title, then the diffs, the output and how it ended."""

import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from supervisor.cli.screen import BOLD, CYAN, DIM, GREEN, PLAIN, RED, Margin, Screen, mark, shorten
from supervisor.protocol.acp import text_of_block, unified_diff
from supervisor.runtime.types import Json

_QUOTED = Margin("  │ ", "  │ ")
_MOST_OPEN = 200
_OUTPUT_LINES, _DIFF_LINES, _LINE_COLUMNS = 10, 60, 400
_STREAMED_CHARACTERS = 1024 * 1024
_FENCED = re.compile(r"(`{3,})\w*\n(.*?)\n?\1", re.DOTALL)
_DIFF_STYLES = {"+": GREEN, "-": RED, "@": CYAN}


@dataclass(eq=False)
class _Call:
    fields: Json = field(default_factory=dict)
    diffs: list[Json] = field(default_factory=list)  # A later update may replace the content.
    streamed: str = ""
    shown_title: str | None = None
    diff_is_shown: bool = False
    command_is_shown: bool = False
    was_denied: bool = False

    @property
    def title(self) -> str:
        return str(self.fields.get("title") or "A tool")


class ToolCalls:
    """With `whole`, no output or diff is cut short."""

    def __init__(self, screen: Screen, *, whole: bool) -> None:
        self._screen = screen
        self._whole = whole
        self._open: dict[tuple[str | None, str], _Call] = {}
        self._current: _Call | None = None  # The call whose title stands last on the screen.

    @property
    def running(self) -> str | None:
        """The title of the newest call that has not ended."""
        return next((call.title for call in reversed(self._open.values())), None)

    @property
    def title_above(self) -> str | None:
        return self._current.shown_title if self._current else None

    def interrupt(self) -> None:
        """Something else is being written, so a call's end must repeat its title."""
        self._current = None

    def forget(self, conversation: str | None) -> None:
        self._open = {key: call for key, call in self._open.items() if key[0] != conversation}

    def note_shown(self, detail: str) -> None:
        """A diff or a command that a question has shown need not be shown again."""
        for call in self._open.values():
            call.command_is_shown |= bool(_command(call)) and detail.startswith(_command(call))
            if call.diffs and all(unified_diff(diff) in detail for diff in call.diffs):
                call.diff_is_shown = True

    def note_denied(self) -> None:
        """The question about the call above was denied, so its failure is no news."""
        if self._current:
            self._current.was_denied = True

    def show(self, conversation: str | None, update: Json) -> None:
        key = (conversation, str(update.get("toolCallId")))
        known = self._open.pop(key, None)
        call = known if known and update["sessionUpdate"] != "tool_call" else _Call()
        call.fields |= {name: value for name, value in update.items() if value is not None}
        call.diffs = [b for b in _blocks(update) if b.get("type") == "diff"] or call.diffs
        call.streamed = (call.streamed + _terminal_output(update))[-_STREAMED_CHARACTERS:]
        status = call.fields.get("status")
        if status in ("completed", "failed"):
            self._show_end(call, failed=status == "failed")
            return
        self._open[key] = call
        if len(self._open) > _MOST_OPEN:
            del self._open[next(iter(self._open))]
        # Some agents announce a call before its arguments have come, under a stand-in title.
        if call.shown_title is None and (status == "in_progress" or not _is_incomplete(call)):
            self._show_title(call)

    def _show_title(self, call: _Call) -> None:
        self._screen.gap()
        self._screen.line(call.title, BOLD, mark("●", CYAN))
        call.shown_title, self._current = call.title, call

    def _show_end(self, call: _Call, *, failed: bool) -> None:
        if failed and call.was_denied:
            return
        if call is not self._current or call.shown_title != call.title:
            self._show_title(call)
        if (command := _command(call)) and command not in call.title and not call.command_is_shown:
            self._screen.line(self._cut(f"$ {command}", _OUTPUT_LINES), PLAIN, _QUOTED)
        for diff in () if call.diff_is_shown or failed else call.diffs:
            show_with_diffs(self._screen, self._cut(unified_diff(diff), _DIFF_LINES), _QUOTED)
        if (output := _output(call)) and (failed or not call.diffs):
            self._screen.line(self._cut(output, _OUTPUT_LINES), DIM, _QUOTED)
        self._screen.line("✗ failed" if failed else "✓ done", RED if failed else GREEN)
        self._current = None

    def _cut(self, text: str, most: int) -> str:
        """Keep the start and the end, which is where an error tends to be."""
        if self._whole:
            return text
        lines = text.split("\n")
        if len(lines) > most + 1:
            half = most // 2
            lines[half:-half] = [f"… {len(lines) - most:,} more lines, in `supervisor history ID`"]
        return "\n".join(x if len(x) < _LINE_COLUMNS else shorten(x, _LINE_COLUMNS) for x in lines)


def show_with_diffs(screen: Screen, text: str, margin: Margin) -> None:
    """Write all of `text`, in colour from where a diff begins."""
    in_diff = False
    for line in text.split("\n"):
        is_header = line.startswith(("--- ", "+++ "))
        in_diff |= is_header
        style = BOLD if is_header else _DIFF_STYLES.get(line[:1], PLAIN)
        screen.line(line, style if in_diff else PLAIN, margin)


def _is_incomplete(call: _Call) -> bool:
    return call.fields.get("rawInput") == {} and not call.diffs


def _blocks(fields: Json) -> list[Json]:
    content = fields.get("content")
    return [b for b in content if isinstance(b, dict)] if isinstance(content, list) else []


def _command(call: _Call) -> str:
    match call.fields.get("rawInput"):
        case {"command": str(line)}:
            return line
        case {"command": list(words)}:
            return shlex.join(map(str, words))
    return ""


def _terminal_output(update: Json) -> str:
    match update.get("_meta"):
        case {"terminal_output": {"data": str(text)}}:
            return text
        case {"terminal_output_delta": {"data": str(text)}}:
            return text
    return ""


def _output(call: _Call) -> str:
    texts = [text_of_block(block.get("content")).strip("\n") for block in _blocks(call.fields)]
    unfenced = [found[2] if (found := _FENCED.fullmatch(text)) else text for text in texts if text]
    output = "\n".join(unfenced) or call.streamed or _raw_output(call.fields.get("rawOutput"))
    return output.replace("\r\n", "\n").rstrip()


def _raw_output(raw: Any) -> str:
    """ACP leaves `rawOutput` to the agent. These are the shapes that the known agents use."""
    match raw:
        case str(text) | {"formatted_output": str(text)} | {"output": str(text)}:
            return text
        case list(blocks) | {"result": {"content": list(blocks)}}:
            return "\n".join(map(text_of_block, blocks))
        case {"error": str(text)} | {"error": {"message": str(text)}}:
            return text
    return ""
