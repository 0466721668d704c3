"""Keeping a state folder to one supervisor.

Each remembers parts of its state, such as which links are live. A second one on the same folder
would go on honouring a link that the first has revoked.
"""

import contextlib
import fcntl
import os
import threading
import time
from collections import Counter
from pathlib import Path

from supervisor.runtime.errors import StorageError

_TRIES = 20  # A supervisor that was just killed needs a moment to let go.
_PAUSE_SECONDS = 0.05

_guard = threading.Lock()
_descriptors: dict[tuple[int, int], int] = {}  # By the folder's device and inode.
_holders: Counter[tuple[int, int]] = Counter()


class FolderLock:
    """Shuts out other processes. All the files that this process has there share the lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._key: tuple[int, int] | None = None

    @property
    def is_held(self) -> bool:
        return self._key is not None

    def acquire(self) -> None:
        """Blocks. Raises `StorageError` if another process has the folder."""
        if self.is_held:
            return
        key = self._identity()
        with _guard:
            if key not in _descriptors:
                _descriptors[key] = self._lock()
            _holders[key] += 1
        self._key = key

    def release(self) -> None:
        key, self._key = self._key, None
        if key is not None:
            with _guard:
                _holders[key] -= 1
                if not _holders[key]:
                    os.close(_descriptors.pop(key))

    def conflict(self) -> str | None:
        """Why `acquire` would fail now, if another process has the folder. It blocks briefly."""
        with _guard, contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self._identity() not in _descriptors:
                descriptor = os.open(self.folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                try:  # The lock is shared, so that two who only look do not see each other.
                    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return self._in_use()
        return None

    def _identity(self) -> tuple[int, int]:
        status = self.folder.stat()
        return status.st_dev, status.st_ino

    def _lock(self) -> int:
        descriptor = os.open(self.folder, os.O_RDONLY)
        for _ in range(_TRIES):
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(_PAUSE_SECONDS)
                continue
            except OSError:
                pass  # Some network file systems have no such locks, and must still be usable.
            return descriptor
        os.close(descriptor)
        raise StorageError(self._in_use())

    def _in_use(self) -> str:
        return (
            f"Another supervisor is using the state in {self.folder.absolute()}. "
            "Stop that one, or give this one its own with SUPERVISOR_STATE_DIR."
        )
