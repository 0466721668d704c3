"""The one codec for server-sent events, as the HTML standard defines them. Pure."""

from typing import NamedTuple

from supervisor.runtime.lines import LineSplitter, Overlong

MEDIA_TYPE = "text/event-stream"
HEARTBEAT = b": waiting\n\n"
# Response headers that keep an edge from holding a stream back.
UNBUFFERED = {
    "cache-control": "no-cache, no-transform",
    "content-encoding": "identity",  # Fly Proxy would otherwise buffer the stream to compress it.
    "x-accel-buffering": "no",
}


class ServerEvent(NamedTuple):
    data: bytes
    name: str = "message"
    id: str | None = None  # The last id that the stream has given.


class EventTooLarge(ValueError):
    pass


def encode(data: bytes, *, name: str | None = None, id: int | None = None) -> bytes:
    """One event, whose `data` is a single line."""
    fields = (f"event: {name}\n" if name else "") + ("" if id is None else f"id: {id}\n")
    return b"".join([fields.encode(), b"data: ", data, b"\n" if data[-1:] == b"\n" else b"\n\n"])


class EventParser:
    """Takes a stream in pieces of any size, and holds one event of `limit` bytes at most."""

    def __init__(self, limit: int) -> None:
        self.last_id: str | None = None  # An event's id counts only once the event is complete.
        self.retry: float | None = None  # The stream wants this many seconds before it is resumed.
        self._limit = limit
        self.restart()

    def restart(self) -> None:
        """Drop the event that a broken stream left unfinished, to read the one that resumes it."""
        self._id = self.last_id
        self._lines = LineSplitter(self._limit)
        self._after_carriage_return = False
        self._data: list[bytes] = []
        self._size = 0
        self._name = ""

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """Return the events that `chunk` completes. Raises `EventTooLarge`."""
        if not chunk:
            return []
        rest = chunk.removeprefix(b"\n") if self._after_carriage_return else chunk
        self._after_carriage_return = chunk.endswith(b"\r")
        events = []
        for line in self._lines.feed(rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")):
            if isinstance(line, Overlong) or self._size > self._limit:
                raise EventTooLarge(f"An event is over {self._limit} bytes.")
            if line:
                self._read_field(line)
                continue
            self.last_id = self._id
            if self._data:
                data = b"\n".join(self._data)
                events.append(ServerEvent(data, self._name or "message", self.last_id))
            self._data, self._size, self._name = [], 0, ""
        return events

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data.append(value)
            self._size += len(value) + 1
        elif name == b"event":
            self._name = value.decode(errors="replace")
        elif name == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry = int(value) / 1000
