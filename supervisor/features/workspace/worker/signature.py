"""Telling that a file has changed, and when it was first made, without reading it."""

import ctypes
import operator
import os
import struct
from collections.abc import Callable
from pathlib import Path

# It is a plain tuple, since a scan makes one for every file.
Signature = tuple[int, int, int, int, int]
_SECOND = 10**9
TICK = _SECOND // 50  # File times advance in steps, which are shorter than this on most disks.
signature: Callable[[os.stat_result], Signature] = operator.attrgetter(
    "st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino"
)
inode: Callable[[Signature], int] = operator.itemgetter(4)
# Python has no call for Linux's statx.
_STATX = getattr(ctypes.CDLL(None), "statx", None)
_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_STATX_BTIME = 0x800
_MASK_AND_BTIME = struct.Struct("I76xqI164x")


def force_rescan(entry: Signature) -> Signature:
    """A signature that matches no file, so the next scan reads it again."""
    return (*entry[:4], -1)


def has_settled(entry: Signature, now: int) -> bool:
    """Whether any change after `now` is sure to give another signature."""
    _, _, _, changed_at, _ = entry
    return now - changed_at > (TICK if changed_at % _SECOND else 2 * _SECOND)


def is_seconds_old(entry: Signature, now: int) -> bool:
    """Whether any change after `now` is sure to fall in another second."""
    return has_settled(entry, now) and (now - TICK) // _SECOND > entry[3] // _SECOND


def in_same_second(one: Signature | None, other: Signature) -> bool:
    return one is not None and one[3] // _SECOND == other[3] // _SECOND


def born_before(path: Path, moment: int) -> bool:
    """It is false if the file is gone, or if its disk keeps no such time."""
    if _STATX is None:
        try:
            return 0 < getattr(path.lstat(), "st_birthtime", 0) * 10**9 < moment
        except OSError:
            return False
    result = ctypes.create_string_buffer(_MASK_AND_BTIME.size)
    _STATX(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, result)
    mask, seconds, nanoseconds = _MASK_AND_BTIME.unpack(result.raw)
    return bool(mask & _STATX_BTIME and 0 < seconds * 10**9 + nanoseconds < moment)
