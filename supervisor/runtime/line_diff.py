"""The lines of a unified diff, in time that grows in step with the texts. Pure.

difflib alone takes the square or worse. So the texts are first cut at lines that stand once in
each, as in a patience diff, and difflib compares only what is short between those.
"""

import difflib
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence

_MAX_COMPARED = 100  # Lines on either side.


def hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    for group in _Matcher(old, new).get_grouped_opcodes():
        (_, i, _, j, _), (_, _, i_end, _, j_end) = group[0], group[-1]
        yield f"@@ -{_range(i, i_end)} +{_range(j, j_end)} @@"
        for tag, i, i_end, j, j_end in group:
            yield from ((" " if tag == "equal" else "-") + line for line in old[i:i_end])
            yield from ("+" + line for line in new[j:j_end] if tag != "equal")


class _Matcher(difflib.SequenceMatcher[str]):
    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        blocks: list[difflib.Match] = []
        for i, j in _equal_lines(self._old, self._new):
            if blocks and (last := blocks[-1]).a + last.size == i and last.b + last.size == j:
                blocks[-1] = last._replace(size=last.size + 1)
            else:
                blocks.append(difflib.Match(i, j, 1))
        return [*blocks, difflib.Match(len(self._old), len(self._new), 0)]


def _equal_lines(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int]]:
    i = j = 0
    for i_end, j_end in (*_anchors(old, new), (len(old), len(new))):
        if i < i_end and j < j_end:
            yield from ((i + a, j + b) for a, b in _between(old[i:i_end], new[j:j_end]))
        if i_end < len(old):
            yield i_end, j_end
        i, j = i_end + 1, j_end + 1


def _between(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int]]:
    shorter, head, tail = min(len(old), len(new)), 0, 0
    while head < shorter and old[head] == new[head]:
        head += 1
    while head + tail < shorter and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    yield from ((at, at) for at in range(head))
    left, right = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(left) == len(right) > _MAX_COMPARED:
        yield from ((at, at) for at in range(head, len(old) - tail) if old[at] == new[at])
    elif max(len(left), len(right)) <= _MAX_COMPARED and not set(left).isdisjoint(right):
        for a, b, size in difflib.SequenceMatcher(None, left, right).get_matching_blocks():
            yield from ((head + a + step, head + b + step) for step in range(size))
    yield from ((len(old) - back, len(new) - back) for back in range(tail, 0, -1))


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """The most lines that stand once in each text, and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == in_old[line] == 1}
    ends: list[int] = []  # For each length of such a run, the lowest place at which one ends.
    before: dict[int, tuple[int, int | None]] = {}
    for i, line in enumerate(old):
        if (j := places.get(line)) is not None:
            length = bisect_left(ends, j)
            before[j] = i, ends[length - 1] if length else None
            ends[length : length + 1] = [j]
    run, j = [], ends[-1] if ends else None
    while j is not None:
        run.append((before[j][0], j))
        j = before[j][1]
    return run[::-1]


def _range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"
