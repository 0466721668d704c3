"""Ending a child together with everything that it started, even after our own `kill -9`.

A process group is not enough, because programs start groups and sessions of their own, and clear
or overwrite their environment. So a launch's tree is its session, whatever carries its marker,
and all their descendants. The marker is a number in the environment. On Linux it is also the soft
limit on file locks, which every child inherits and which the kernel has not enforced since 2.4.

Everything here blocks. Run as a program, this module ends the tree named by its arguments.
"""

import contextlib
import os
import re
import resource
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

_RLIMIT_LOCKS = 10  # The `resource` module has no name for it.
_LOCK_LIMIT = re.compile(rb"^Max file locks +(\d+)", re.MULTILINE)
_START_FIELD = 19  # Among the fields of /proc/PID/stat that follow the name.
_GRACE_SECONDS = 2.0
_POLL_SECONDS = 0.01
# A shell does the waiting, as it takes a tenth of Python's memory.
_WATCH = 'trap "" HUP INT TERM; read leader; read word; [ "$word" = done ] || exec "$@" "$leader"'

_marking = threading.Lock()


class ProcessTree(NamedTuple):
    marker: str
    leader: int | None

    def members(self) -> set[psutil.Process]:
        """Its living processes."""
        return set(members_of([self]))

    def end(self, grace: float = _GRACE_SECONDS) -> None:
        """Send it SIGTERM, and SIGKILL to what is left after `grace` seconds."""
        end_processes(self.members, grace)
        if self.leader:  # This much works even if no process can be looked at.
            with contextlib.suppress(OSError):
                os.killpg(self.leader, signal.SIGKILL)


def end_processes(find: Callable[[], set[psutil.Process]], grace: float = _GRACE_SECONDS) -> None:
    left = find()
    for signum, patience in ((signal.SIGTERM, grace), *[(signal.SIGKILL, 1.0)] * 3):
        if not left:
            break
        for process in left:
            with contextlib.suppress(psutil.Error, OSError):
                process.send_signal(signum)
                process.resume()  # A stopped process would not act on SIGTERM.
        deadline = time.monotonic() + patience
        while (left := set(filter(_is_alive, left))) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        left |= set(filter(_is_alive, find()))  # Some may have forked meanwhile.


def members_of(trees: Collection[ProcessTree]) -> dict[psutil.Process, ProcessTree]:
    """Their living processes, each with its tree, from one look at all that run."""
    markers, leaders = {each.marker: each for each in trees}, {each.leader: each for each in trees}
    found = []
    children = defaultdict(list)
    for pid in _candidates():
        # On macOS, reading another's environment can raise SystemError.
        with contextlib.suppress(psutil.Error, OSError, SystemError):
            process = psutil.Process(pid)
            with process.oneshot():
                if process.status() == psutil.STATUS_ZOMBIE:
                    continue
                children[process.ppid()].append(process)
            if tree := leaders.get(os.getsid(pid)) or _marked(process, markers):
                found.append((process, tree))
    for process, tree in found:  # The list grows as it is walked.
        found.extend((child, tree) for child in children.pop(process.pid, ()))
    return dict(found)


def started_at(process: psutil.Process) -> float:
    """When it began, on the monotonic clock, to a hundredth of a second."""
    if sys.platform == "linux":  # There, psutil adds the time of boot in whole seconds only.
        since_boot = process.create_time() - psutil.boot_time()
        ahead = time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()
    else:
        since_boot, ahead = process.create_time(), time.time() - time.monotonic()
    return round(since_boot - round(ahead, 2), 2)


def new_marker() -> str:
    return str(2**61 + secrets.randbits(61))


@contextlib.contextmanager
def marking(marker: str | None) -> Iterator[None]:
    """A child that is started in this block inherits `marker`, and no other launch's."""
    with _marking, contextlib.ExitStack() as undo:
        if marker and sys.platform == "linux":
            limits = resource.getrlimit(_RLIMIT_LOCKS)
            with contextlib.suppress(ValueError, OSError):  # The hard limit may be too low.
                resource.setrlimit(_RLIMIT_LOCKS, (int(marker), limits[1]))
                undo.callback(resource.setrlimit, _RLIMIT_LOCKS, limits)
        yield


class Watchdog:
    """A process that outlives us, and ends a tree if its pipe from us closes unannounced."""

    def __init__(self, marker: str) -> None:
        with marking(None):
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


def describe_exit(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def _marked(process: psutil.Process, trees: dict[str, ProcessTree]) -> ProcessTree | None:
    with contextlib.suppress(OSError):
        limit = _LOCK_LIMIT.search(Path(f"/proc/{process.pid}/limits").read_bytes())
        if limit and limit[1].decode() in trees:
            return trees[limit[1].decode()]
    return next((trees[value] for value in process.environ().values() if value in trees), None)


def _candidates() -> list[int]:
    """No process that is older than this one is of a tree that we started, or that we watch."""
    try:
        others, ours = set(psutil.pids()) - {os.getpid()}, _start_tick(os.getpid())
    except OSError:  # We are out of descriptors.
        return []
    return [pid for pid in others if _start_tick(pid) >= ours]


def _start_tick(pid: int) -> int:
    """When it began, by Linux's own record, which costs far less than psutil. Else it is 0."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:  # noqa: PTH123
            return int(stat.read(1024).rpartition(b")")[2].split()[_START_FIELD])
    except (OSError, IndexError):
        return 0


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, OSError):
        return False


if __name__ == "__main__":
    ProcessTree(sys.argv[1], int(sys.argv[2]) if sys.argv[2] else None).end(grace=1.0)
