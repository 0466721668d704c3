"""A proxied request that is cancelled at any await leaves nothing behind, and no false record."""

import asyncio
import contextlib
import time
from types import SimpleNamespace

import pytest
from uvicorn.server import ServerState

from supervisor.door.access.link_store import LinkStore
from supervisor.door.access.links import Signer
from supervisor.door.access.rules import Rules
from supervisor.door.classify import Flow
from supervisor.door.dispatch import Dispatcher
from supervisor.door.exchange import AsgiExchange
from supervisor.door.proxy.http import HttpProxy
from supervisor.door.proxy.pool import Pool
from supervisor.door.proxy.ports import PortGuard
from supervisor.door.proxy.websocket import WebSocketProxy
from supervisor.door.server.protocol import HttpProtocol
from supervisor.door.server.uvicorn_internals import Connections
from supervisor.door.web import Web
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.sandbox import Sandboxes
from supervisor.settings.model import Settings
from tests.support.cancelling import cancellation_points, nothing_leaks
from tests.support.wire import request

pytestmark = pytest.mark.anyio

TOKEN = b"t" * 32
UPGRADE = [b"Connection: Upgrade", b"Upgrade: websocket"]
WHOLE = b"first and last"


async def slow_view(reader, writer):
    """Answers in two parts, with the request's own target, so that a mix-up would show."""
    with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, RuntimeError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            if b"websocket" in head:
                writer.write(b"\r\n".join([b"HTTP/1.1 101 OK", *UPGRADE, b"", b""]))
                await asyncio.sleep(0.005)
                writer.write(b"\x81%c%b\x88\x00" % (len(WHOLE), WHOLE))
                return
            await reader.readexactly(4 if head.startswith(b"POST") else 0)
            body = head.split()[1] + WHOLE
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body[:4]))
            await asyncio.sleep(0.005)
            writer.write(body[4:])


async def through_our_server(run, sent):
    """Return all that the client receives."""
    finished = asyncio.Event()

    async def dispatch(exchange):
        await run(exchange)
        finished.set()

    def make_protocol():
        return HttpProtocol(dispatch, Settings().limits, Connections(ServerState()))

    async with await asyncio.get_running_loop().create_server(make_protocol, "127.0.0.1") as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        with contextlib.closing(writer):
            writer.write(sent.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
            received = await reader.read()
        await finished.wait()
    return received


async def through_asgi(run, sent):
    head, _, body = sent.partition(b"\r\n\r\n")
    line, *lines = head.split(b"\r\n")
    method, path, _ = line.decode().split()
    headers = [(name.lower(), value) for name, value in (each.split(b": ") for each in lines)]
    kind = "websocket" if b"websocket" in head else "http"
    scope = {"type": kind, "method": method, "path": path, "query_string": b"", "headers": headers}
    inbox, received = asyncio.Queue(), []
    inbox.put_nowait({"type": "http.request", "body": body})

    async def send(message):
        await asyncio.sleep(0)
        received.append(message.get("body") or message.get("text", "").encode())
        if message["type"] == "websocket.close":
            inbox.put_nowait({"type": "websocket.disconnect"})

    await run(AsgiExchange(scope, inbox.get, send))
    return b"".join(received)


@pytest.fixture
async def door(tmp_path, closing):
    links = closing(LinkStore(tmp_path, "", time.time))
    rules = Rules(token=TOKEN, signer=Signer(TOKEN), live_links=links)
    pool = closing(Pool(5, PortGuard((), None, time.monotonic), Sandboxes(), lambda: None))
    lifetime, logged = Lifetime(), []
    log = SimpleNamespace(add=lambda flow, port, method, path, status, _: logged.append(status))
    async with await asyncio.start_server(slow_view, "127.0.0.1") as view:
        port = view.sockets[0].getsockname()[1]
        agent = SimpleNamespace(ready=True, views=SimpleNamespace(cached=lambda: [{"port": port}]))
        web = Web(agent, rules, links, HttpProxy(pool), WebSocketProxy(pool, 1000))
        dispatcher = Dispatcher(
            Settings(), rules, {Flow.WEB: web.serve}, lifetime, log, None, time.monotonic
        )
        link = rules.signer.sign(await links.issue(port, 600)).encode()
        credentials = {
            "token": b"Supervisor-Token: " + TOKEN,
            "link": b"Cookie: supervisor_link=" + link,
        }
        yield SimpleNamespace(
            dispatch=dispatcher.dispatch,
            credentials=credentials,
            pool=pool,
            lifetime=lifetime,
            logged=logged,
        )


@pytest.mark.parametrize("carry", [through_our_server, through_asgi])
@pytest.mark.parametrize("credential", ["token", "link"])
@pytest.mark.parametrize("kind", ["get", "upload", "websocket"])
async def test_a_request_can_be_cancelled_anywhere(door, carry, credential, kind):
    proof = door.credentials[credential]
    sent = {
        "get": request(None, proof),
        "upload": request(None, proof, line=b"POST / HTTP/1.1", body=b"data"),
        "websocket": request(None, proof, *UPGRADE),
    }[kind]
    status = 101 if kind == "websocket" else 200

    async for point in cancellation_points():
        door.logged.clear()
        async with nothing_leaks():
            received = await carry(lambda e, point=point: point.run(door.dispatch(e)), sent)
            assert point.cancelled == point.reached, "the cancellation was swallowed"
            assert door.lifetime.open_requests == 0
            assert door.logged == [status] or (door.logged, received) == ([499], b"")
            assert point.cancelled or WHOLE in received

            following = request(None, proof, line=b"GET /next HTTP/1.1")
            assert (await carry(door.dispatch, following)).endswith(b"/next" + WHOLE)
            door.pool.close()
