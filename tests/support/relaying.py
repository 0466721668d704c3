"""A supervisor whose agent is a shell, and a provider that answers as each test tells it to."""

import json

from tests.support.wire import View, response

KEY = "sk-real/0123456789+abcdef"
SHELL = '[agent]\nkind = "command"\ncommand = ["sh", "-c", "{input}"]\nconcurrency = 4\n'
JSON = b"Content-Type: application/json"
KEY_VARIABLES = {
    "anthropic": "ANTHROPIC_API_KEY",
    "openai": "OPENAI_API_KEY",
    "gemini": "GEMINI_API_KEY",
    "ollama": "OLLAMA_API_KEY",
}
PATHS = {
    "anthropic": "/v1/messages",
    "openai": "/v1/chat/completions",
    "gemini": "/v1beta/models/m:generateContent",
    "ollama": "/api/chat",
}
USED = {"model": "m", "usage": {"input_tokens": 100, "output_tokens": 20}}


def answer(value=USED, *headers, status=200):
    return response(json.dumps(value).encode(), JSON, *headers, line=b"HTTP/1.1 %d X" % status)


def chunked_head(*headers, media_type=b"text/event-stream"):
    lines = [b"HTTP/1.1 200 OK", b"Transfer-Encoding: chunked", b"Content-Type: " + media_type]
    return b"\r\n".join([*lines, *headers, b"", b""])


def chunks(*pieces):
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)


def events(*values):
    return b"".join(b"data: %b\n\n" % json.dumps(value).encode() for value in values)


class Provider(View):
    """`reply` is the bytes of each answer, or a function that is given the connection."""

    def __init__(self):
        self.requests = []
        self.reply = answer()
        super().__init__(self._answer)
        self.url = f"http://127.0.0.1:{self.port}"

    def _answer(self, wire):
        while True:
            self.requests.append(wire.read())
            self.reply(wire) if callable(self.reply) else wire.send(self.reply)

    def table(self, kind, more="", name=None):
        """The settings that relay to this provider. Its name is by default its kind."""
        return (
            f'[[providers]]\nname = "{name or kind}"\nkind = "{kind}"\nurl = "{self.url}"\n'
            f'key_env = "REAL_KEY"\nrelay = true\n{more}\n'
        )


class Relayed:
    """Calls a supervisor's relay with what its agent has been given."""

    def __init__(self, supervisor):
        self.supervisor = supervisor.ready()
        self.env = supervisor.agents_environment()

    def request(self, kind, path=None, method="POST", headers=None, **options):
        if method == "POST" and "content" not in options:
            options.setdefault("json", {"model": "m"})
        key = {"authorization": f"Bearer {self.env[KEY_VARIABLES[kind]]}"}
        url = f"/_supervisor/relay/{kind}{path or PATHS[kind]}"
        return self.supervisor.http.build_request(
            method, url, headers=key | (headers or {}), **options
        )

    def call(self, kind, path=None, *, stream=False, **options):
        return self.supervisor.http.send(self.request(kind, path, **options), stream=stream)

    def usage(self, name):
        providers = self.supervisor.get("/usage")["providers"]
        return next(each for each in providers if each["name"] == name)
