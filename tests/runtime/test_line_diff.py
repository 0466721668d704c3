import difflib
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.runtime import line_diff
from supervisor.runtime.line_diff import hunks

LINES = st.lists(st.sampled_from("abcdefghijklmnop"), max_size=40)


def applied(old, diff):
    new, at = [], 0
    for line in diff:
        if head := re.fullmatch(r"@@ -(\d+)(,\d+)? \+(\d+)(,\d+)? @@", line):
            start = int(head[1]) - (head[2] != ",0")
            new, at = new + old[at:start], start
            assert len(new) == int(head[3]) - (head[4] != ",0")
            continue
        if line[0] != "+":
            assert old[at] == line[1:]
            at += 1
        new += [line[1:]] if line[0] != "-" else []
    return new + old[at:]


@given(LINES, LINES, st.sampled_from([2, 100]))
def test_the_hunks_turn_the_old_text_into_the_new(old, new, compared):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(line_diff, "_MAX_COMPARED", compared)
        assert applied(old, hunks(old, new)) == new


def test_a_small_edit_reads_as_in_any_diff():
    old = [f"line {number}" for number in range(500)]
    new = [*old[:10], "new", *old[10:400], "changed", *old[401:]]
    assert list(hunks(old, new)) == list(difflib.unified_diff(old, new, lineterm=""))[2:]


@pytest.mark.parametrize("rows", [[{"id": n, "on": True} for n in range(5000)], [[True]] * 5000])
def test_difflib_is_never_given_much_to_compare(rows, monkeypatch):
    def bounded(matcher, *ranges):
        assert max(len(matcher.a), len(matcher.b)) <= 100
        return find(matcher, *ranges)

    find = difflib.SequenceMatcher.find_longest_match
    monkeypatch.setattr(difflib.SequenceMatcher, "find_longest_match", bounded)
    text = json.dumps(rows, indent=1)
    old, new = text.split("\n"), text.replace("true", "false").split("\n")
    assert sum(line[0] == "+" for line in hunks(old, new)) == 5000
