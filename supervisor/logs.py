"""The log: ordinary messages through `logging`, and one cheap line for each request."""

import asyncio
import contextlib
import logging
import re
import sys
import time

from supervisor.contract import Clock

_DATE_FORMAT = "%Y-%m-%d %H:%M:%S"
_FLUSH_SECONDS = 0.02
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    """Escape what could start a new line or drive a terminal, but for the characters in `keep`."""
    return _UNPRINTABLE.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], text)


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s", _DATE_FORMAT))
    logger = logging.getLogger("supervisor")
    logger.handlers = [handler]
    logger.setLevel(level.upper())
    logger.propagate = False
    # The SDK logs a child's malformed result with a traceback and its content. The caller is told.
    logging.getLogger("mcp.server.runner").setLevel(logging.CRITICAL)


class RequestLog:
    """Writes request lines in batches: `logging` would take longer than proxying the request."""

    def __init__(self, wall_clock: Clock = time.time) -> None:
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
        self._lines.append(
            f"flow={flow} port={port or '-'} status={status} time={seconds * 1000:.1f}ms"
            f"{proxied} {method} {path[:500]}\n"
        )

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        if not lines:
            return
        prefix = time.strftime(f"{_DATE_FORMAT} INFO ", time.localtime(self._wall_clock()))
        with contextlib.suppress(OSError):  # a full disk or a closed pipe must not fail requests
            sys.stderr.write(prefix + prefix.join(lines))
            sys.stderr.flush()
