"""The programs that an ACP agent's commands have started, apart from the agent's own helpers.

A helper, such as an MCP or a language server, is a descendant of the agent that no command started.
A job was started while a command ran, or has left its parent.
"""

import contextlib
import math
import os
import time
from dataclasses import dataclass

import psutil

from supervisor.runtime.process_tree import ProcessTree, end_processes, started_at
from supervisor.runtime.types import Json

_STARTS_NOTHING = ("read", "edit", "delete", "move", "search", "think", "fetch", "switch_mode")
_EARLY_SECONDS = 0.5  # An agent may start a command a moment before we hear of it.
_TICK_SECONDS = 0.02  # The kernel rounds a process's start down.
_MAX_WINDOWS = 1000


@dataclass
class _Window:
    """When a tool call that can start programs ran."""

    began: float
    ended: float = math.inf


class Jobs:
    def __init__(self, tree: ProcessTree) -> None:
        self._tree = tree
        self._windows: list[_Window] = []
        self._open: dict[str, _Window] = {}  # This turn's, by the call's id.
        self._floor = time.monotonic()  # What began earlier is no work of a new call.

    def begin_turn(self) -> None:
        self._floor = time.monotonic()

    def end_turn(self) -> None:
        for window in self._open.values():
            window.ended = time.monotonic()
        self._open = {}

    def hear(self, call: Json) -> None:
        """`call` is all that the agent has said of it so far."""
        ident, now = str(call.get("toolCallId")), time.monotonic()
        if call.get("kind") in _STARTS_NOTHING and ident not in self._open:
            return
        if ident not in self._open and len(self._open) < _MAX_WINDOWS:
            self._open[ident] = _Window(max(now - _EARLY_SECONDS, self._floor))
            self._windows.append(self._open[ident])
        if call.get("status") in ("completed", "failed") and (
            window := self._open.pop(ident, None)
        ):
            window.ended = self._floor = now
        if len(self._windows) > _MAX_WINDOWS:  # Joining two can only keep the agent awake.
            first, second = self._windows[:2]
            self._windows[:2] = [_Window(first.began, max(first.ended, second.ended))]

    def unfinished(self) -> list[_Window]:
        """For `end`. Ask before a cancel, after which an agent may call them failed."""
        return list(self._open.values())

    def any_running(self) -> bool:
        """It blocks."""
        parents = self._parents()
        pids, windows = {process.pid for process in parents}, list(self._windows)
        return any(
            process.pid != self._tree.leader and (parent not in pids or _is_in(process, windows))
            for process, parent in parents.items()
        )

    def end(self, cancelled: list[_Window]) -> None:
        """End what these calls started. Codex leaves a cancelled command running. It blocks."""
        parents = self._parents()
        by_pid = {process.pid: process for process in parents}
        others = [window for window in self._windows if not any(window is w for w in cancelled)]

        def is_of_another_job(process: psutil.Process | None) -> bool:
            while process and process.pid != self._tree.leader:
                if _is_in(process, others):  # If it could be of either, it is spared.
                    return True
                process = by_pid.get(parents[process])
            return False

        doomed = {
            each for each in parents if _is_in(each, cancelled) and not is_of_another_job(each)
        }
        end_processes(lambda: {each for each in doomed if each.pid != self._tree.leader})

    def _parents(self) -> dict[psutil.Process, int]:
        parents = {}
        for process in self._tree.members():
            with contextlib.suppress(psutil.Error):
                process.create_time()  # It is remembered, in case the process ends.
                if not _is_part_of_the_agent(process):
                    parents[process] = process.ppid()
        return parents


def _is_part_of_the_agent(process: psutil.Process) -> bool:
    """Codex starts a helper from its own package at its first call, and keeps it."""
    with contextlib.suppress(psutil.Error):
        if "/node_modules/" in (program := process.exe()) and (parent := process.parent()):
            is_beside = os.path.dirname(program) == os.path.dirname(parent.exe())  # noqa: PTH120
            return is_beside and not process.children()
    return False


def _is_in(process: psutil.Process, windows: list[_Window]) -> bool:
    started = started_at(process)
    return any(window.began - _TICK_SECONDS <= started <= window.ended for window in windows)
