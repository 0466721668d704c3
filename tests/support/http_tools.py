"""An HTTP tool server of either era, whose answers a test can replace."""

import json

from tests.support.toolbox import tool
from tests.support.wire import View, response

JSON = b"Content-Type: application/json"
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"


def reply(status, body=b"", *headers):
    return response(body, b"Connection: close", *headers, line=b"HTTP/1.1 %d So" % status)


def answer(message, result):
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode()


def done(message):
    """The tool's result, which repeats its arguments."""
    return answer(message, {"content": [], "structuredContent": message["params"]["arguments"]})


class HttpTools(View):
    """`on_call(wire, message)` answers a call, and `on_get(wire, request)` a GET."""

    def __init__(self, *, modern=False, tools=(), port=0):
        self.modern, self.tools = modern, [tool("echo"), *tools]
        self.session, self.path, self.forgotten = 1, b"/mcp", reply(404)
        self.requests, self.methods = [], []
        self.reset()
        super().__init__(self._serve, port=port)
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def reset(self):
        # These answer some paths or methods, whatever else holds: as bytes, or as `on_call` does.
        self.instead = {}
        self.calls = []  # These are all the calls that came, even those that were turned away.
        self.on_call = lambda wire, message: wire.send(reply(200, done(message), JSON))
        self.on_get = lambda wire, request: wire.send(reply(405))

    def _serve(self, wire):
        self.requests.append(request := wire.read())
        verb, path, _ = request.line.split()
        message = json.loads(request.body or "{}")
        method, session = message.get("method"), b"%d" % self.session
        if method == "tools/call":
            self.calls.append(message["params"])
        self.methods.append(method)
        other = self.instead.get(path, self.instead.get(method))
        if callable(other):
            other(wire, message)
        elif other is not None:
            wire.send(other)
        elif path != self.path:
            wire.send(reply(307, b"", b"Location: " + self.path))
        elif request.get("mcp-session-id") not in (None, session):
            wire.send(self.forgotten)
        elif verb == b"GET":
            self.on_get(wire, request)
        elif "id" not in message:
            wire.send(reply(202))
        elif method == "initialize" and self.modern:
            wire.send(reply(400))
        elif method == "tools/call":
            self.on_call(wire, message)
        else:
            versions = {"protocolVersion": "2025-11-25"}
            versions |= {"supportedVersions": ["2026-07-28"] * self.modern}
            result = {"tools": self.tools} if method == "tools/list" else versions
            wire.send(reply(200, answer(message, result), JSON, b"Mcp-Session-Id: " + session))
