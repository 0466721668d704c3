import json
from itertools import pairwise
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.runtime.redaction import MASK, Redactor, StreamRedactor

BODY = (
    "MIIEvQIBADANBgkqhkiG9w0BAQEF/AASCBKcwggSj",
    "AgEAAoIBAQC7VJTUt9Us8cKjMzEfYyjiWA4R4",
    "Zm9v==",
)
PEM = "\n".join(["-----BEGIN PRIVATE KEY-----", *BODY, "-----END PRIVATE KEY-----", ""])
KEY = "sk-ant-0123456789abcdefghij"
WAYS = {
    "as it is": str,
    "trimmed": str.strip,
    "in JSON": json.dumps,
    "in JSON in JSON": lambda secret: json.dumps(json.dumps({"key": secret})),
    "with escaped slashes": lambda secret: json.dumps(secret).replace("/", "\\/"),
    "by repr": repr,
    "in a URL": lambda secret: quote(secret, safe=""),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("secret", [PEM, PEM.replace("\n", "\r\n"), KEY + "\n", f' {KEY}"é\\'])
def test_a_secret_is_hidden_in_every_form_whole_and_line_by_line(secret, way):
    redactor, printed = Redactor([secret]), WAYS[way](secret)
    for shown in (redactor.text(printed), " ".join(map(redactor.text, printed.splitlines()))):
        assert not [part for part in (*BODY, KEY) if part[:6] in shown]


def test_json_keeps_all_but_the_secret():
    value = {KEY: [1, None, True, f"a {KEY} b", 123456789]}
    hidden = Redactor([KEY, "123456789", "short"]).json(value)
    assert hidden == {MASK: [1, None, True, f"a {MASK} b", MASK]}


@given(st.integers(8, len(KEY)))
def test_a_cut_inside_a_secret_shows_none_of_it(kept):
    redactor = Redactor([KEY])
    assert redactor.head("key=" + KEY[:kept]) == "key=" + MASK
    assert redactor.tail(KEY[-kept:] + " end") == MASK + " end"


@given(st.lists(st.integers(0, 80), max_size=30))
def test_a_stream_shows_seven_characters_of_a_secret_at_most_and_loses_nothing_else(cuts):
    text, stream = f"one {KEY} two {KEY} three", StreamRedactor(Redactor([KEY]))
    edges = [0, *sorted(cuts), len(text)]
    shown = "".join(stream.feed(text[a:b]) for a, b in pairwise(edges))
    one, first, two, second, three = shown.replace(MASK, "").split(" ")
    assert (one, two, three) == ("one", "two", "three")
    assert KEY[:7].startswith(first)
    assert KEY[:7].startswith(second)
