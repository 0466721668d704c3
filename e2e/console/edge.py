"""An edge on loopback that can lose its connections, and says 502 when nothing is behind it."""

import contextlib
import selectors
import socket

from tests.support.wire import View, response


class Edge(View):
    def __init__(self, behind):
        self._behind = behind
        self._streams = set()
        self._silenced = set()
        super().__init__(self._relay)
        self.url = f"http://127.0.0.1:{self.port}"

    def cut(self):
        for wire in list(self.open):
            with contextlib.suppress(OSError):
                wire.sock.shutdown(socket.SHUT_RDWR)

    def silence_streams(self):
        """The event streams that are open now stay open, and carry nothing more."""
        self._silenced |= self._streams

    def _relay(self, wire):
        try:
            inner = socket.create_connection(("127.0.0.1", self._behind))
        except OSError:
            wire.read()
            wire.send(response(b"Bad gateway", b"Connection: close", line=b"HTTP/1.1 502 X"))
            return
        outer = wire.sock
        with inner, selectors.DefaultSelector() as selector, contextlib.suppress(OSError):
            selector.register(outer, selectors.EVENT_READ, inner)
            selector.register(inner, selectors.EVENT_READ, outer)
            while True:
                for key, _ in selector.select():
                    if not (data := key.fileobj.recv(1 << 16)):
                        return
                    if data.startswith(b"GET /_supervisor/events?after"):
                        self._streams.add(outer)
                    if outer not in self._silenced:
                        key.data.sendall(data)
