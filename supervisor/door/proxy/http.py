"""Passing one request to a view, and its response back."""

import asyncio
from collections.abc import Awaitable, Callable, Container

from supervisor.door.caller import Caller
from supervisor.door.exchange import Exchange
from supervisor.door.proxy import headers
from supervisor.door.proxy.connection import ViewConnection, ViewResponse
from supervisor.door.proxy.pool import Pool
from supervisor.runtime.errors import ClientGone, Problem

# RFC 9110 section 9.2.2 also lists PUT and DELETE, but apps do not keep that promise.
_REPEATABLE = frozenset({"GET", "HEAD", "OPTIONS"})
_WATCH_SECONDS = 0.05


class HttpProxy:
    def __init__(
        self,
        pool: Pool,
        keep_host: Container[int] = (),
        origins: headers.Origins | None = None,
        on_error: Callable[[int, Caller, int], None] = lambda port, caller, status: None,
    ) -> None:
        """`on_error` is told of each response of a view's with a status of 500 or more."""
        self._origins = origins
        self._on_error = on_error
        self._pool = pool
        self._keep_host = keep_host
        # It takes a task to notice that a client has left. Most requests end too soon for that to
        # pay, so one timer starts the tasks of only those that were open at its last tick too.
        self._unwatched: dict[ViewConnection, Exchange] = {}
        self._at_last_tick: list[tuple[ViewConnection, Exchange]] = []
        self._client_readers: dict[ViewConnection, asyncio.Task[None]] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def relay(self, exchange: Exchange, port: int) -> None:
        """Proxy one request. If the view fails, raise a `Problem`, even in mid-response."""
        caller = exchange.caller
        method, fields = caller.method, caller.fields
        head = self.head_for(exchange, port)
        uploads = b"transfer-encoding" in fields or fields.get(b"content-length", b"0") != b"0"

        pooled = self._pool.take(port)
        while True:
            view = pooled or await self._pool.dial(port)
            exchange.forwarded = True
            try:
                if not uploads:
                    self._watch_later(exchange, view)
                elif b"content-length" in fields and (body := exchange.take_whole_body()):
                    head += body  # A small body has usually come with its head, and needs no task.
                    self._watch_later(exchange, view)
                else:
                    self._client_readers[view] = asyncio.create_task(_upload(exchange, view))
                response = await view.request(head, bodiless=method == "HEAD")
                if response.status >= 500:
                    self._on_error(port, caller, response.status)
                await respond(exchange, view, response, self._origins)
            except BaseException as error:
                view.close()
                # The view may have closed an idle connection just as we took it from the pool.
                stale = pooled and not view.answer_began and isinstance(error, Problem)
                if not stale or uploads or method not in _REPEATABLE:
                    raise
                pooled = None
            else:
                # A view that ignores a body reads it as further requests, and their responses
                # would go to other clients. So a connection that has carried one is done.
                view.reusable &= not uploads
                self._pool.release(view)
                return
            finally:
                if self._unwatched.pop(view, None) is None and view in self._client_readers:
                    self._client_readers.pop(view).cancel()

    def head_for(self, exchange: Exchange, port: int) -> bytes:
        """Return the request's head as the view on `port` is to get it."""
        caller, template, keep_host = exchange.caller, exchange.template, port in self._keep_host
        received, calling_port = exchange.scope["headers"], exchange.calling_port
        if template is None:
            sent = headers.to_view(
                received, caller, port, keep_host=keep_host, calling_port=calling_port
            )
            return headers.serialize(caller.method, exchange.target, sent)
        if template.port != port:
            template.prepare(received, caller, port, keep_host, calling_port)
        return template.fill(exchange.target, caller.fields)

    def _watch_later(self, exchange: Exchange, view: ViewConnection) -> None:
        self._unwatched[view] = exchange
        if self._timer is None:
            self._tick_later()

    def _tick_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._tick)

    def _tick(self) -> None:
        self._timer = None
        for view, exchange in self._at_last_tick:
            if self._unwatched.get(view) is exchange:
                del self._unwatched[view]
                self._client_readers[view] = asyncio.create_task(watch_client(exchange, view))
        self._at_last_tick = list(self._unwatched.items())
        if self._at_last_tick:
            self._tick_later()


def respond(
    exchange: Exchange,
    view: ViewConnection,
    response: ViewResponse,
    origins: headers.Origins | None = None,
) -> Awaitable[None]:
    """Pass on a response whose head has arrived."""
    if response.status == 101:
        raise Problem("not_http", f"Port {view.port} switched protocols without being asked to.")
    received = response.headers
    if response.status > 200 and (outer := view.outer_location):
        received = [(n, outer(value) if n == b"location" else value) for n, value in received]
    sent = headers.to_client(received, exchange.caller, view.port, exchange.calling_port, origins)
    exchange.start(response.status, sent)
    exchange.proxied = True
    # A small body has usually come with its head, and needs no coroutine of ours.
    return exchange.write(view.take()) if view.complete else _stream(exchange, view)


async def _stream(exchange: Exchange, view: ViewConnection) -> None:
    """Pass on a response's body as it arrives."""
    body = view.take()
    while not view.complete or view.buffered:
        await exchange.write(body, more=True)
        body = await view.read()
    await exchange.write(body)


async def watch_client(exchange: Exchange, view: ViewConnection) -> None:
    """Close the view's connection when the client leaves."""
    await exchange.client_gone()
    view.fail(ClientGone())


async def _upload(exchange: Exchange, view: ViewConnection) -> None:
    """Pass on the request's body, side by side with the response, which may come early."""
    length = exchange.caller.fields.get(b"content-length")
    # While a view that does not read holds us in `write`, only this tells that the client left.
    exchange.on_leave = lambda: view.fail(ClientGone())
    size = 0
    more = True
    while more:
        try:
            message = await exchange.receive()
        except Problem as malformed:
            view.fail(malformed)
            return
        if message["type"] != "http.request":
            view.fail(ClientGone())
            return
        data, more = message.get("body", b""), message.get("more_body", False)
        size += len(data)
        if length is None:
            data = b"%x\r\n%b\r\n" % (len(data), data) if data else b""
            data += b"" if more else b"0\r\n\r\n"
        if not await view.write(data):
            return
    if length is not None and size != int(length):
        # Plain uvicorn drops the body of a request that offers an upgrade, such as to HTTP/2.
        view.fail(Problem("bad_request", "The body was lost. Send it without an Upgrade header."))
    else:
        await watch_client(exchange, view)
