"""Showing events as a transcript that a person can follow."""

from typing import Any, Literal

from supervisor.cli import screen as styles
from supervisor.cli.question_text import show_question
from supervisor.cli.screen import BOLD, CYAN, DIM, GREEN, PLAIN, RED, YELLOW, Screen, mark
from supervisor.cli.tool_calls import ToolCalls
from supervisor.client import Event, Question
from supervisor.protocol.acp import text_of_block
from supervisor.runtime.types import Json

_WORDS = {"agent_message_chunk": PLAIN, "agent_thought_chunk": DIM}
_SHOWN_UPDATES = (*_WORDS, "tool_call", "tool_call_update", "plan", "current_mode_update")
_STEP_SIGNS = {"completed": ("✓", DIM), "in_progress": ("▸", PLAIN)}
_LOSSES = ("pruned", "too_much", "not_stored")
_MOST_TITLES = 1000
_WHY_CUT_SHORT = {
    "max_tokens": "the model reached its limit of tokens (max_tokens).",
    "max_turn_requests": "the agent reached its limit of steps (max_turn_requests).",
    None: "the value holds only the end of the output ([agent] output_limit).",
}


class Transcript:
    """With `whole`, the output of tools is not cut short."""

    def __init__(self, screen: Screen, *, whole: bool = False) -> None:
        self.screen = screen
        self.tool_calls = ToolCalls(screen, whole=whole)
        self.answered_here: set[str] = set()
        self._words: Literal["none", "all", "some"] = "none"  # How much of the value was shown.
        self._flowing: tuple[object, ...] = ()  # Which text the last line belongs to.
        self._message_id: object = None
        self._plan: list[tuple[str, str]] = []
        self._titles: dict[str, str] = {}  # Of the questions whose answers are still to come.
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
            case "prompt":
                self.begin_block()
                self.screen.line(data["text"].rstrip("\n"), BOLD, mark("»", CYAN))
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
                self.notice(data["text"])
            case "end":
                self.tool_calls.forget(event["conversationId"])
                self._show_end(data)

    def begin_block(self) -> None:
        self.screen.gap()
        self.tool_calls.interrupt()
        self._flowing, self._question_above = (), None

    def notice(self, text: str) -> None:
        self.begin_block()
        self.screen.line(text, YELLOW, mark("!", YELLOW))

    def show_question(self, question: Question) -> None:
        self._titles[question["id"]] = question["title"]
        if len(self._titles) > _MOST_TITLES:
            del self._titles[next(iter(self._titles))]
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
        title = self._titles.pop(ident, f"question {ident}")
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
                lasting = "" if option in (None, "allow", "deny") else f" ({option})"
                text = f"{state.capitalize()}{lasting} by {who}."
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

    def _flow(
        self, source: tuple[object, ...], text: str, style: styles.Style, *, is_value: bool
    ) -> None:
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
            self.screen.line(text, style, styles.Margin(f"  {sign} ", "    ", style))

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
