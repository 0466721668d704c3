"""The HTTP of a forward proxy: a CONNECT, or one plain request, on each connection.

A connection carries no second request, so no request can reach a host that was not judged.
"""

import asyncio
import contextlib
import re
from collections.abc import Iterable

import h11

from supervisor.gateway.network.rules import Refused
from supervisor.gateway.network.streams import Stream, race, splice
from supervisor.runtime.types import Headers
from supervisor.settings.network import Host, parse_host

_HEAD_BYTES = 64 * 1024
_HEAD_SECONDS = 30.0
_URL = re.compile(r"http://([^/?#]*)([^#]*)(?:#.*)?", re.IGNORECASE)
_FRAMING = {b"content-length", b"transfer-encoding"}
_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"te", b"upgrade", b"host"),
    *(b"proxy-connection", b"proxy-authorization", b"proxy-authenticate"),
}
_CLOSE = (b"Connection", b"close")


class ProxyRequest:
    """One client's request, and the answer to it."""

    target: Host

    def __init__(self, client: Stream) -> None:
        self._client = client
        self._http = h11.Connection(h11.SERVER, _HEAD_BYTES)
        self._onward: h11.Request | None = None  # What the server is sent, unless it is a tunnel.
        self._method = b""

    async def read_head(self) -> None:
        """Learn the `target`. Raises `Refused`."""
        try:
            async with asyncio.timeout(_HEAD_SECONDS):
                head = await _next_event(self._http, self._client)
        except TimeoutError:
            raise Refused(408, f"The request did not come in {_HEAD_SECONDS:g} s.") from None
        except h11.RemoteProtocolError as error:
            raise Refused(error.error_status_hint, "The request is not valid HTTP/1.") from None
        if not isinstance(head, h11.Request):
            raise ConnectionResetError
        self._method = head.method
        if head.method == b"CONNECT":
            self.target = _target(head.target.decode(), default_port=None)
        elif url := _URL.fullmatch(head.target.decode()):
            self.target = _target(url[1], default_port=80)
            # The URL decides. A Host header could name another site on the same address.
            headers = [(b"Host", url[1].encode()), *_end_to_end(head.headers.raw_items()), _CLOSE]
            path = url[2] if url[2].startswith("/") else f"/{url[2]}"
            self._onward = h11.Request(method=head.method, target=path, headers=headers)
        else:
            raise Refused(400, "This is a proxy. It takes a whole http:// URL, or CONNECT.")

    async def carry(self, server: Stream) -> None:
        """Raises `Refused` if either side breaks the rules of HTTP."""
        if self._onward is None:
            self._client.put_back(self._http.trailing_data[0])
            await self._answer(h11.Response(status_code=200, reason="OK", headers=[]))
            await splice(self._client, server)
            await server.finish()
        else:
            http = h11.Connection(h11.CLIENT, _HEAD_BYTES)
            await server.write(http.send(self._onward))
            await race(self._upload(http, server), self._download(http, server))

    async def refuse(self, refusal: Refused) -> None:
        if self._http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            raise ConnectionAbortedError  # The answer has begun, and must not look complete.
        body = f"{refusal}\n".encode()
        headers = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % len(body)), _CLOSE]
        # Most clients show only the status line of a failed CONNECT, so the message is there too.
        reason = str(refusal).encode("ascii", "replace")
        await self._answer(h11.Response(status_code=refusal.status, reason=reason, headers=headers))
        if self._method != b"HEAD":
            await self._answer(h11.Data(body))

    async def _upload(self, http: h11.Connection, server: Stream) -> None:
        """Send the request's body, and then wait for the client to leave."""
        while self._http.their_state is h11.SEND_BODY:
            try:
                event = await _next_event(self._http, self._client)
            except h11.RemoteProtocolError:
                raise Refused(400, "The request's body is cut short or malformed.") from None
            try:
                await server.write(http.send(_without_trailers(event)) or b"")
            except OSError:
                break  # A server may answer and close before it has read the body.
        while await self._client.read():
            pass

    async def _download(self, http: h11.Connection, server: Stream) -> None:
        while self._http.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            try:
                event = await _next_event(http, server)
            except (h11.RemoteProtocolError, OSError):
                raise Refused(502, f"{self.target} gave no valid answer.") from None
            if isinstance(event, h11.Response):
                headers = [*_end_to_end(event.headers.raw_items()), _CLOSE]
                status, reason = event.status_code, event.reason
                await self._answer(h11.Response(status_code=status, reason=reason, headers=headers))
            elif not isinstance(event, h11.InformationalResponse):
                await self._answer(_without_trailers(event))
            elif event.status_code == 100 and self._http.they_are_waiting_for_100_continue:
                await self._answer(h11.InformationalResponse(status_code=100, headers=[]))

    async def _answer(self, event: h11.Event) -> None:
        await self._client.write(self._http.send(event) or b"")


async def _next_event(http: h11.Connection, stream: Stream) -> h11.Event:
    while not isinstance(event := http.next_event(), h11.Event):
        http.receive_data(await stream.read())
    return event


def _target(authority: str, default_port: int | None) -> Host:
    with contextlib.suppress(ValueError):
        host = parse_host(authority)
        if port := host.port or default_port:
            return Host(host.name, port)
    raise Refused(400, "The request does not name a valid host and port.")


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    lowered = [(name.lower(), name, value) for name, value in headers]
    options = b",".join(value for key, _, value in lowered if key == b"connection")
    dropped = _HOP_BY_HOP | {word.strip() for word in options.lower().split(b",")} - _FRAMING
    if any(key == b"transfer-encoding" for key, _, _ in lowered):
        dropped.add(b"content-length")  # With both, two readers could differ on the body's end.
    return [(name, value) for key, name, value in lowered if key not in dropped]


def _without_trailers(event: h11.Event) -> h11.Event:
    return h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event
