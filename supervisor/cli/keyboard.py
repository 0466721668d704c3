"""Reading lines from the terminal, so that nothing typed earlier counts as an answer."""

import contextlib
import os
import select
import sys
import termios
from collections.abc import Iterator

_LOCAL_MODES = 3  # Their index in what `tcgetattr` returns.


def is_at_hand() -> bool:
    """Whether a person can be asked. A background job that touched the terminal would stop."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # It is not our controlling terminal, so there is no job control.
        return True


@contextlib.contextmanager
def echoing(echo: bool) -> Iterator[None]:
    """Have the terminal show or hide what is typed."""
    if not is_at_hand():
        yield
        return
    before, during = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    during[_LOCAL_MODES] = during[_LOCAL_MODES] & ~termios.ECHO | (termios.ECHO if echo else 0)
    termios.tcsetattr(sys.stdin, termios.TCSANOW, during)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # The terminal may have hung up.
            if is_at_hand():
                termios.tcsetattr(sys.stdin, termios.TCSANOW, before)


def discard_typed() -> None:
    """Wait until all output has left, and drop whatever was typed until then."""
    termios.tcdrain(sys.stderr)
    termios.tcflush(sys.stdin, termios.TCIFLUSH)


def read(seconds: float) -> str | None:
    """A line with its line feed, or None if none comes in time. Raises `EOFError` for Ctrl-D."""
    if not select.select([sys.stdin], [], [], seconds)[0]:
        return None
    if not (data := os.read(sys.stdin.fileno(), 65536)):
        raise EOFError
    return data.decode(sys.stdin.encoding, "replace")
