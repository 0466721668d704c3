"""A text that is read in pieces gives what the ordinary parser gives, or fails as that does."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from supervisor.runtime import bulk, bulk_reader, jsontext
from supervisor.runtime.redaction import Redactor

SECRET = 'se"cret\n0123456789'
TEXTS = st.text('ab"\\,:[]{} \né😀', max_size=12) | st.just(SECRET)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | TEXTS,
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(TEXTS, inner, max_size=6),
    max_leaves=30,
)
WINDOWS = st.integers(2, 60)


def read(data, window, depth=jsontext.MAX_DEPTH):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bulk_reader, "LARGE_BYTES", 0)
        patch.setattr(bulk_reader, "WINDOW_BYTES", window)
        return asyncio.run(bulk_reader.read(data, depth))


def outcome(parse):
    try:
        return json.loads(bulk.encode(parse()))
    except ValueError:
        return "refused"


@settings(max_examples=200)
@given(VALUES, WINDOWS, st.sampled_from([None, 1]), st.booleans())
def test_a_value_survives_being_cut_anywhere(value, window, indent, escaped):
    found = read(json.dumps(value, indent=indent, ensure_ascii=escaped).encode(), window)
    assert asyncio.run(bulk.expanded(found)) == value
    assert bulk.encode([found, found]) == jsontext.encode([value, value])


@settings(max_examples=300)
@given(VALUES, WINDOWS, st.data())
def test_a_damaged_text_is_refused_exactly_if_the_ordinary_parser_refuses_it(value, window, data):
    text = json.dumps([value], ensure_ascii=False).encode()
    at, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 2))
    damage = data.draw(
        st.sampled_from([b"", b"\xff", b"\n", b"e999", *(bytes([c]) for c in b',:"\\[]{}')])
    )
    text = text[:at] + damage + text[at + length :]
    assert outcome(lambda: read(text, window)) == outcome(lambda: jsontext.parse(text))


@pytest.mark.parametrize("window", [2, 5, 100])
@pytest.mark.parametrize(
    "text",
    [b"[1,]", b"[,1]", b"[1,,2]", b"[1 2]", b"[1}", b'{"a":1,}', b"{1:2}", b"[]]", b"[", b""],
)
def test_a_fault_between_members_is_refused(text, window):
    with pytest.raises(ValueError, match="near byte"):
        read(text, window)


@given(VALUES, WINDOWS, st.integers(1, 4))
def test_the_depth_is_limited_as_by_the_ordinary_parser(value, window, depth):
    text = json.dumps(value).encode()
    assert outcome(lambda: read(text, window, depth)) == outcome(
        lambda: jsontext.parse(text, depth)
    )


def test_a_key_may_not_hide_behind_its_twin_in_another_piece():
    with pytest.raises(ValueError, match="a key twice"):
        read(b'{"a": "unchecked", "b": 1, "\\u0061": 2}', 20)


@given(VALUES, WINDOWS)
def test_secrets_are_hidden_as_in_an_ordinary_value(value, window):
    redactor, value = Redactor([SECRET]), [value, {"key": f"a {SECRET}"}]
    hidden = redactor.json(read(json.dumps(value).encode(), window))
    assert json.loads(bulk.encode(hidden)) == redactor.json(value)


def test_half_a_character_beside_a_bulk_is_mended():
    value = [read(b"[1, 2]", 2), "cut \ud83d", read(b"[3]", 2)]
    assert json.loads(bulk.encode(value)) == [[1, 2], "cut \ufffd", [3]]
