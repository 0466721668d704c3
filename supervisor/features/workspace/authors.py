"""Who changed a file, as far as its time and the names in tool calls tell. Pure.

Times are in nanoseconds, on the clock that stamps files.
"""

import sys
import time
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from itertools import accumulate
from typing import NamedTuple

NEVER = 2**62

_BRIEF = 2 * 10**9
_CLOCK_REALTIME_COARSE = 5  # Python has no name for it.


class Author(StrEnum):
    """Whose a change is, as one task sees it."""

    OWN = "own"
    UNSURE = "unsure"  # It came while a command of the task's ran. You might have saved it then.
    SHARED = "shared"  # Another task, or a command of yours, may as well have made it.
    OTHER = "other"


class FileChange(NamedTuple):
    """It happened at some moment from `earliest` to `latest`."""

    path: str
    earliest: int
    latest: int
    is_deletion: bool = False


@dataclass(eq=False)
class Window:
    """A time in which a task, or with no `task` the operator, may have written."""

    task: str | None
    began: int
    ended: int = NEVER
    names: list[str] | None = None  # The paths that it writes, sorted. With None, it may write any.
    slack: int = 0  # We hear of a tool call late, so it may have begun this much earlier.
    is_provisional: bool = False  # Its call may yet turn out to ask first, and so not to have run.

    def is_open_at(self, change: FileChange, *, with_slack: bool) -> bool:
        began = self.began - self.slack if with_slack else self.began
        return began <= change.latest and change.earliest <= self.ended

    def has_named(self, change: FileChange) -> bool:
        """A name also stands for the folders above it, and for all that is in it."""
        names, path = self.names or [], change.path
        above = accumulate(path.split("/"), "{}/{}".format)
        return _first_from(names, f"{path}/").startswith(f"{path}/") or any(
            _first_from(names, each) == each for each in above
        )

    def may_have_made(self, change: FileChange) -> bool:
        # An agent's edit that moves a file may name only where it goes.
        is_move = change.is_deletion and self.task is not None
        return self.names is None or is_move or self.has_named(change)


def file_time() -> int:
    """No file that is changed from now on is stamped earlier than this."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
    return time.time_ns()


def author_of(change: FileChange, task: str, windows: Iterable[Window]) -> Author:
    """`windows` are all that were open since the last snapshot."""
    able = [window for window in windows if window.may_have_made(change)]
    during = [each for each in able if each.is_open_at(change, with_slack=False)] or [
        each for each in able if each.is_open_at(change, with_slack=True)
    ]
    own = [each for each in during if each.task == task]
    if not own:
        return Author.OTHER
    is_named = any(each.has_named(change) for each in own)
    # A file has only the time of its last change, so an earlier write that named it counts too.
    claims = [
        each
        for each in able
        if each.task != task and each.has_named(change) and each.began - each.slack <= change.latest
    ]
    if claims:
        is_later = all(each.ended < change.earliest for each in claims)
        return Author.SHARED if is_named or is_later else Author.OTHER
    if is_named:
        return Author.OWN
    rivals = [each for each in during if each.task != task]
    if any(each.task is None and each.ended - each.began <= _BRIEF for each in rivals):
        # It is far likelier yours. But to bring a file back by mistake loses nothing.
        return Author.UNSURE if change.is_deletion else Author.OTHER
    return Author.SHARED if rivals else Author.UNSURE


def _first_from(names: list[str], start: str) -> str:
    place = bisect_left(names, start)
    return names[place] if place < len(names) else ""
