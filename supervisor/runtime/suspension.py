"""Noticing that a child has been stopped, as by SIGSTOP.

Silence cannot tell, since a long call is silent too. So the kernel is asked.
"""

import asyncio
import contextlib
from pathlib import Path

import psutil

_POLL_SECONDS = 1.0
_POLLS = 4  # A profiler stops a process for less than this.


async def suspended(pid: int) -> None:
    """Wait until the child `pid`, or the program that it wraps, has been stopped for a while."""
    processes = await asyncio.to_thread(with_wrapped, pid)
    polls = 0
    while polls < _POLLS:
        await asyncio.sleep(_POLL_SECONDS)
        polls = polls + 1 if await asyncio.to_thread(_any_stopped, processes) else 0


def with_wrapped(pid: int) -> list[psutil.Process]:
    """The child, and those of its descendants that read its stdin, as one behind `npx` does."""
    found = []
    with contextlib.suppress(psutil.Error, OSError):
        found.append(child := psutil.Process(pid))
        found += (each for each in child.children(True) if _stdin(each.pid) == _stdin(pid))
    return found


def _stdin(pid: int) -> Path:
    return Path(f"/proc/{pid}/fd/0").readlink()


def _any_stopped(processes: list[psutil.Process]) -> bool:
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            if process.status() == psutil.STATUS_STOPPED:
                return True
    return False
