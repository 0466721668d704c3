"""When the tool calls of one ACP task may write, and which files they name."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from supervisor.agent.run import Watcher
from supervisor.features.workspace.authors import Window, file_time
from supervisor.features.workspace.tracker import Tracker
from supervisor.protocol.acp import objects_in
from supervisor.runtime.types import Json

_READING = ("read", "search", "fetch", "switch_mode")
_EDITING = ("edit", "delete", "move")
_PATH_ARGUMENTS = ("file_path", "filePath", "filepath", "notebook_path", "path")
_SLACK = 250_000_000  # A call that asks nothing may begin so long before we hear of it.
_MAX_CALLS = 64
_MAX_NAMES = 1000


@dataclass
class _Call:
    names: list[str] | None = None
    window: Window | None = None
    is_asking: bool = False
    is_running: bool = False  # If not, it may be waiting for a question about another call.


class ToolWindows(Watcher):
    def __init__(self, task: str, tracker: Tracker, news: str) -> None:
        self.has_told_news = False
        self._task = task
        self._tracker = tracker
        self._news = news
        self._calls: dict[str, _Call] = {}
        self._questions = 0
        self._has_ended = False

    def end(self) -> None:
        """A question can outlast its task, and must open no window when it closes."""
        self._has_ended = True
        self._calls.clear()

    def take_news(self) -> str:
        self.has_told_news = True
        return self._news

    def hear(self, call: Json) -> None:
        ident, status = str(call.get("toolCallId")), call.get("status")
        is_new = call.get("sessionUpdate") == "tool_call" or status == "in_progress"
        if call.get("kind") in _READING:
            self._forget(ident, has_run=False)
            self._tracker.ask_for_snapshot()  # What it has read, it may be about to edit.
        elif is_new or ident in self._calls:
            known = self._learn(ident, call)
            if status == "in_progress" and call.get("kind") in ("execute", *_EDITING):
                known.is_running = True
            self._adjust(_SLACK)
            if status in ("completed", "failed"):
                has_run = status == "completed" or call.get("kind") not in _EDITING
                self._forget(ident, has_run=has_run)

    @contextlib.contextmanager
    def waiting(self, call: Json | None) -> Iterator[None]:
        if call is not None:
            ident = str(call.get("toolCallId"))
            self._forget(ident, has_run=False)
            self._learn(ident, call).is_asking = True  # It stays so unless it is allowed.
        self._questions += 1
        self._adjust()
        try:
            yield
        finally:
            self._questions -= 1
            self._adjust()

    async def catch_up(self) -> None:
        await self._tracker.checkpoint(self._task)

    def allow(self, call: Json) -> None:
        if call.get("kind") not in _READING:
            known = self._learn(str(call.get("toolCallId")), call)
            known.is_asking, known.is_running = False, True
            self._adjust()

    def _learn(self, ident: str, call: Json) -> _Call:
        known = self._calls.setdefault(ident, _Call())
        if call.get("kind") in _EDITING:
            names = _names_in(call)[:_MAX_NAMES]
            if names:
                known.names = sorted({*(known.names or ()), *self._tracker.paths_of(names)})
            elif not known.names:  # An edit's arguments may come later. If none do, it is blind.
                known.names = [] if call.get("status", "pending") == "pending" else None
        if known.window:
            known.window.names = known.names
        if len(self._calls) > _MAX_CALLS:
            self._forget(next(iter(self._calls)), has_run=True)
        return known

    def _adjust(self, slack: int = 0) -> None:
        for call in () if self._has_ended else self._calls.values():
            # While a question waits, a change is yours, though Codex counts a server as running.
            may_write = not (call.is_asking or self._questions)
            if may_write and not call.window:
                window = Window(self._task, file_time(), names=call.names, slack=slack)
                call.window = self._tracker.open(window)
            elif call.window and not may_write:
                (self._tracker.close if call.is_running else self._tracker.discard)(call.window)
                call.window = None
            if call.window:
                call.window.is_provisional = not call.is_running

    def _forget(self, ident: str, *, has_run: bool) -> None:
        if (call := self._calls.pop(ident, None)) and call.window:
            (self._tracker.close if has_run else self._tracker.discard)(call.window)


def _names_in(call: Json) -> list[str]:
    given = call.get("rawInput")
    places = (*objects_in(call.get("locations")), *objects_in(call.get("content")))
    names = [place.get("path") for place in places]
    names += (given.get(key) for key in _PATH_ARGUMENTS) if isinstance(given, dict) else ()
    return [name for name in names if isinstance(name, str)]
