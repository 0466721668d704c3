"""One request and its response, for HTTP and WebSocket alike."""

from collections.abc import Awaitable

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from supervisor.caller import Caller
from supervisor.classify import Route
from supervisor.contract import TARGET, Headers
from supervisor.errors import ClientGone, Problem


class Exchange:
    """Stamps the response with our headers, and remembers what the log needs."""

    __slots__ = ("_stamp", "caller", "port", "receive", "route", "scope", "send", "status")

    caller: Caller  # set once the request has been read as well-formed

    def __init__(
        self, scope: Scope, receive: Receive, send: Send, route: Route, stamp: Headers
    ) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.route = route
        self.port = route.port
        self.status = 0  # until the response starts
        self._stamp = stamp

    @property
    def target(self) -> bytes:
        """The path and query, as the client sent them."""
        scope = self.scope
        target: bytes | None = scope.get(TARGET)
        if target is None:
            target = scope.get("raw_path") or scope["path"].encode()
            if scope["query_string"]:
                target += b"?" + scope["query_string"]
        return target

    def start(self, status: int, headers: Headers) -> Awaitable[None]:
        """Start the response. Follow it with `write` at once, if only with no bytes."""
        self.status = status
        http = self.scope["type"] == "http"
        kind = "http.response.start" if http else "websocket.http.response.start"
        return self.send({"type": kind, "status": status, "headers": headers + self._stamp})

    def write(self, body: bytes, more: bool = False) -> Awaitable[None]:
        http = self.scope["type"] == "http"
        kind = "http.response.body" if http else "websocket.http.response.body"
        return self.send({"type": kind, "body": body, "more_body": more})

    def accept(self, message: Message, headers: Headers) -> Awaitable[None]:
        """Complete a WebSocket's handshake with `message`."""
        self.status = 101
        return self.send({**message, "headers": headers + self._stamp})

    async def respond(self, response: Response) -> None:
        await self.start(response.status_code, response.raw_headers)
        await self.write(bytes(response.body))

    async def read(self, limit: int, limit_name: str) -> bytes:
        """The whole request body, if it is within `limit`."""
        body = bytearray()
        fits = int(self.caller.fields.get(b"content-length", 0)) <= limit
        while fits:
            message = await self.receive()
            if message["type"] != "http.request":
                raise ClientGone
            body += message.get("body", b"")
            fits = len(body) <= limit
            if fits and not message.get("more_body"):
                return bytes(body)
        raise Problem(
            "request_too_large", f"The request is over {limit} bytes ([limits] {limit_name})."
        )

    async def client_gone(self) -> None:
        """Wait until the client leaves. Only for a request whose body is read or empty."""
        while not (await self.receive())["type"].endswith(".disconnect"):
            pass
