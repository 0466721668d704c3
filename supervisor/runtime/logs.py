"""The log: ordinary messages through `logging`, and one cheap line for each request."""

import asyncio
import contextlib
import json
import logging
import re
import sys
import time

from supervisor.runtime.times import timestamp
from supervisor.runtime.types import Clock

_DATE_FORMAT = "%Y-%m-%d %H:%M:%S"
_FLUSH_SECONDS = 0.02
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


def configure_logging(level: str, as_json: bool) -> None:
    handler = logging.StreamHandler()
    text = _Formatter("%(asctime)s %(levelname)s %(message)s", _DATE_FORMAT)
    handler.setFormatter(_JsonFormatter() if as_json else text)
    for name in ("supervisor", "uvicorn", "asyncio"):
        logger = logging.getLogger(name)
        logger.handlers = [handler]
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
        with contextlib.suppress(OSError):  # a full disk or a closed pipe must not fail requests
            sys.stderr.write(prefix + prefix.join(lines))
            sys.stderr.flush()
