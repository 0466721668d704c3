"""Compiling schemas as servers really write them, which is often not as JSON Schema says.

A rule in another dialect is translated. A rule that cannot be read is left to the server, so that
one odd line does not make a tool uncallable.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import jsonschema_rs

from supervisor.runtime.json_pointer import referenced
from supervisor.runtime.types import Json

# The checker's time limit ends a slow pattern. The library's own would pass for a mismatch.
_PATTERN_OPTIONS = jsonschema_rs.FancyRegexOptions(backtrack_limit=2**31)
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
_DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"

_NAMED_SUBSCHEMAS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
_SUBSCHEMAS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "propertyNames", "contains"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contentSchema"}
    | {"additionalProperties", "unevaluatedProperties"}
)
_ANNOTATIONS = frozenset(
    {"title", "description", "examples", "default", "format", "deprecated", "$comment"}
    | {"readOnly", "writeOnly"}
)
_OTHER_TYPE_NAMES = {
    **{"str": "string", "int": "integer", "float": "number", "double": "number"},
    **{"bool": "boolean", "list": "array", "dict": "object", "none": "null"},
}
# The library would compile a POSIX class or a literal in slashes, and then match nothing.
_MISREAD_PATTERN = re.compile(r"\[:[a-z]+:\]|^/\^.*/[a-z]*$")
_PATTERN_PART = re.compile(r"\[\^\]|\[(?:\\.|[^\]\\])*\]|\\[pPu]\{\w*\}|\\.|\{\d*,?\d*\}|[{}]")
_DASH_BESIDE_CLASS = re.compile(r"(\\[wdsWDS])-|-(?=\\[wdsWDS])|(\\.)")
_PATTERN_SPELLINGS = {"[^]": r"[\s\S]", r"\A": "^", r"\Z": "$", r"\z": "$", "{": r"\{", "}": r"\}"}


class UnusableSchema(Exception):
    """The message is the reason, as a clause. The agent sees it, so it quotes nothing."""


class Compiled(NamedTuple):
    validator: jsonschema_rs.Validator
    unchecked: list[str]  # These are the places of the rules that were left out.


def compile_schema(schema: Json) -> Compiled:
    """Compile `schema`, and change it in doing so. Nothing is fetched. Raises `UnusableSchema`."""
    unchecked = []
    parts = list(_parts(schema))
    for place, part in parts:
        _allow_null_if_nullable(part)
        _allow_what_is_required(part)
        for keyword in ("contentEncoding", "contentMediaType"):  # Only older drafts check these.
            part.pop(keyword, None)
        if isinstance(pattern := part.get("pattern"), str) and _MISREAD_PATTERN.search(pattern):
            del part["pattern"]
            unchecked.append(f"{place}/pattern")
    if not unchecked:
        with contextlib.suppress(ValueError):
            return Compiled(_compile(schema), [])

    draft = _nearest_draft(schema)
    for place, part in parts:
        unchecked += (f"{place}/{keyword}" for keyword in _mend(part, schema, draft))
    if "#/type" in unchecked:
        raise UnusableSchema("its `type` is none of JSON's")
    if unchecked:
        for _, part in _parts(schema):
            _drop_negations(part)
    try:
        return Compiled(_compile(schema | {"$schema": draft}), unchecked)
    except ValueError:
        raise UnusableSchema("it is not a valid JSON Schema") from None


def _compile(schema: Json) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(
        schema,
        offline=True,
        validate_formats=False,
        mask="the value",
        pattern_options=_PATTERN_OPTIONS,
    )


def _nearest_draft(schema: Json) -> str:
    named = str(schema.get("$schema"))
    return _DRAFT_7 if "draft-0" in named else _DRAFT_2019 if "2019-09" in named else _DRAFT_2020


def _parts(schema: Json) -> Iterator[tuple[str, Json]]:
    """The schema and each of its subschemas, once, with its place."""
    seen = set()
    found: list[tuple[str, Any]] = [("#", schema)]
    for place, part in found:  # The list grows as it is walked.
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        yield place, part
        for keyword, value in part.items():
            if keyword in _NAMED_SUBSCHEMAS and isinstance(value, dict):
                found += ((f"{place}/{keyword}/{name}", each) for name, each in value.items())
            elif keyword in _SUBSCHEMAS and isinstance(value, list):
                found += ((f"{place}/{keyword}/{n}", each) for n, each in enumerate(value))
            elif keyword in _SUBSCHEMAS:
                found.append((f"{place}/{keyword}", value))
            elif keyword == "$ref" and isinstance(value, str):
                found.append((value, referenced(schema, value)))


def _allow_null_if_nullable(part: Json) -> None:
    """Translate OpenAPI's `nullable`."""
    if part.get("nullable") is not True:
        return
    if isinstance(kind := part.get("type"), str) and kind != "null":
        part["type"] = [kind, "null"]
    if isinstance(part.get("enum"), list) and None not in part["enum"]:
        part["enum"].append(None)
    if others := {key: part.pop(key) for key in ("$ref", "allOf", "anyOf", "oneOf") if key in part}:
        part["anyOf"] = [others, {"type": "null"}]


def _allow_what_is_required(part: Json) -> None:
    """No value could fit a schema that requires a property and also forbids it."""
    match part:
        case {"required": list(names), "properties": dict(known), "additionalProperties": False}:
            known |= {name: {} for name in names if isinstance(name, str) and name not in known}


def _mend(part: Json, schema: Json, draft: str) -> Iterator[str]:
    """Make one subschema valid, and yield each keyword whose rule is lost by that."""
    for keyword in ("$schema", "$id", "id"):
        part.pop(keyword, None)
    for keyword, value in list(part.items()):
        if keyword == "$ref":
            if reference := _usable_reference(schema, value):
                part[keyword] = reference
                continue
            spelled = {}
        elif _is_valid({keyword: _outline(keyword, value)}, draft):
            continue
        else:
            spelled = _respelled(keyword, value, part)
        del part[keyword]
        if spelled and _is_valid({k: _outline(k, v) for k, v in spelled.items()}, draft):
            part |= spelled
        elif keyword not in _ANNOTATIONS and value not in (None, False, [], {}):
            yield keyword
            if keyword in ("properties", "patternProperties"):
                part.pop("additionalProperties", None)


def _usable_reference(schema: Json, reference: Any) -> str | None:
    if not isinstance(reference, str):
        return None
    if isinstance(referenced(schema, reference), dict | bool):
        return "#" + quote(unquote(reference[1:]), safe="/$")
    anchors = (f"#{part['$anchor']}" for _, part in _parts(schema) if "$anchor" in part)
    return reference if "/" not in reference and reference in anchors else None


def _outline(keyword: str, value: Any) -> Any:
    """A keyword's value with its subschemas emptied, since each of those is mended by itself."""

    def emptied(each: Any) -> Any:
        return {} if isinstance(each, dict) else each

    if keyword in _NAMED_SUBSCHEMAS and isinstance(value, dict):
        return {name: emptied(each) for name, each in value.items()}
    if keyword in _SUBSCHEMAS:
        return list(map(emptied, value)) if isinstance(value, list) else emptied(value)
    return value


def _is_valid(rules: Json, draft: str) -> bool:
    try:
        _compile({"$schema": draft, **rules})
    except ValueError:
        return False
    return True


def _respelled(keyword: str, value: Any, part: Json) -> Json:
    """What an invalid rule was meant to say, or nothing if we cannot tell."""
    match keyword, value:
        case "type", str() | list():
            names = [str(name).lower() for name in ([value] if isinstance(value, str) else value)]
            return {keyword: list(dict.fromkeys(_OTHER_TYPE_NAMES.get(n, n) for n in names))}
        case "required", list():
            return {keyword: list(dict.fromkeys(name for name in value if isinstance(name, str)))}
        case "exclusiveMinimum" | "exclusiveMaximum", True:
            return {keyword: part.get(keyword.removeprefix("exclusive").lower())}
        case "items", list():
            return {"prefixItems": value, "items": part.get("additionalItems", True)}
        case "pattern", str():
            return {keyword: _PATTERN_PART.sub(_strictly_spelled, value)}
        case "properties" | "$defs" | "definitions", dict():
            return {keyword: {k: v if isinstance(v, dict | bool) else {} for k, v in value.items()}}
    return {}


def _strictly_spelled(found: re.Match[str]) -> str:
    """A part of a pattern, without what only Python or JavaScript's lax mode accepts."""
    text = _PATTERN_SPELLINGS.get(found[0], found[0])
    if text.startswith("["):
        return _DASH_BESIDE_CLASS.sub(lambda dash: dash[2] or rf"{dash[1] or ''}\-", text)
    return text.replace("{,", "{0,")


def _drop_negations(part: Json) -> None:
    """Under these keywords, a subschema that has lost a rule would refuse more, and not less."""
    for keyword in ("not", "if", "maxContains", "unevaluatedProperties", "unevaluatedItems"):
        part.pop(keyword, None)
    if "oneOf" in part:
        part["anyOf"] = part.pop("oneOf")
