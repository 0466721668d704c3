"""Both ends of HTTP as plain bytes, for what no well-behaved client or server would send."""

import contextlib
import json
import socket
import threading
from dataclasses import dataclass

from tests.support.running import PATIENCE


class Broken(Exception):
    """The connection ended before the message did."""


@dataclass
class Message:
    line: bytes
    headers: list
    body: bytes = b""

    @property
    def status(self):
        return int(self.line.split()[1])

    @property
    def code(self):
        return json.loads(self.body)["code"]

    def all(self, name):
        return [value for key, value in self.headers if key == name.encode()]

    def get(self, name):
        values = self.all(name)
        assert len(values) <= 1, f"{name} is doubled: {values}"
        return values[0] if values else None


class Wire:
    def __init__(self, sock):
        sock.settimeout(PATIENCE)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock = sock
        self.file = sock.makefile("rb")

    @classmethod
    def to(cls, port):
        return cls(socket.create_connection(("127.0.0.1", port)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.file.close()
        self.sock.close()

    def send(self, data):
        self.sock.sendall(data)

    def exactly(self, size):
        data = self.file.read(size)
        if len(data) < size:
            raise Broken
        return data

    def line(self):
        line = self.file.readline()
        if not line.endswith(b"\r\n"):
            raise Broken
        return line[:-2]

    def head(self):
        first, headers = self.line(), []
        while line := self.line():
            name, _, value = line.partition(b":")
            headers.append((name.lower(), value.strip(b" \t")))
        return Message(first, headers)

    def chunk(self):
        size = int(self.line().partition(b";")[0], 16)
        return self.exactly(size + 2)[:-2]

    def read(self):
        """A whole request or response."""
        message = self.head()
        response = message.line.startswith(b"HTTP/")
        if response and message.status in (100, 101, 204, 304):
            return message
        if message.get("transfer-encoding"):
            message.body = b"".join(iter(self.chunk, b""))
        elif length := message.get("content-length"):
            message.body = self.exactly(int(length))
        elif response:
            message.body = self.file.read()
        return message

    def ask(self, data):
        self.send(data)
        return self.read()

    def until_closed(self):
        """Wait for the peer to close, and return what it still sent."""
        with contextlib.suppress(ConnectionResetError):
            return self.file.read()
        return b""


def request(port=None, *headers, line=b"GET / HTTP/1.1", host=b"localhost", body=None):
    """A request for the view on `port`."""
    lines = [line, b"Host: " + host, *headers]
    if port is not None:
        lines.append(b"Fly-Forwarded-Port: %d" % port)
    if body is not None:
        lines.append(b"Content-Length: %d" % len(body))
    return b"\r\n".join([*lines, b"", body or b""])


def response(body=b"ok", *headers, line=b"HTTP/1.1 200 OK"):
    return b"\r\n".join([line, b"Content-Length: %d" % len(body), *headers, b"", body])


class View:
    """Runs `serve(wire)` in a thread for each connection."""

    def __init__(self, serve, host="127.0.0.1", port=0):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, port), family=family, backlog=1024)
        self.port = self._listener.getsockname()[1]
        self.connections = 0
        self.open = set()
        self._serve = serve
        self._closed = False
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._closed = True
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for wire in list(self.open):
            with contextlib.suppress(OSError):
                wire.sock.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while not self._closed:
                wire = Wire(self._listener.accept()[0])
                self.connections += 1
                self.open.add(wire)
                threading.Thread(target=self._run, args=(wire,), daemon=True).start()

    def _run(self, wire):
        with wire, contextlib.suppress(Broken, OSError):
            self._serve(wire)
        self.open.discard(wire)


class Recorder(View):
    """Keeps every request, and gives each the same answer."""

    def __init__(self, answer=None, host="127.0.0.1", port=0):
        self.requests = []
        self.answer = answer or response()
        super().__init__(self._record, host, port)

    def _record(self, wire):
        while True:
            self.requests.append(wire.read())
            wire.send(self.answer)
