"""Showing a question with all its detail, and how to answer it from another command."""

import json
import shlex

from supervisor.cli.options import suggested
from supervisor.cli.screen import BOLD, DIM, PLAIN, YELLOW, Margin, Screen
from supervisor.cli.tool_calls import show_with_diffs
from supervisor.cli.typed_answers import label_of, text_field
from supervisor.client import Question
from supervisor.journal import forms
from supervisor.runtime.types import Json

OURS = Margin("┃ ", "┃   ", YELLOW)
THEIRS = Margin("┃   ", "┃   ", YELLOW)
_EXACT = Margin("┃   ", "┃ ↪ ", YELLOW)  # In a command, a wrapped line must not pass for two.
_CHOICE = Margin("┃     ", "┃        ", YELLOW)

_HEADINGS = {
    "permission": "The agent asks for permission",
    "input": "The agent asks",
    "tool_call": "The gateway asks for approval",
    "host": "The agent wants to reach a host",
}


def show_question(screen: Screen, question: Question, *, with_title: bool = True) -> None:
    heading = _HEADINGS.get(question["kind"], "A question")
    title, detail = " ".join(question["title"].split()), question["detail"]
    if listed := forms.describe(question.get("schema") or {}):
        detail = detail.removesuffix("\n".join(["", *listed]))  # `show_field` shows them better.
    is_named = with_title and not detail.startswith(question["title"])
    screen.line(f"{heading}: {title if is_named else ''}".strip(), BOLD, OURS)
    if detail:
        show_with_diffs(screen, detail, THEIRS if question["kind"] == "input" else _EXACT)


def show_field(screen: Screen, name: str, field: Json) -> None:
    screen.line("", margin=OURS)
    screen.line(label_of(name, field), BOLD, THEIRS)
    if description := field.get("description"):
        screen.line(str(description), DIM, THEIRS)
    entries = field.get("oneOf") or field.get("anyOf")
    notes = {
        str(entry.get("const")): f": {entry['description']}"
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict) and entry.get("description")
    }
    for number, (value, label) in enumerate(forms.choices(field).items(), 1):
        text = label if label.lower() == value.lower() else f"{label} ({value})"
        screen.line(f"{number}. {text}{notes.get(value, '')}", PLAIN, _CHOICE)


def show_how_to_answer(screen: Screen, question: Question) -> None:
    schema, command = question.get("schema"), f"{suggested('answer')} {question['id']}"
    fields = forms.fields(schema or {})
    for name, field in fields.items():
        show_field(screen, name, field)
    ways = [shlex.quote(option["id"]) for option in question["options"]]
    if schema is not None and text_field(schema):
        ways.insert(-1, "'your own words'")
    elif schema is not None and len(ways) == 1:
        ways.insert(0, shlex.quote(json.dumps(dict.fromkeys(fields, "..."))))
    labels = {o["id"]: o["label"] for o in question["options"] if o["label"].lower() != o["id"]}
    screen.line("", margin=OURS)
    screen.line("Answer with one of:", DIM, OURS)
    for way in ways:
        note = f"  # {labels[way]}" if way in labels and schema is None else ""
        screen.line(" ".join(f"{command} {way}{note}".split("\n")), PLAIN, THEIRS)
