"""Room that is set aside on the state's disk, so that a full disk loses no ending and no answer.

A write that the disk refuses gets a part of it. From then until it is whole again, no task starts.
"""

import contextlib
import os
import threading
from pathlib import Path

from supervisor.runtime.errors import StorageError

FILE_NAME = "reserve"
SIZE = 4 * 1024 * 1024
_STEP = SIZE // 16  # Whatever is filling the disk may take a part before we do.
_MARGIN = 1024 * 1024  # A task needs this much besides.

_changing = threading.Lock()
_spent: set[Path] = set()


def is_spent(folder: Path) -> bool:
    return folder in _spent


def spend(folder: Path) -> bool:
    """Free a part, and return False if none is left. It blocks."""
    with _changing, contextlib.suppress(OSError):
        if size := (folder / FILE_NAME).stat().st_size:
            _spent.add(folder)
            os.truncate(folder / FILE_NAME, max(size - _STEP, 0))
            return True
    return False


def fill(folder: Path) -> None:
    """Make it whole, or raise `StorageError`. It blocks."""
    try:
        with _changing, open(folder / FILE_NAME, "ab", opener=_privately) as file:
            missing, disk = max(SIZE - file.tell(), 0), os.statvfs(folder)
            # Some file systems tell no size.
            if disk.f_blocks and disk.f_bavail * disk.f_frsize < missing + _MARGIN:
                raise StorageError(advice(folder))
            file.write(os.urandom(missing))  # Zeros take no room on a disk that compresses.
    except OSError as error:
        raise StorageError(f"Cannot use {folder}: {error.strerror}.") from None
    _spent.discard(folder)


def advice(folder: Path) -> str:
    return (
        f"The disk is full where the state is, in {folder}. No task starts, and steps are not "
        f"recorded, until {(SIZE + _MARGIN) >> 20} MB are free there."
    )


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
