"""The forms that an `input` question holds: flat JSON Schemas, as MCP and ACP define them. Pure."""

from typing import Any

from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json

DECLINE = "decline"

_MAX_CHARACTERS = 100_000
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
}


def fields(schema: Json) -> dict[str, Json]:
    properties = schema.get("properties")
    named = properties.items() if isinstance(properties, dict) else ()
    return {name: field for name, field in named if isinstance(field, dict)}


def required(schema: Json) -> list[str]:
    listed = schema.get("required")
    return [name for name in fields(schema) if isinstance(listed, list) and name in listed]


def choices(field: Json) -> dict[str, str]:
    """The labels of the values that a field is limited to, by value."""
    match field:
        case {"enum": list(values)}:
            return {value: value for value in values if isinstance(value, str)}
        case {"oneOf": list(entries)} | {"anyOf": list(entries)}:
            return {
                entry["const"]: str(entry.get("title", entry["const"]))
                for entry in entries
                if isinstance(entry, dict) and isinstance(entry.get("const"), str)
            }
        case {"items": dict(items)}:
            return choices(items)
    return {}


def options(schema: Json) -> dict[str, str]:
    """If one choice fills in the form, its values are options. Any form can be declined."""
    name = _only_choice(schema)
    return {**(choices(fields(schema)[name]) if name else {}), DECLINE: "Do not answer"}


def describe(schema: Json) -> list[str]:
    """A line for each field. Some agents put their question in a field's title."""
    lines = []
    for name, field in fields(schema).items():
        words = " ".join(str(field[key]) for key in ("title", "description") if field.get(key))
        offered = f" ({', '.join(choices(field))})" if choices(field) else ""
        lines.append(f"- {name}{': ' if words else ''}{words}{offered}")
    return lines


def choose(schema: Json, option: str) -> Json:
    """The content that one of `options` stands for."""
    name = _only_choice(schema) or ""
    return {name: [option] if fields(schema)[name].get("type") == "array" else option}


def check(schema: Json, content: Json) -> None:
    """Raise a `SupervisorError` that names what is wrong with `content`."""
    known = fields(schema)
    if unknown := content.keys() - known.keys():
        names = ", ".join(known) or "none"
        raise SupervisorError(f"There is no field {min(unknown)[:100]!r}. The fields are: {names}.")
    if missing := [name for name in required(schema) if name not in content]:
        raise SupervisorError(f"The answer lacks the field {missing[0]!r}.")
    for name, value in content.items():
        _check_value(name, known[name], value)


def _check_value(name: str, field: Json, value: Any) -> None:
    kind, allowed = str(field.get("type", "string")), choices(field)
    values = value if isinstance(value, list) else [value]
    if type(value) not in _TYPES.get(kind, (type(value),)):
        raise SupervisorError(f"The field {name!r} must be of type {kind}.")
    if allowed and not all(isinstance(each, str) and each in allowed for each in values):
        raise SupervisorError(f"The field {name!r} must be one of: {', '.join(allowed)}.")
    if len(str(value)) > _MAX_CHARACTERS:
        raise SupervisorError(f"The field {name!r} is over {_MAX_CHARACTERS} characters.")


def _only_choice(schema: Json) -> str | None:
    names = [name for name, field in fields(schema).items() if choices(field)]
    return names[0] if len(names) == 1 and set(required(schema)) <= set(names) else None
