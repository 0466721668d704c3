"""Showing a question with all its detail, and taking its answer on the terminal.

Nothing else is written meanwhile, so what stands above the prompt is what is being answered.
"""

import contextlib
import re
import time

from supervisor.cli.client import CommandClient, Feed, Link
from supervisor.cli.output import GONE
from supervisor.cli.questions import (
    OURS,
    THEIRS,
    label_of,
    option_meant,
    show_field,
    show_how_to_answer,
    value_meant,
)
from supervisor.cli.screen import (
    BOLD,
    DIM,
    PLAIN,
    YELLOW,
    discard_typed,
    echoing,
    mark,
    read,
)
from supervisor.cli.transcript import Transcript
from supervisor.client import Event, Question, ToolError, Unreachable
from supervisor.journal import forms
from supervisor.runtime.types import Json

_SETTLE_SECONDS = 0.25  # A second Enter that was meant for the last question comes within this.
_POLL_SECONDS = 0.1
# A "no" stays part of the reason, as in "no need for that".
_DENIAL_WITH_REASON = re.compile(r"(?:n|deny)[\s,:.]+(\S.*)|no[\s,:.]+\S.*", re.IGNORECASE)


class _Over(Exception):
    """The question was answered elsewhere, has expired, or was closed."""


class _Declined(Exception):
    pass


class Dialog:
    """`seq` is that of the question's event. Its answer is shown later, as the event that it is."""

    def __init__(
        self, client: CommandClient, transcript: Transcript, question: Question, seq: int
    ) -> None:
        self._client = client
        self._transcript = transcript
        self._screen = transcript.screen
        self._question = question
        self._feed = Feed(client, seq, question["interactionId"], self._is_its_answer)

    def hold(self) -> None:
        time.sleep(_SETTLE_SECONDS)
        top = self._screen.rows_written
        self._transcript.show_question(self._question)
        if (rows := self._screen.rows_written - top) > self._screen.size.lines - 3:
            self._screen.line(f"That was {rows:,} lines. Scroll up to read them all.", DIM, OURS)
        with contextlib.closing(self._feed):
            try:
                while not self._send(*self._ask()):
                    pass
            except _Over:
                discard_typed()  # Half an answer must not reach the shell.
                self._screen.end_line()
            except EOFError:
                show_how_to_answer(self._screen, self._question)

    def _ask(self) -> tuple[str | None, Json | None, str | None]:
        """An option or a form's content, and the reason for a denial."""
        if (schema := self._question.get("schema")) is None:
            option, reason = self._choose()
            return option, None, reason
        try:
            return None, self._fill_in(schema), None
        except _Declined:
            return forms.DECLINE, None, None

    def _choose(self) -> tuple[str, str | None]:
        """Several options of one kind differ only in their words, so they go by numbers."""
        labels = {option["id"]: option["label"] for option in self._question["options"]}
        keys = {"y": "allow", "n": "deny"}
        others = [ident for ident in labels if ident not in keys.values()]
        by_number = any("-" in ident for ident in others)
        keys |= {str(n) if by_number else ident: ident for n, ident in enumerate(others, 1)}
        for key, ident in keys.items():
            if labels.get(ident, ident).lower() != ident:
                self._screen.line(f"{key}: {' '.join(labels[ident].split())}", DIM, OURS)
        ways = list(keys)
        self._screen.line("Words after n tell the agent why not.", DIM, OURS)
        while True:
            typed = self._read(f"Allow? [{'/'.join(ways)}]")
            if option := option_meant(keys.get(typed, typed), list(labels)):
                return option, None
            if found := _DENIAL_WITH_REASON.fullmatch(typed):
                return "deny", found[1] or typed
            self._screen.line(f"Type {', '.join(ways[:-1])} or {ways[-1]}, then Enter.", DIM)

    def _fill_in(self, schema: Json) -> Json:
        fields, required = forms.fields(schema), forms.required(schema)
        if not fields:
            while not (option := option_meant(self._read("Agree? [y/n]"), ["allow", "deny"])):
                pass
            if option == "deny":
                raise _Declined
        content: Json = {}
        while fields and not content:
            for name, field in fields.items():
                is_optional = name not in required and len(fields) > 1
                content |= self._fill_in_field(name, field, is_optional)
            if not content:
                self._screen.line(f"Fill in something, or type {forms.DECLINE}.", DIM)
        return content

    def _fill_in_field(self, name: str, field: Json, is_optional: bool) -> Json:
        show_field(self._screen, name, field)
        default = field.get("default")
        if default is not None:
            self._screen.line(f"Enter takes: {default}", PLAIN, THEIRS)
        ways = [_expected(field), *(["Enter skips"] * (is_optional and default is None))]
        while True:
            typed = self._read(f"Answer [{', '.join(ways)}, {forms.DECLINE}]")
            if typed == forms.DECLINE:
                raise _Declined
            if not typed and (default is not None or is_optional):
                return {} if default is None else {name: default}
            try:
                if typed:
                    return {name: value_meant(typed, field)}
                self._screen.line(f"{label_of(name, field)} needs an answer.", DIM)
            except ValueError as error:
                self._screen.line(str(error), DIM)

    @echoing(True)
    def _read(self, prompt: str) -> str:
        self._prompt(prompt)
        while (line := read(_POLL_SECONDS)) is None:
            while item := self._feed.take(0):
                if item is Link.LOST:
                    self._transcript.notice(GONE)
                elif item is Link.BACK:
                    self._prompt(prompt)
                elif self._is_its_answer(item):
                    raise _Over
        if line.endswith("\n"):
            self._screen.line_was_typed()
        return line.strip()

    def _prompt(self, prompt: str) -> None:
        self._screen.end_line()
        discard_typed()
        self._screen.flow(f"{prompt} ", BOLD, mark("?", YELLOW))

    def _send(self, option: str | None, content: Json | None, reason: str | None) -> bool:
        """Returns False if the question has to be asked again."""
        ident = self._question["id"]
        try:
            try:
                self._client.answer(ident, option, content=content, reason=reason)
                self._transcript.answered_here.add(ident)
                return True
            except ToolError as error:
                self._screen.line(str(error), YELLOW, mark("!", YELLOW))
                return all(question["id"] != ident for question in self._client.questions())
        except Unreachable as error:
            self._screen.line(f"Your answer may not have arrived. {error}", YELLOW)
            return False

    def _is_its_answer(self, event: Event) -> bool:
        return event["kind"] == "answer" and event["data"]["id"] == self._question["id"]


def _expected(field: Json) -> str:
    kind, count = str(field.get("type")), len(forms.choices(field))
    if count:
        return f"1-{count}" + (" with commas" if kind == "array" else "")
    kinds = {"boolean": "y/n", "integer": "a number", "number": "a number", "array": "a, b, c"}
    return kinds.get(kind, "text")
