import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.protocol import sse, wire
from supervisor.protocol.acp import CutCharacters
from supervisor.protocol.jsonrpc import Notification, Request, Response
from supervisor.runtime.errors import RpcError

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
objects = st.dictionaries(st.text(), values, max_size=3)
ids = st.integers() | st.text()
messages = (
    st.builds(Request, ids, st.text(), objects)
    | st.builds(Notification, st.text(), objects)
    | st.builds(Response, ids, objects)
)


@given(messages)
def test_a_message_is_one_line_that_reads_back_as_itself(message):
    line = wire.encode(message)
    decoded = wire.decode(line)
    assert (type(decoded), decoded, line.count(b"\n")) == (type(message), message, 1)


def test_an_error_keeps_its_code_message_and_data():
    error = wire.decode(wire.encode(Response(1, RpcError(-5, "no", {"why": 1})))).outcome
    assert (error.code, str(error), error.data) == (-5, "no", {"why": 1})


@pytest.mark.parametrize("line", [b"", b"ready!", b"[1]", b"{}", b'{"id": true}', b"\xff"])
def test_what_is_no_message_is_refused(line):
    with pytest.raises(RpcError):
        wire.decode(line)


def test_what_json_cannot_hold_is_never_written():
    line = wire.encode(Notification("m", {"n": [float("inf"), float("nan")], "t": "\ud83d"}))
    assert json.loads(line)["params"] == {"n": [None, None], "t": "\ufffd"}


@given(
    st.lists(st.lists(st.text("ab: é", max_size=5), min_size=1, max_size=3)),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 20),
)
def test_where_an_event_stream_is_cut_does_not_matter(events, newline, step):
    lines = []
    for number, data in enumerate(events):
        lines += [": a comment", f"id: {number}", *(f"data: {line}" for line in data), ""]
    stream = "".join(line + newline for line in lines).encode()
    parser = sse.EventParser(1000)
    got = [e for at in range(0, len(stream), step) for e in parser.feed(stream[at : at + step])]
    assert got == [("\n".join(data).encode(), "message", str(n)) for n, data in enumerate(events)]


@pytest.mark.parametrize("stream", [b"data: " + b"x" * 99 + b"\n", b"data: x\n" * 99])
def test_an_event_is_bounded(stream):
    with pytest.raises(sse.EventTooLarge):
        sse.EventParser(50).feed(stream)


@given(st.text('a"\\u😀🎉d8', max_size=12), st.integers(1, 3))
def test_a_text_is_whole_wherever_javascript_cuts_it(text, size):
    units, cut, joined = text.encode("utf-16-le"), CutCharacters(), ""
    for at in range(0, len(units), 2 * size):
        part = units[at : at + 2 * size].decode("utf-16-le", "surrogatepass")
        message = {"method": "m", "params": {"kind": "agent_message_chunk", "text": part}}
        joined += wire.decode(cut.join(json.dumps(message).encode())).params["text"]
    assert joined == text
