"""The scripted model's HTTP server, on a free loopback port and in threads of its own."""

import json
import re
import select
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from .apis import INPUT_TOKENS, AnthropicMessages, Gemini, OpenAIChat, OpenAIResponses
from .script import REFUSAL, Reply, next_reply

GEMINI_PATH = re.compile(r"/models/([^/:]+):(generateContent|streamGenerateContent)$")

# Before a turn, Gemini CLI asks a small model which model should take it, and wants JSON back.
GEMINI_ROUTING = Reply(json.dumps({"complexity_reasoning": "Scripted.", "complexity_score": 1}))


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    key: str | None
    body: dict

    @property
    def offers_tools(self):
        """Whether it is part of a turn, and not a request for a title or a summary."""
        items = self.body.get("input")
        listed = isinstance(items, list) and any(item.get("tools") for item in items)
        return listed or bool(self.body.get("tools"))


class ScriptedModel:
    """Serves inside a `with` block.

    `url` has no path: OpenAI's clients want `/v1` added. It also serves as an `HTTPS_PROXY` that
    refuses everything. `requests` lists what arrived, and `hanging` is set while a `hang` step
    holds a request.
    """

    def __init__(self):
        self.requests = []
        self.hanging = threading.Event()
        self.stopping = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.stopping.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # The agent was cancelled or killed.

    def log_message(self, *arguments):
        """Keeps the tests' output quiet: `requests` is the log."""

    def do_CONNECT(self):
        self._record({})
        self._send_json(403, {"error": "This proxy refuses everything."})

    def do_GET(self):
        self._record({})
        if urlsplit(self.path).path.endswith("/models"):
            self._send_json(200, {"object": "list", "data": [], "models": []})
        else:
            self._send_json(404, {"error": "The scripted model has no such path."})

    do_HEAD = do_GET  # noqa: N815

    def do_POST(self):
        body = json.loads(self._read_body() or b"{}")
        self._record(body)
        path = urlsplit(self.path).path
        model, streamed = body.get("model"), body.get("stream", False)
        if path.endswith("/messages/count_tokens"):
            self._send_json(200, {"input_tokens": INPUT_TOKENS})
        elif path.endswith(":countTokens"):
            self._send_json(200, {"totalTokens": INPUT_TOKENS})
        elif path.endswith("/messages"):
            self._answer(AnthropicMessages(), body, model, streamed)
        elif path.endswith("/responses"):
            self._answer(OpenAIResponses(), body, model, streamed)
        elif path.endswith("/chat/completions"):
            include_usage = body.get("stream_options", {}).get("include_usage", False)
            self._answer(OpenAIChat(include_usage), body, model, streamed)
        elif found := GEMINI_PATH.search(path):
            self._answer(Gemini(), body, found[1], found[2].startswith("stream"))
        else:
            self._send_json(404, {"error": "The scripted model has no such path."})

    def _answer(self, api, body, model, streamed):
        transcript = api.read(body)
        transcript.may_escalate = "policy is currently never" not in json.dumps(body)
        reply = next_reply(transcript)
        if body.get("generationConfig", {}).get("responseMimeType") == "application/json":
            reply = GEMINI_ROUTING
        if reply.fault == "hang":
            self._hang()
        elif reply.fault == "fail":
            self._send_json(400, api.error(REFUSAL))
        elif streamed:
            self._send_stream(api.stream(reply, model))
        else:
            self._send_json(200, api.whole(reply, model))

    def _hang(self):
        """Waits until the connection is readable, which now means that the agent has closed it."""
        model = self.server.model
        model.hanging.set()
        while not model.stopping.is_set() and not select.select([self.connection], [], [], 0.1)[0]:
            pass
        model.hanging.clear()
        self.close_connection = True

    def _read_body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:size]
        self.rfile.readline()
        return body

    def _record(self, body):
        key = (
            self.headers.get("x-api-key")
            or self.headers.get("x-goog-api-key")
            or self.headers.get("authorization", "").removeprefix("Bearer ")
            or parse_qs(urlsplit(self.path).query).get("key", [None])[0]
        )
        self.server.model.requests.append(Request(self.command, self.path, key, body))

    def _send_json(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _send_stream(self, events):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for chunk in [*map(str.encode, events), b""]:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
