"""Finding the frames in a WebSocket's bytes (RFC 6455 section 5.2), without reading them."""

_LENGTH_BYTES = {126: 2, 127: 8}
_CONTINUATION = 0
_FIRST_CONTROL = 8


class FrameMeter:
    """Follows one direction of a WebSocket, to limit its messages and to end it between frames."""

    def __init__(self, limit: int) -> None:
        self.stopped = False  # Once this is set, no further frame is passed on.
        self.too_big = False
        self._limit = limit
        self._missing = 0  # So many bytes of the current frame are still to come.
        self._message = 0  # The current message has so many bytes so far.
        self._held = b""  # This is the start of a frame's header.

    @property
    def between_frames(self) -> bool:
        return self._missing == 0

    def feed(self, data: bytes) -> bytes:
        """Return the bytes to pass on. A frame's header is held back until it is whole."""
        if self._held:
            data, self._held = self._held + data, b""
        at, end = self._missing, len(data)
        while at < end and not self.stopped:
            second = data[at + 1] if at + 1 < end else 0
            size = second & 0x7F
            extra = _LENGTH_BYTES.get(size, 0)
            payload = at + 2 + extra + (4 if second & 0x80 else 0)
            if payload > end:
                self._held = data[at:]
                break
            if extra:
                size = int.from_bytes(data[at + 2 : at + 2 + extra])
            opcode = data[at] & 0x0F
            if opcode < _FIRST_CONTROL:
                self._message = size + (self._message if opcode == _CONTINUATION else 0)
                if self._message > self._limit:
                    self.stopped = self.too_big = True
                    break
            at = payload + size
        self._missing = max(at - end, 0)
        return data[:at]
