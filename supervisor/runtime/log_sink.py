"""Writing the log to stderr from a thread, so that a slow or absent reader holds up nothing."""

import contextlib
import io
import os
import select
import sys
import threading
from collections.abc import Callable

_MOST_WAITING_CHARACTERS = 1024 * 1024


class LogSink:
    """Past a bound, lines are dropped. `describe_gap` makes the line that says how many were."""

    def __init__(self, describe_gap: Callable[[int], str]) -> None:
        self._describe_gap = describe_gap
        self._changed = threading.Condition()
        self._waiting: list[str] = []
        self._characters = 0
        self._dropped = 0
        self._writing = False

    def write(self, lines: str) -> None:
        """Never blocks. `lines` ends with a line feed."""
        with self._changed:
            if self._characters > _MOST_WAITING_CHARACTERS:
                self._dropped += lines.count("\n")
                return
            self._waiting.append(lines)
            self._characters += len(lines)
            if self._writing:
                self._changed.notify_all()
                return
            self._writing = True
        threading.Thread(target=self._run, name="log", daemon=True).start()

    def drop(self) -> None:
        """Count a line that was left out. The count follows the next line that is written."""
        with self._changed:
            self._dropped += 1

    def flush(self, seconds: float) -> None:
        """Wait, for so long at most, until all has been written."""
        with self._changed:
            self._changed.wait_for(lambda: not self._characters, seconds)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                text, self._waiting = "".join(self._waiting), []
            failed = 0 if _write(text) else text.count("\n")
            with self._changed:
                self._characters -= len(text)
                self._dropped += failed
                if self._dropped and not failed:
                    self._waiting.append(gap := self._describe_gap(self._dropped))
                    self._characters += len(gap)
                    self._dropped = 0
                self._changed.notify_all()


def _write(text: str) -> bool:
    """Returns False if the disk is full or the pipe is closed."""
    with contextlib.suppress(OSError, ValueError):
        try:
            descriptor = sys.stderr.fileno()
        except io.UnsupportedOperation:  # A program that embeds us has replaced it.
            return sys.stderr.write(text) > 0
        # `sys.stderr` has a lock, which a stuck write would hold against Python's own exit.
        data = memoryview(text.encode(errors="backslashreplace"))
        while data:
            try:
                data = data[os.write(descriptor, data) :]
            except BlockingIOError:
                select.select([], [descriptor], [])
        return True
    return False
