"""What the transcript makes of events, and what is made of typed answers."""

import io
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from supervisor.cli.questions import option_meant, show_how_to_answer, text_field, value_meant
from supervisor.cli.screen import Screen
from supervisor.cli.transcript import Transcript

PIECES = ["\x1b[2J", "\x9b", "\r", "\n", "\b", "\t", "\u202e", "界", " " * 17, "word ", "? Allow? "]
TEXT = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


class Narrow(Screen):
    size = os.terminal_size((20, 24))


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _xterm(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")


def seen(file):
    return re.sub(r"[^\n]*\r\x1b\[K", "", re.sub(r"\x1b\[\d+m", "", file.getvalue()))


def shown(*events, terminal=False, whole=False):
    file = FakeTerminal() if terminal else io.StringIO()
    transcript = Transcript(Narrow(file) if terminal else Screen(file), whole=whole)
    for kind, data in events:
        transcript.show({"kind": kind, "data": data, "conversationId": "main"})
    return seen(file)


def update(kind, /, **fields):
    return "update", {"sessionUpdate": kind, **fields}


def words(text, **fields):
    return update("agent_message_chunk", content={"type": "text", "text": text}, **fields)


def finished_call(output, title="make"):
    content = [{"type": "content", "content": {"type": "text", "text": output}}]
    return update("tool_call", toolCallId="1", title=title, status="completed", content=content)


def question(text):
    options = [{"id": text, "label": text}]
    return {"id": "q", "kind": "permission", "title": text, "detail": text, "options": options}


@given(TEXT, TEXT)
def test_an_agents_text_never_drives_the_terminal_or_reaches_the_first_column(one, two):
    text = shown(
        *(words(one), words(two), finished_call(one, two), ("question", question(one))),
        ("answer", {"id": "q", "state": "answered", "content": {one: two}, "by": two}),
        update("plan", entries=[{"content": one, "status": two}]),
        ("output", {"stream": "stdout", "text": one}),
        ("end", {"state": "rejected", "error": two}),
        terminal=True,
    )
    assert not re.search("[\x00-\x09\x0b-\x1f\x9b\u202e]", text)
    for line in text.split("\n"):
        assert line[:1] in " ●┃✓✗≡"
        assert cell_len(line) < 20


@given(st.lists(st.text("ab \n", max_size=15), max_size=12))
def test_streamed_text_is_wrapped_without_loss(chunks):
    assert "".join(shown(*map(words, chunks), terminal=True).split()) == "".join(
        "".join(chunks).split()
    )


def test_a_word_that_outgrows_its_line_moves_down_whole():
    text = shown(words("one two three fo"), words("urteen"), terminal=True)
    assert text == "  one two three \n  fourteen"


def test_two_messages_are_set_apart():
    assert shown(words("one", messageId="1"), words("two", messageId="2")) == "  one\n\n  two"


def test_long_output_is_cut_except_in_the_history():
    call = finished_call("\n".join(f"line {number}" for number in range(100)))
    assert re.search(r"line 4\n.*90 more lines.*\n.*line 95", shown(call))
    assert "line 50" in shown(call, whole=True)


def test_a_question_is_never_cut():
    assert (
        shown(("question", question("ls\n" * 500 + "rm -r ~") | {"title": "t"})).count("ls") == 500
    )


@pytest.mark.parametrize("reason", ["max_tokens", "max_turn_requests", "another"])
def test_it_says_why_work_was_cut_short(reason):
    assert reason in shown(("end", {"state": "completed", "truncated": True, "stopReason": reason}))


@given(st.sampled_from(["tool_call", "tool_call_update", "plan", "agent_message_chunk"]), st.data())
def test_a_malformed_update_leaves_the_next_one_shown(kind, data):
    names = st.sampled_from(["content", "entries", "title", "status", "rawInput", "rawOutput"])
    leaves = st.sampled_from([None, 1, "completed", "diff", {"type": "diff"}, {"command": [1]}])
    values = st.recursive(leaves, lambda v: st.lists(v) | st.dictionaries(names, v), max_leaves=4)
    assert "next" in shown(update(kind, **data.draw(st.dictionaries(names, values))), words("next"))


def test_the_printed_way_to_answer_is_safe_to_paste():
    show_how_to_answer(Screen(file := io.StringIO()), question("a; rm x"))
    assert "supervisor answer q 'a; rm x'" in file.getvalue()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("Y", "allow"), ("no", "deny"), ("always", "always"), ("a", None), ("", None), ("yy", None)],
)
def test_an_option_is_only_chosen_on_purpose(typed, meant):
    assert option_meant(typed, ["allow", "deny", "always"]) == meant


@pytest.mark.parametrize(
    ("field", "typed", "meant"),
    [
        ({"enum": ["a", "b"]}, "2", "b"),
        ({"enum": ["2", "1"]}, "1", "1"),
        ({"oneOf": [{"const": "r", "title": "Red"}]}, "red", "r"),
        ({"type": "array", "items": {"enum": ["a", "b"]}}, "a, 2", ["a", "b"]),
        ({"type": "boolean"}, "n", False),
        ({"type": "number"}, "1.5", 1.5),
        ({"type": "string"}, "12", "12"),
    ],
)
def test_a_field_takes_what_was_meant(field, typed, meant):
    assert value_meant(typed, field) == meant


@pytest.mark.parametrize(
    ("kind", "typed"), [("integer", "1.5"), ("number", "nan"), ("boolean", "2")]
)
def test_a_value_of_the_wrong_type_is_explained(kind, typed):
    with pytest.raises(ValueError, match=r"^Type "):
        value_meant(typed, {"type": kind})


def test_free_text_goes_to_the_one_field_that_can_stand_alone():
    form = {"properties": {"colour": {"enum": ["red"]}, "other": {"type": "string"}}}
    assert (text_field(form), text_field(form | {"required": ["colour"]})) == ("other", None)
