"""Cutting a byte stream into lines, in bounded memory."""

from typing import NamedTuple

EDGE = 256


class Overlong(NamedTuple):
    """What is kept of a line that passed the limit."""

    head: bytes
    tail: bytes


class LineSplitter:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()
        self._overlong = False

    def feed(self, data: bytes) -> list[bytes | Overlong]:
        """Return the lines that `data` completes, without their line feeds."""
        *ends, rest = data.split(b"\n")
        lines: list[bytes | Overlong] = []
        if ends:
            self._extend(ends[0])
            lines.append(self._take())
            limit = self._limit
            lines += (x if len(x) <= limit else Overlong(x[:EDGE], x[-EDGE:]) for x in ends[1:])
        self._extend(rest)
        return lines

    def finish(self) -> list[bytes | Overlong]:
        """Return the last line, if the stream ended in the middle of one."""
        return [self._take()] if self._line else []

    def _extend(self, data: bytes) -> None:
        self._line += data
        if self._overlong or len(self._line) > self._limit:
            self._overlong = True
            del self._line[EDGE:-EDGE]

    def _take(self) -> bytes | Overlong:
        line, overlong = bytes(self._line), self._overlong
        self._line.clear()
        self._overlong = False
        return Overlong(line[:EDGE], line[-EDGE:]) if overlong else line
