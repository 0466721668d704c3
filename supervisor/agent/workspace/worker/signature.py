"""Telling that a file or a folder has changed, without reading it."""

import operator
import os
from collections.abc import Callable

# It is a plain tuple, since a scan makes one for every file.
Signature = tuple[int, int, int, int, int]

_SECOND = 10**9
_TICK = _SECOND // 50  # File times advance in steps, which are shorter than this on most disks.

signature: Callable[[os.stat_result], Signature] = operator.attrgetter(
    "st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino"
)
inode: Callable[[Signature], int] = operator.itemgetter(4)


def unsure(entry: Signature) -> Signature:
    """One with the same times, which no file has."""
    return (*entry[:4], -1)


def has_settled(entry: Signature, now: int) -> bool:
    """Whether any change after `now` is sure to give another signature."""
    _, _, _, changed_at, _ = entry
    return now - changed_at > (_TICK if changed_at % _SECOND else 2 * _SECOND)


def is_seconds_old(entry: Signature, now: int) -> bool:
    """Whether any change after `now` is sure to fall in another second."""
    return has_settled(entry, now) and (now - _TICK) // _SECOND > entry[3] // _SECOND


def in_same_second(one: Signature | None, other: Signature) -> bool:
    return one is not None and one[3] // _SECOND == other[3] // _SECOND
