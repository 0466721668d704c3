"""The log: ordinary messages through `logging`, and one cheap line for each request."""

import asyncio
import json
import logging
import re
import time

from supervisor.runtime.log_sink import LogSink
from supervisor.runtime.rates import TokenBucket
from supervisor.runtime.times import timestamp
from supervisor.runtime.types import Clock

_DATE_FORMAT = "%Y-%m-%d %H:%M:%S"
_FLUSH_SECONDS = 0.05  # Each batch costs a switch to the thread that writes it.
_EXIT_SECONDS = 1.0
_MESSAGES_PER_SECOND = 500
_BURST_MESSAGES = 5000
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    """Escape what could start a new line or drive a terminal, but for the characters in `keep`."""
    return _UNPRINTABLE.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], text)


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
