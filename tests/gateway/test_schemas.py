"""Loose schemas are read as they were meant, and hostile ones cost only their own tool."""

import asyncio
import json
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.bundled.checker import check, review
from supervisor.features.tools.policy import undeclared
from supervisor.features.tools.screening import screen
from supervisor.features.tools.validation import Validator
from supervisor.runtime.tasks import stop
from supervisor.settings.model import ServerSettings
from tests.support.toolbox import tool

pytestmark = pytest.mark.anyio

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
STRING = {"type": "string"}
NULLABLE_CHOICE = {"anyOf": [{"type": "integer"}, STRING], "nullable": True}
CLOSED = {"additionalProperties": False}


def around(rules, **more):
    return json.dumps({"type": "object", "properties": {"x": rules}, **more})


@pytest.mark.parametrize(
    ("schema", "fits", "breaks"),
    [
        (around({"pattern": r"^\p{L}+$"}), "Zoë", "1"),
        (around({"pattern": r"^(?<year>\d{4})-\k<year>$"}), "2026-2026", "2026-2027"),
        (around({"pattern": r"^(?P<year>\d{4})$"}), "2026", "26"),
        (around({"pattern": r"^[\w-.]{2}[+-\d]$"}), "a--", "a,1"),
        (around({"pattern": r"\A[^]{,2}\Z"}), "a\n", "abc"),
        (around({"pattern": r"^{\p{L}{1,3}}$"}), "{id}", "id"),
        (around({"pattern": r"^\<a\>[\>]\\<$"}), "<a>>\\<", "a>\\"),
        (around({"pattern": r"^\w+ [\w-.]\d$"}), "Zoë é٣", "Zoë !3"),
        (around({"pattern": r"^\w{1,255}$"}), "Zoë", "Zoë!"),
        (around({"pattern": r"^\w{1,100000}$"}), "Zoe", "Zoe!"),
        (around({"patternProperties": {r"^[\w-.]$": STRING}}), {"-": "a"}, {"-": 1}),
        (around({"oneOf": [{**STRING, "nullable": True}, {"type": "null"}]}), None, 1),
        (
            around({"$ref": "#/$defs/s/anyOf/1"}, **{"$defs": {"s": NULLABLE_CHOICE}}),
            "a",
            None,
        ),
        (around({"type": "STRING"}), "a", 1),
        (around({"type": ["int", "None", "integer"]}), None, "a"),
        (around({"type": "string", "enum": ["a"], "nullable": True}), None, "b"),
        (around({"$ref": "#/$defs/s", "nullable": True}, **{"$defs": {"s": STRING}}), None, 1),
        (around({"minimum": 1, "exclusiveMinimum": True}), 2, 1),
        (around({"minimum": 1, "exclusiveMinimum": False}), 1, 0),
        (around({"exclusiveMinimum": 1}, **{"$schema": DRAFT_4, "required": []}), 2, 1),
        (around({"items": [STRING], "additionalItems": False}), ["a"], ["a", "b"]),
        (around({"items": {"type": "str"}}, **{"$schema": DRAFT_7}), ["a"], [1]),
        (around({"required": ["a", "a"], "properties": []}), {"a": 1}, {}),
        (around({**STRING, "description": None, "examples": "a", "enum": None}), "a", 1),
        (around({**STRING, "format": "email"}, **{"$schema": DRAFT_7}), "not one", 1),
        (around({**STRING, "contentEncoding": "base64"}, **{"$schema": DRAFT_7}), "a_-", 1),
        (around({**STRING, "$id": "#/properties/x"}, **{"$id": "my tool"}), "a", 1),
        (around(STRING, **{"$schema": "http://127.0.0.1:1/dialect"}), "a", 1),
        (around({"$ref": "#/$defs/List<A b>"}, **{"$defs": {"List<A b>": STRING}}), "a", 1),
        (around({"$ref": "#/components/s"}, components={"s": {"type": "str"}}), "a", 1),
        (around({"required": ["a"], "properties": {}, **CLOSED}), {"a": 1}, {"a": 1, "b": 1}),
        (around({"multipleOf": 0.01}), 19.99, 19.999),
    ],
)
def test_a_rule_in_another_spelling_still_holds(schema, fits, breaks):
    assert review([schema]) == {"verdicts": [{}]}
    assert check(schema, {"x": fits}) == {}
    assert check(schema, {"x": breaks})["message"].startswith("$.x")


@pytest.mark.parametrize(
    ("rules", "place"),
    [
        ({"pattern": "*.txt"}, "pattern"),
        ({"pattern": "^[[:alpha:]]+$"}, "pattern"),
        ({"pattern": "/^a$/i"}, "pattern"),
        ({"type": "any"}, "type"),
        ({"required": True}, "required"),
        ({"maxLength": "5"}, "maxLength"),
        ({"$ref": "#/$defs/gone"}, "$ref"),
        ({"not": {"pattern": "("}}, "not/pattern"),
        ({"oneOf": [STRING, {"type": "date"}]}, "oneOf/1/type"),
    ],
)
def test_a_rule_that_cannot_be_read_is_named_and_the_others_hold(rules, place):
    schema = around(rules, required=["x"])
    assert review([schema]) == {"verdicts": [{"unchecked": f"#/properties/x/{place}"}]}
    assert (check(schema, {"x": "a"}), check(schema, {})["note"]) == ({}, "required")


UNREADABLE = {"pattern": "("}


@pytest.mark.parametrize(
    ("rules", "value"),
    [
        ({"not": {"required": ["a"]}}, {"a": 1}),
        ({"if": {"required": ["a"]}, "then": {"required": ["b"]}}, {"a": 1}),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"a": 1, "b": 1}),
        ({"unevaluatedProperties": False}, {"a": 1}),
        ({"anyOf": [{"required": ["a"]}], "oneOf": [UNREADABLE]}, {}),
    ],
)
def test_a_rule_that_cannot_be_read_weakens_no_rule_that_does_not_depend_on_it(rules, value):
    assert "message" in check(around(UNREADABLE, **rules), value)


@pytest.mark.parametrize(
    "rules",
    [
        {"not": {"$ref": "#/$defs/lost"}},
        {"not": {"$ref": "#anchor"}},
        {"if": {"$ref": "#/$defs/lost"}, "then": False},
        {"oneOf": [{}, {"allOf": [UNREADABLE]}]},
        {"properties": {"x": {"contains": UNREADABLE, "maxContains": 1}}},
        {"allOf": [{"patternProperties": {"(": {}}}], "unevaluatedProperties": False},
        {"$ref": "#/gone", "unevaluatedProperties": False},
    ],
)
def test_a_rule_that_cannot_be_read_makes_no_other_refuse_more(rules):
    schema = {"$defs": {"lost": {"$anchor": "anchor", **UNREADABLE}}, **rules}
    assert check(json.dumps(schema), {"x": ["a", "b"]}) == {}


KEYWORDS = st.sampled_from(
    "type properties items required pattern enum $ref $id $schema $defs oneOf anyOf not nullable "  # noqa: SIM905
    "exclusiveMinimum patternProperties additionalProperties dependencies $anchor".split()
)
SCRAPS = st.sampled_from([None, True, -1, "", "(", "#", "#a", "#/properties", "string", DRAFT_4])
JUMBLES = st.recursive(
    SCRAPS,
    max_leaves=6,
    extend=lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner, max_size=3),
)


@given(st.dictionaries(KEYWORDS, JUMBLES, max_size=4))
def test_any_jumble_of_keywords_within_a_schema_compiles(rules):
    assert "unusable" not in review([around(rules)])["verdicts"][0]


def test_a_mismatch_among_alternatives_names_the_field_and_quotes_no_value():
    schema = around({"anyOf": [{"items": {"properties": {"n": STRING}}}, {"type": "null"}]})
    assert check(schema, {"x": [{"n": 12345}]})["message"] == (
        '$.x[0].n: the value is not of type "string"'
    )


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$schema"])
def test_a_schema_reads_no_file(tmp_path, keyword):
    (file := tmp_path / "schema.json").write_text("false")
    assert "message" not in check(around({keyword: file.as_uri()}), {"x": 1})


@pytest.mark.parametrize(
    ("attempt", "error"),
    [
        ("open(sys.executable)", "OSError"),
        ("socket.socket()", "OSError"),
        ("bytes(2**31)", "Memory"),
    ],
)
def test_the_worker_is_confined_whatever_the_library_does(attempt, error):
    code = f"import socket, sys, supervisor.bundled.checker as c; c._confine(); {attempt}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].startswith(error)


@pytest.mark.parametrize(
    "schema",
    [
        {"required": ["a"]},
        {"if": {}, "then": {"properties": {"a": {}}}},
        {"dependentSchemas": {"b": {"properties": {"a": {}}}}},
        {"$ref": "#/$defs/a%20b/0", "$defs": {"a b": [{"properties": {"a": {}}}]}},
    ],
)
def test_a_write_may_have_any_argument_that_its_schema_names(schema):
    assert undeclared(schema, {"a": 1, "z": 1}) == ["z"]


def forks(keyword, last):
    """A schema that takes 2 ** 60 steps."""
    steps = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    return {"$ref": "#/$defs/d0", "$defs": {**steps, "d60": last}}


@pytest.fixture(scope="module")
async def validator():
    validator = Validator(time.monotonic)
    running = asyncio.create_task(validator.run())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("supervisor.features.tools.validation._OWN_CPU_SECONDS", 0.2)
        yield validator
    await stop(running)


async def test_a_review_refuses_only_the_tools_whose_schemas_cannot_be_used(validator):
    server = ServerSettings(name="s", command="x", read="*")
    listed = [
        tool("endless", schema=forks("allOf", {})),
        tool("broken", outputSchema={"type": "nonsense"}),
        tool("loose", schema={"minProperties": "1"}),
        tool("sound"),
        tool("scalar", schema=STRING),
    ]
    reviewed = await validator.reviewed({t.id: t for t in (screen(server, t) for t in listed)})
    assert {t.name: t.refusal or t.unchecked for t in reviewed.values()} == {
        "endless": "its input schema cannot be used, as it takes too long to check",
        "broken": "its output schema cannot be used, as its `type` is none of JSON's",
        "loose": "#/minProperties in its input schema",
        "sound": None,
        "scalar": "its input schema does not take an object, which arguments always are",
    }


async def test_a_schema_that_ends_the_worker_fails_no_check_behind_it(validator):
    hostile = validator.fault("a", forks("anyOf", STRING), 1)
    faults = await asyncio.gather(hostile, *(validator.fault("b", STRING, v) for v in ("", 1)))
    assert [sorted(fault) for fault in faults] == [["unusable"], [], ["message", "note"]]


async def test_a_large_value_does_not_wait_for_another_servers(validator):
    async with validator._own_checker_turns["busy"]:
        fault = await validator.fault("other", {"items": STRING}, ["a" * 4_000_000, 1])
    assert fault["message"].startswith("$[1]")


async def test_a_large_value_with_too_many_faults_to_name_is_invalid_and_not_unusable(validator):
    schema = {"anyOf": [{"items": {"anyOf": [STRING] * 20}}, STRING]}
    assert "message" in await validator.fault("s", schema, [1] * 200_000)
