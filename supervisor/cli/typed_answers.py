"""From what a person types to the answer that a question takes. Pure."""

import math
from typing import Any

from supervisor.journal import forms
from supervisor.runtime.types import Json

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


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
