"""When a file was first made, which a move or an edit does not change."""

import ctypes
import os
import struct
import sys
import time
from pathlib import Path

# Python has no call for Linux's statx, and no name for the clock that stamps files.
_STATX = getattr(ctypes.CDLL(None), "statx", None)
_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_STATX_BTIME = 0x800
_MASK_AND_BTIME = struct.Struct("I76xqI164x")
_CLOCK_REALTIME_COARSE = 5


def now() -> int:
    """No file that is made from now on is born earlier than this, in nanoseconds."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
    return time.time_ns()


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
