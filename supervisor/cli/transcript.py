"""Showing events, and an ACP agent's tool calls, as a transcript that a person can follow."""

import re
import shlex
import time
from dataclasses import dataclass, field
from typing import Any, Literal

from supervisor.cli.questions import show_question
from supervisor.cli.screen import (
    BOLD,
    CYAN,
    DIM,
    GREEN,
    PLAIN,
    RED,
    YELLOW,
    Margin,
    Screen,
    Style,
    mark,
    shorten,
    show_with_diffs,
)
from supervisor.client import Event, Question
from supervisor.client.calls import Option
from supervisor.protocol.acp import text_of_block, unified_diff
from supervisor.runtime.types import Json

_QUOTED = Margin("  │ ", "  │ ")
_MAX_OPEN = 200
_OUTPUT_LINES, _DIFF_LINES, _LINE_COLUMNS = 10, 60, 400
_STREAMED_CHARACTERS = 1024 * 1024
_FENCED = re.compile(r"(`{3,})\w*\n(.*?)\n?\1", re.DOTALL)
_WORDS = {"agent_message_chunk": PLAIN, "agent_thought_chunk": DIM}
_SHOWN_UPDATES = (*_WORDS, "tool_call", "tool_call_update", "plan", "current_mode_update")
_STEP_SIGNS = {"completed": ("✓", DIM), "in_progress": ("▸", PLAIN)}
_CALM = ("branch", "setup", "kept", "published")
_LOSSES = ("pruned", "too_much", "not_stored")
_MAX_TITLES = 1000
_LIVE_LINES = 40  # Of what comes at once.
_LONG_SECONDS = 1.0  # The output of a command that takes longer is shown as it comes.
_WHY_CUT_SHORT = {
    "max_tokens": "the model reached its limit of tokens (max_tokens).",
    "max_turn_requests": "the agent reached its limit of steps (max_turn_requests).",
    None: "the value holds only the end of the output ([agent] output_limit).",
}


@dataclass(eq=False)
class _Call:
    fields: Json = field(default_factory=dict)
    diffs: list[Json] = field(default_factory=list)  # A later update may replace the content.
    streamed: str = ""
    began: float = field(default_factory=time.monotonic)
    shown_output: str = ""  # While it ran.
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
        call.streamed += _terminal_output(update)
        if (excess := len(call.streamed) - _STREAMED_CHARACTERS) > 0:
            call.streamed, call.shown_output = call.streamed[excess:], call.shown_output[excess:]
        status = call.fields.get("status")
        if status in ("completed", "failed"):
            self._show_end(call, failed=status == "failed")
            return
        self._open[key] = call
        if len(self._open) > _MAX_OPEN:
            del self._open[next(iter(self._open))]
        # Some agents announce a call before its arguments have come, under a stand-in title.
        if call.shown_title is None and (status == "in_progress" or not _is_incomplete(call)):
            self._show_title(call)

    def show_output_so_far(self) -> None:
        for call in self._open.values():
            if (
                call.fields.get("kind") == "execute"
                and time.monotonic() > call.began + _LONG_SECONDS
            ):
                self._show_new_output(call, _output_so_far(call))

    def _show_new_output(self, call: _Call, output: str) -> None:
        if new := output.removeprefix(call.shown_output).replace("\r\n", "\n"):
            if call is not self._current:
                self._show_title(call)
            self._screen.flow(self._cut(new, _LIVE_LINES).replace("\r", "\n"), DIM, _QUOTED)
            call.shown_output = output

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
        if call.shown_output:
            self._show_new_output(call, _output_so_far(call))
        elif (output := _output(call)) and (failed or not call.diffs):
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


def _output_so_far(call: _Call) -> str:
    """Codex sends each new piece, and opencode all of it each time. Claude sends none."""
    match call.fields:
        case {"rawInput": {"description": str(said)}} if _output(call) == said:
            return ""
        case {"status": "in_progress" | "completed" | "failed"}:
            return call.streamed or _output(call)
    return call.streamed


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


class Transcript:
    """With `whole`, the output of tools is not cut short."""

    def __init__(self, screen: Screen, *, whole: bool = False) -> None:
        self.screen = screen
        self.tool_calls = ToolCalls(screen, whole=whole)
        self.answered_here: set[str] = set()
        self.steered_here: list[str] = []  # These stand on the screen as they were typed.
        self._words: Literal["none", "all", "some"] = "none"  # How much of the value was shown.
        self._flowing: tuple[object, ...] = ()  # Which text the last line belongs to.
        self._message_id: object = None
        self._plan: list[tuple[str, str]] = []
        self._asked: dict[str, tuple[str, list[Option]]] = {}  # Those still to be answered.
        self._question_above: str | None = None

    @property
    def has_shown_value(self) -> bool:
        return self._words == "all"

    @staticmethod
    def may_show(event: Event) -> bool:
        """Whether it is of a kind that is shown. Usage figures and the like are not."""
        return event["kind"] != "update" or event["data"]["sessionUpdate"] in _SHOWN_UPDATES

    def show(self, event: Event) -> None:
        data: Any = event["data"]
        match event["kind"]:
            case "steer" if data["text"] in self.steered_here:
                self.steered_here.remove(data["text"])
            case "prompt" | "steer":
                self.begin_block()
                self.screen.line(data["text"].rstrip("\n"), BOLD, mark("»", CYAN))
                for file in data.get("attachments", ()):
                    self.screen.line(f"Attached: {file['name']}", DIM)
            case "update":
                self._show_update(event["conversationId"], data)
            case "output":
                self._show_output(data["stream"], data["text"])
            case "question":
                self.show_question(data)
            case "answer":
                self._show_answer(data)
            case "notice":
                self._words = "some" if data["code"] in _LOSSES else self._words
                self.notice(data["text"], is_calm=data["code"] in _CALM)
            case "end":
                self.tool_calls.forget(event["conversationId"])
                self._show_end(data)

    def catch_up(self) -> None:
        """Show what long commands have printed since the last call."""
        rows = self.screen.rows_written
        self.tool_calls.show_output_so_far()
        if self.screen.rows_written != rows:
            self._flowing, self._question_above = (), None

    def begin_block(self) -> None:
        self.screen.gap()
        self.tool_calls.interrupt()
        self._flowing, self._question_above = (), None

    def notice(self, text: str, *, is_calm: bool = False) -> None:
        self.begin_block()
        self.screen.line(text, *((DIM, mark("·", DIM)) if is_calm else (YELLOW, mark("!", YELLOW))))

    def show_question(self, question: Question) -> None:
        self._asked[question["id"]] = question["title"], question["options"]
        if len(self._asked) > _MAX_TITLES:
            del self._asked[next(iter(self._asked))]
        above = self.tool_calls.title_above
        is_about_call = above is not None and question["kind"] == "permission"
        is_about_call |= above == question["title"]
        if not is_about_call:
            self.screen.gap()
            self.tool_calls.interrupt()
        self._flowing = ()
        if question.get("automatic"):
            self._question_above = question["id"] if above == question["title"] else None
            return
        show_question(self.screen, question, with_title=above != question["title"])
        self.tool_calls.note_shown(question["detail"])
        self._question_above = question["id"]

    def _show_answer(self, answer: Json) -> None:
        ident, state = answer["id"], answer["state"]
        title, options = self._asked.pop(ident, (f"question {ident}", []))
        who = "you" if ident in self.answered_here else _who(answer.get("by"))
        self.answered_here.discard(ident)
        match state:
            case "expired":
                text = "Nobody answered in time, which denies it."
            case "closed":
                text = f"No longer asked. {answer.get('reason', '')}".strip()
            case "answered":
                text = f"Answered by {who}: {_filled_in(answer.get('content') or {})}"
            case _ if (option := answer.get("option")) == "decline":
                text = f"Declined by {who}."
            case _:
                label = next((each["label"] for each in options if each["id"] == option), option)
                lasting = "" if option in (None, "allow", "deny") else f" ({label})"
                text = f"{state.capitalize()}{lasting} by {who}."
        text += f" {answer['reason']}" if state == "denied" and answer.get("reason") else ""
        sign, style = ("✓", GREEN) if state in ("allowed", "answered") else ("✗", RED)
        if self._question_above != ident:
            self.begin_block()
            text += f"\nThe question was: {title}"
        elif state == "denied" and title == self.tool_calls.title_above:
            self.tool_calls.note_denied()
        self.screen.line(text, style, mark(sign, style))
        self._flowing, self._question_above = (), None

    def _show_update(self, conversation: str | None, update: Json) -> None:
        match update["sessionUpdate"]:
            case kind if kind in _WORDS:
                self._show_words(kind, update)
            case "tool_call" | "tool_call_update":
                rows = self.screen.rows_written
                self.tool_calls.show(conversation, update)
                self.catch_up()
                if self.screen.rows_written != rows:
                    self._flowing, self._question_above = (), None
            case "plan" if isinstance(entries := update.get("entries"), list):
                steps = [entry for entry in entries if isinstance(entry, dict)]
                self._show_plan([(str(s.get("content")), str(s.get("status"))) for s in steps])
            case "current_mode_update":
                self.notice(f"The agent is now in the mode {update.get('currentModeId')}.")

    def _show_words(self, kind: str, update: Json) -> None:
        text = text_of_block(update.get("content")).replace("\r\n", "\n")
        self._message_id = update.get("messageId") or self._message_id
        source = (kind, self._message_id)
        if source != self._flowing:
            if not (text := text.lstrip("\n")):
                return
            self.begin_block()
        self._flow(source, text, _WORDS[kind], is_value=kind == "agent_message_chunk")

    def _show_output(self, stream: str, text: str) -> None:
        text = text.replace("\r\n", "\n")
        if self.screen.is_terminal:
            if not self._flowing:
                self.begin_block()
            style = PLAIN if stream == "stdout" else DIM
            self._flow((stream,), text.replace("\r", "\n"), style, is_value=stream == "stdout")
        elif stream == "stdout":  # Programs that read this expect the command's stdout alone.
            self.screen.verbatim(text)

    def _flow(self, source: tuple[object, ...], text: str, style: Style, *, is_value: bool) -> None:
        if source != self._flowing:
            self.screen.end_line()
        self.screen.flow(text, style)
        self._flowing = source
        if is_value and self._words == "none":
            self._words = "all"

    def _show_plan(self, plan: list[tuple[str, str]]) -> None:
        """A new plan is shown whole. Of a known one, only the steps that have moved on."""
        is_new = [text for text, _ in plan] != [text for text, _ in self._plan]
        steps = [step for step in plan if is_new or step not in self._plan]
        self._plan = plan
        if not steps:
            return
        self.begin_block()
        done = sum(status == "completed" for _, status in plan)
        heading = "Plan" if is_new else f"Plan: {done} of {len(plan)} done"
        self.screen.line(heading, BOLD if is_new else DIM, mark("≡", CYAN))
        for text, status in steps:
            sign, style = _STEP_SIGNS.get(status, ("○", PLAIN))
            self.screen.line(text, style, Margin(f"  {sign} ", "    ", style))

    def _show_end(self, end: Json) -> None:
        self._plan = []
        reason = end.get("stopReason")
        if end["state"] != "completed":
            self.begin_block()
            text = f"It was {end['state']}. {end.get('error', '')}".strip()
            self.screen.line(text, RED, mark("✗", RED))
        elif reason or (end.get("truncated") and self.screen.is_terminal):
            self.notice(f"It was cut short: {_WHY_CUT_SHORT.get(reason, reason)}")
        self.screen.end_line()


def _who(name: str | None) -> str:
    return "the owner" if name == "owner" else name or "somebody"


def _filled_in(content: Json) -> str:
    shown = {
        name: ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in content.items()
    }
    if len(shown) == 1:
        return next(iter(shown.values()))
    return "; ".join(f"{name} = {value}" for name, value in shown.items()) or "(nothing)"
