"""The log: ordinary messages through `logging`, and one cheap line for each request."""

import asyncio
import contextlib
import io
import json
import logging
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator

from supervisor.runtime.tasks import TokenBucket
from supervisor.runtime.textfile import printable
from supervisor.runtime.types import Clock, timestamp

_MAX_WAITING_CHARACTERS = 1024 * 1024
_DATE_FORMAT = "%Y-%m-%d %H:%M:%S"
_FLUSH_SECONDS = 0.05  # Each batch costs a switch to the thread that writes it.
_EXIT_SECONDS = 1.0
_MESSAGES_PER_SECOND = 500
_BURST_MESSAGES = 5000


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
            if self._characters > _MAX_WAITING_CHARACTERS:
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


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": timestamp(record.created), "level": record.levelname.lower()}
        entry["message"] = record.getMessage()
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _Handler(logging.Handler):
    """The process has one of these. It bounds the rate of messages, and never blocks."""

    def __init__(self) -> None:
        super().__init__()
        self.sink = LogSink(self._describe_gap)
        self._allowance = TokenBucket(_MESSAGES_PER_SECOND, _BURST_MESSAGES)

    def emit(self, record: logging.LogRecord) -> None:
        if self._allowance.take():
            self.sink.write(self.format(record) + "\n")
        else:
            self.sink.drop()

    def flush(self) -> None:
        """`logging` calls this when the process exits."""
        self.sink.flush(_EXIT_SECONDS)

    def _describe_gap(self, lines: int) -> str:
        message = f"{lines} log lines were dropped: they came faster than they could be written"
        record = logging.LogRecord(__name__, logging.WARNING, "", 0, message, None, None)
        return self.format(record) + "\n"


_handler = _Handler()
flush_log = _handler.flush


def configure_logging(level: str, as_json: bool) -> None:
    text = _Formatter("%(asctime)s %(levelname)s %(message)s", _DATE_FORMAT)
    _handler.setFormatter(_JsonFormatter() if as_json else text)
    for name in ("supervisor", "uvicorn", "asyncio", "mcp"):
        logger = logging.getLogger(name)
        logger.handlers = [_handler]
        logger.propagate = False
    logging.getLogger("supervisor").setLevel(level.upper())
    # The SDK logs a child's malformed result with a traceback and its content. The caller is told.
    logging.getLogger("mcp.server.runner").setLevel(logging.CRITICAL)


class RequestLog:
    """Writes request lines in batches: `logging` would take longer than proxying the request."""

    def __init__(self, as_json: bool, wall_clock: Clock = time.time) -> None:
        self._as_json = as_json
        self._wall_clock = wall_clock
        self._lines: list[str] = []

    def add(
        self, flow: str, port: int | None, method: str, path: str, status: int, seconds: float
    ) -> None:
        """Record a finished request. `path` comes without its query, which may hold secrets."""
        if not self._lines:
            asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)
        if not path.isprintable():
            path = printable(path)
        proxied = f" proxying web request for port {port}" if port and flow == "web" else ""
        if self._as_json:
            message = f"{proxied} {method} {path[:500]}".lstrip()
            self._lines.append(
                f'"flow": "{flow}", "port": {port or "null"}, "status": {status}, '
                f'"ms": {seconds * 1000:.1f}, "message": {json.dumps(message)}}}\n'
            )
        else:
            self._lines.append(
                f"flow={flow} port={port or '-'} status={status} time={seconds * 1000:.1f}ms"
                f"{proxied} {method} {path[:500]}\n"
            )

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        if not lines:
            return
        now = self._wall_clock()
        if self._as_json:
            prefix = f'{{"time": "{timestamp(now)}", "level": "info", '
        else:
            prefix = time.strftime(f"{_DATE_FORMAT} INFO ", time.localtime(now))
        _handler.sink.write(prefix + prefix.join(lines))


class Warnings:
    """What `/status` warns of, and the log too when it is new."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._texts.values()))

    def set(self, source: str, text: str | None) -> None:
        """Show `text` in place of the last one from `source`. None clears it."""
        if text is None:
            self._texts.pop(source, None)
        elif self._texts.get(source) != text:
            self._texts[source] = text
            logging.getLogger(__name__).warning("%s", text)
