"""What a child prints, on its way to our log: without secrets, and at a bounded rate."""

import asyncio
import logging
from collections import deque

from supervisor.runtime.launch import Launch
from supervisor.runtime.lines import LineSplitter, Overlong
from supervisor.runtime.process import OutputPipe
from supervisor.runtime.tasks import TimeSlice, TokenBucket

log = logging.getLogger(__name__)

_LINE_BYTES = 4096
_LINES_PER_SECOND = 100
_BURST_LINES = 2000
_BYTES_PER_LINE = 200  # A longer line counts as several.
_KEPT_CHARACTERS = 500
_TAIL_LINES = 10
_REPORT_SECONDS = 5.0
_FLOOD_PAUSE_SECONDS = 0.005


class ChildLog:
    """Lines past the rate are counted and not logged. `history` always gets the newest ones."""

    def __init__(self, launch: Launch, history: deque[str]) -> None:
        self._launch = launch
        self._history = history
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._allowance = TokenBucket(_LINES_PER_SECOND, _BURST_LINES)
        self._unlogged = 0
        self._report: asyncio.TimerHandle | None = None

    def tail(self) -> str:
        """The last lines that the child printed."""
        return "\n".join(self._tail)

    async def follow(self, pipe: OutputPipe) -> None:
        """Log the lines of `pipe` until it ends."""
        splitter = LineSplitter(_LINE_BYTES)
        try:
            while data := await pipe.read():
                await self._log_lines(splitter.feed(data))
            await self._log_lines(splitter.finish())
        finally:
            self._report_unlogged()

    def skipped(self, line: bytes, why: str) -> None:
        """Warn of a line on stdout that is no message. `line` may be only its start."""
        if self._allowance.take():
            start = self._launch.redactor.head(line[:_LINE_BYTES].decode(errors="replace"))[:120]
            log.warning("%s: skipped a line on stdout that %s: %s", self._launch.name, why, start)
        else:
            self._count_unlogged(1)

    async def _log_lines(self, lines: list[bytes | Overlong]) -> None:
        time_slice = TimeSlice()
        for at, line in enumerate(lines):
            cost = 1 + (0 if isinstance(line, Overlong) else len(line) // _BYTES_PER_LINE)
            if not self._allowance.take(cost):
                self._count_unlogged(len(lines) - at)
                for last in lines[max(at, len(lines) - _TAIL_LINES) :]:
                    self._keep(last)
                await asyncio.sleep(_FLOOD_PAUSE_SECONDS)  # The pipe fills, and the child waits.
                return
            if text := self._keep(line):
                log.info("%s: %s", self._launch.name, text)
            await time_slice.maybe_yield()

    def _keep(self, line: bytes | Overlong) -> str:
        redactor = self._launch.redactor
        if isinstance(line, Overlong):
            head, tail = (part.decode(errors="replace") for part in line)
            text = f"{redactor.head(head)} ... {redactor.tail(tail)}".rstrip()
        else:
            text = redactor.text(line.decode(errors="replace")).rstrip()
        if text:
            self._tail.append(text[:_KEPT_CHARACTERS])
            self._history.append(text[:_KEPT_CHARACTERS])
        return text

    def _count_unlogged(self, lines: int) -> None:
        self._unlogged += lines
        if self._report is None:
            loop = asyncio.get_running_loop()
            self._report = loop.call_later(_REPORT_SECONDS, self._report_unlogged)

    def _report_unlogged(self) -> None:
        if self._report is not None:
            self._report.cancel()
            log.warning(
                "%s: %d lines were not logged, as it prints over %d a second",
                *(self._launch.name, self._unlogged, _LINES_PER_SECOND),
            )
        self._unlogged, self._report = 0, None
