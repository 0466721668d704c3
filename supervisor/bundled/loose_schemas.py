"""Compiling schemas as servers really write them, which is often not as JSON Schema says.

A rule in another dialect is translated. A rule that cannot be read is left to the server, so that
one odd line does not make a tool uncallable.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import jsonschema_rs

from supervisor.bundled import loose_patterns
from supervisor.runtime.jsontext import referenced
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
_IN_PLACE = (  # These apply subschemas to the same value, and not to its members.
    *("$ref", "$dynamicRef", "$recursiveRef", "dependentSchemas"),
    *("allOf", "anyOf", "oneOf", "if", "then", "else"),
)
# Each of these keywords may refuse more if a rule is lost under one of the keywords beside it.
_NEGATIONS = {
    **{keyword: (keyword,) for keyword in ("not", "if", "oneOf")},
    "maxContains": ("contains",),
    **dict.fromkeys(("unevaluatedProperties", "unevaluatedItems"), _IN_PLACE),
}
_ANNOTATIONS = frozenset(
    {"title", "description", "examples", "default", "format", "deprecated", "$comment"}
    | {"readOnly", "writeOnly"}
)
_OTHER_TYPE_NAMES = {
    **{"str": "string", "int": "integer", "float": "number", "double": "number"},
    **{"bool": "boolean", "list": "array", "dict": "object", "none": "null"},
}


class UnusableSchema(Exception):
    """The message is the reason, as a clause. The agent sees it, so it quotes nothing."""


class Compiled(NamedTuple):
    validator: jsonschema_rs.Validator
    unchecked: list[str]  # These are the places of the rules that were left out.


def compile_schema(schema: Json, *, as_python: bool = False) -> Compiled:
    """Compile `schema`, and change it in doing so. Nothing is fetched. Raises `UnusableSchema`.

    With `as_python`, it is read as a server in Python reads it: `nullable` means nothing, and the
    classes in patterns have every script's letters and digits.
    """
    unchecked = []
    weakened = set()  # These are the ids of the subschemas that have lost a rule.
    parts = list(_parts(schema))
    for place, part in parts:
        if not as_python:
            _allow_null_if_nullable(part)
        _allow_what_is_required(part)
        for keyword in ("contentEncoding", "contentMediaType"):  # Only older drafts check these.
            part.pop(keyword, None)
        if not _respell_pattern(part, as_python=as_python):
            unchecked.append(f"{place}/pattern")
            weakened.add(id(part))
    if not unchecked:
        with contextlib.suppress(ValueError):
            return Compiled(_compile(schema), [])

    draft = _nearest_draft(schema)
    for place, part in parts:
        for keyword in _mend(part, schema, draft):
            unchecked.append(f"{place}/{keyword}")
            weakened.add(id(part))
    if "#/type" in unchecked:
        raise UnusableSchema("its `type` is none of JSON's")
    if weakened:
        _drop_negations(schema, weakened)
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


def _parts(schema: Json, start: Json | None = None) -> Iterator[tuple[str, Json]]:
    """`start` or else the schema, and each subschema that it leads to, once, with its place."""
    seen = set()
    found: list[tuple[str, Any]] = [("#", schema if start is None else start)]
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
    others = {key: part.pop(key) for key in ("$ref", "allOf", "anyOf", "oneOf") if key in part}
    if list(others) == ["anyOf"] and isinstance(others["anyOf"], list):
        part["anyOf"] = [*others["anyOf"], {"type": "null"}]  # A `$ref` may name one by number.
    elif others:
        part["anyOf"] = [others, {"type": "null"}]


def _respell_pattern(part: Json, *, as_python: bool) -> bool:
    """Return False if the subschema had a pattern that is now left out."""
    if not isinstance(pattern := part.get("pattern"), str):
        return True
    if loose_patterns.is_misread(pattern):
        del part["pattern"]
        return False
    pattern = loose_patterns.with_plain_angle_brackets(pattern)
    part["pattern"] = loose_patterns.with_unicode_classes(pattern) if as_python else pattern
    return True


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
            return {keyword: loose_patterns.strictly_spelled(value)}
        case "patternProperties", dict():
            return {keyword: {loose_patterns.strictly_spelled(k): v for k, v in value.items()}}
        case "properties" | "$defs" | "definitions", dict():
            return {keyword: {k: v if isinstance(v, dict | bool) else {} for k, v in value.items()}}
    return {}


def _drop_negations(schema: Json, weakened: set[int]) -> None:
    """Under some keywords, a subschema that has lost a rule would refuse more, and not less."""

    def leads_to_a_loss(part: Json, keywords: Iterable[str]) -> bool:
        start = {keyword: part[keyword] for keyword in keywords if keyword in part}
        return any(id(each) in weakened or _is_opaque(each) for _, each in _parts(schema, start))

    lost = [
        (part, keyword)
        for _, part in _parts(schema)
        for keyword, inputs in _NEGATIONS.items()
        if keyword in part
        and (leads_to_a_loss(part, inputs) or (inputs is _IN_PLACE and id(part) in weakened))
    ]
    for part, keyword in lost:
        rule = part.pop(keyword)
        if keyword == "oneOf" and "anyOf" in part:
            part.setdefault("allOf", []).append({"anyOf": rule})
        elif keyword == "oneOf":
            part["anyOf"] = rule


def _is_opaque(part: Json) -> bool:
    """Whether it refers to another subschema in a way that `_parts` does not follow."""
    is_anchor = not f"{part.get('$ref', '#')}/".startswith("#/")
    return is_anchor or "$dynamicRef" in part or "$recursiveRef" in part
