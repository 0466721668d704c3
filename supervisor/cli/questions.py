"""A question as text with all its detail, and the answer that a typed line means."""

import json
import math
import shlex
from typing import Any

from supervisor.cli.output import suggested
from supervisor.cli.screen import (
    BOLD,
    DIM,
    PLAIN,
    YELLOW,
    Margin,
    Screen,
    show_with_diffs,
)
from supervisor.client import Question
from supervisor.journal import forms
from supervisor.runtime.types import Json

OURS = Margin("┃ ", "┃   ", YELLOW)
THEIRS = Margin("┃   ", "┃   ", YELLOW)
_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_EXACT = Margin("┃   ", "┃ ↪ ", YELLOW)  # In a command, a wrapped line must not pass for two.
_CHOICE = Margin("┃     ", "┃        ", YELLOW)
_HEADINGS = {
    "permission": "The agent asks for permission",
    "input": "The agent asks",
    "tool_call": "The gateway asks for approval",
    "host": "The agent wants to reach a host",
    "publish": "The agent wants to push",
}


def label_of(name: str, field: Json) -> str:
    return str(field.get("title") or name)


def option_meant(typed: str, options: list[str]) -> str | None:
    """An option's id, or yes or no. There is no shorter way to an option that lasts."""
    word = typed.strip().lower()
    if word in _BOOLEANS:
        word = "allow" if _BOOLEANS[word] else "deny"
    return word if word in options else None


def text_field(schema: Json) -> str | None:
    """The field that fills in the form by itself and is no list of choices, if there is one."""
    free = [name for name, field in forms.fields(schema).items() if not forms.choices(field)]
    fitting = [name for name in free if set(forms.required(schema)) <= {name}]
    return fitting[0] if len(fitting) == 1 else None


def value_meant(typed: str, field: Json) -> Any:
    """The value for a field. Raises `ValueError`, with a sentence that says what would do."""
    choices = forms.choices(field)
    match field.get("type"):
        case "array":
            words = [word.strip() for word in typed.split(",") if word.strip()]
            return [_choice_meant(word, choices) for word in words] if choices else words
        case "boolean":
            if typed.lower() not in _BOOLEANS:
                raise ValueError("Type y or n.")
            return _BOOLEANS[typed.lower()]
        case "integer" | "number" as kind:
            return _number_meant(typed, whole=kind == "integer")
    return _choice_meant(typed, choices) if choices else typed


def _choice_meant(typed: str, choices: dict[str, str]) -> str:
    """A choice's value wins over its label, and that over its place in the list."""
    meanings = {str(number): value for number, value in enumerate(choices, 1)}
    meanings |= {label.lower(): value for value, label in choices.items()}
    meanings |= {value.lower(): value for value in choices}
    if typed in choices:
        return typed
    if typed.lower() not in meanings:
        raise ValueError(f"Type one of the choices, or its number from 1 to {len(choices)}.")
    return meanings[typed.lower()]


def _number_meant(typed: str, *, whole: bool) -> float:
    for convert in (int,) if whole else (int, float):
        try:
            if math.isfinite(number := convert(typed)):
                return number
        except (ValueError, OverflowError):
            continue
    raise ValueError("Type a whole number." if whole else "Type a number.")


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
