"""Ending a child together with everything that it started, even after our own `kill -9`.

A process group is not enough, because programs start groups and sessions of their own. So a
launch's family is its session, whatever carries its marker in the environment, and all their
descendants.

Run as a program, this module ends the family named by its arguments.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict

import psutil

MARKER = "SUPERVISOR_LAUNCH"

_GRACE_SECONDS = 2.0
_POLL_SECONDS = 0.02
# A shell does the waiting, as it takes a tenth of Python's memory.
_WATCH = 'trap "" HUP INT TERM; read leader; read word; [ "$word" = done ] || exec "$@" "$leader"'


class Watchdog:
    """A process that outlives us, and ends a family if its pipe from us closes unannounced."""

    def __init__(self, marker: str) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH, "watchdog", sys.executable, "-E", "-P", __file__, marker],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            env={},
            cwd="/",
            start_new_session=True,
        )

    def watch(self, leader: int) -> None:
        assert self._process.stdin is not None
        self._process.stdin.write(b"%d\n" % leader)

    def dismiss(self) -> None:
        self._process.communicate(b"done\ndone\n")


def members(marker: str, leader: int | None) -> set[psutil.Process]:
    """The living processes of a launch."""
    found = []
    children = defaultdict(list)
    for pid in _pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            children[process.ppid()].append(process)
            if os.getsid(pid) == leader or marker in process.environ().values():
                found.append(process)
    for process in found:  # grows as it is walked
        found.extend(children.pop(process.pid, ()))
    return set(found)


def end(marker: str, leader: int | None, grace: float = _GRACE_SECONDS) -> None:
    """Send SIGTERM to a launch's family, and SIGKILL to what is left after `grace` seconds."""
    _end_all(members(marker, leader), marker, leader, grace)
    if leader:  # this much works even if no process can be looked at
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


def _end_all(family: set[psutil.Process], marker: str, leader: int | None, grace: float) -> None:
    for signum, patience in ((signal.SIGTERM, grace), *[(signal.SIGKILL, 1.0)] * 3):
        if not family:
            return
        for process in family:
            with contextlib.suppress(psutil.Error, OSError):
                process.send_signal(signum)
        deadline = time.monotonic() + patience
        while (family := set(filter(_is_alive, family))) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        family |= members(marker, leader)  # some may have forked meanwhile


def _pids() -> list[int]:
    try:
        return psutil.pids()
    except OSError:  # out of descriptors
        return []


def describe_exit(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, OSError):
        return False


if __name__ == "__main__":
    end(sys.argv[1], int(sys.argv[2]) if sys.argv[2] else None, grace=1.0)
