"""A client command on a real pseudo-terminal."""

import contextlib
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios
import time

from tests.support.running import PATIENCE, clean_environment

# It takes the terminal as its controlling one, so that Ctrl-C reaches it as a signal.
_MAIN = (
    "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); "
    "from supervisor.cli import main; main()"
)


class Terminal:
    def __init__(self, *arguments, against=None, columns=100, cwd=None):
        self.raw, self._read_to = b"", 0
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))
        env = {**clean_environment(), "TERM": "xterm", "NO_COLOR": "", "PYTHONUTF8": "1"}
        env |= {"SUPERVISOR_TOKEN": against.token} if against and against.token else {}
        self.process = subprocess.Popen(
            [sys.executable, "-c", _MAIN, *arguments, *(["--url", against.url] if against else [])],
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            env=env,
            cwd=cwd,
            start_new_session=True,
        )
        os.close(theirs)

    @property
    def text(self):
        """What a person would see, without colours and without what was erased."""
        plain = re.sub(r"\x1b\[[0-9;?]*[mhl]", "", self.raw.decode(errors="replace"))
        return re.sub(r"[^\n]*\r\x1b\[K", "", plain.replace("\r\n", "\n"))

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._ours)[3] & termios.ECHO)

    def expect(self, words):
        """Wait until `words` are shown, after those that were last expected."""
        deadline = time.monotonic() + PATIENCE
        while (found := self.text.find(words, self._read_to)) < 0:
            assert self._read(deadline), f"no {words!r} in:\n{self.text}"
        self._read_to = found + len(words)
        return self

    def type(self, keys):
        os.write(self._ours, keys.encode())
        return self

    def exit_code(self):
        deadline = time.monotonic() + PATIENCE
        while self._read(deadline):
            pass
        return self.process.wait(PATIENCE)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    def _read(self, deadline):
        with contextlib.suppress(OSError):  # That is how Linux says that the other end is closed.
            if select.select([self._ours], [], [], max(deadline - time.monotonic(), 0))[0]:
                self.raw += (data := os.read(self._ours, 65536))
                return bool(data)
        return False
