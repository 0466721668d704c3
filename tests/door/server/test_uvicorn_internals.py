"""The undocumented parts of uvicorn that supervisor/door/server/uvicorn_internals.py relies on."""

import asyncio
import contextlib
import inspect
import operator
import re
from pathlib import Path

import pytest
import uvicorn
from uvicorn.protocols.websockets.auto import AutoWebSocketsProtocol

import supervisor
from supervisor.door.server.uvicorn_internals import running_server
from tests.support.cancelling import settles

pytestmark = pytest.mark.anyio
MOVED = "uvicorn has changed {}. Adapt supervisor/door/server/uvicorn_internals.py."


@contextlib.asynccontextmanager
async def serving(**options):
    config = uvicorn.Config(lambda: None, port=0, lifespan="off", log_config=None, **options)
    server = uvicorn.Server(config)
    task = asyncio.create_task(server.serve())
    await settles(lambda: server.started)
    try:
        yield server
    finally:
        server.should_exit = True
        await task


async def test_the_attributes_that_we_use_are_there():
    async with serving() as server:
        assert running_server(), MOVED.format("how it handles SIGTERM")
        for name in (
            *("servers", "lifespan.state", "config.ssl", "config.http_protocol_class"),
            *("config.ws_max_size", "config.timeout_graceful_shutdown"),
            *("server_state.connections", "server_state.tasks", "server_state.default_headers"),
        ):
            try:
                operator.attrgetter(name)(server)
            except AttributeError:
                pytest.fail(MOVED.format(f"Server.{name}"))


async def test_a_protocol_is_made_with_the_arguments_that_we_expect():
    made = []

    def make_protocol(**arguments):
        made.append(arguments.keys() - {"_loop"})
        return asyncio.Protocol()

    async with serving(http=make_protocol) as server:
        _, writer = await asyncio.open_connection(*server.servers[0].sockets[0].getsockname())
        await settles(lambda: made)
        writer.close()
    assert made == [{"config", "server_state", "app_state"}], MOVED.format("its protocols")


def test_shutting_down_asks_no_more_of_a_connection_or_a_listener_than_ours_have():
    source = inspect.getsource(uvicorn.Server)
    asked = set(re.findall(r" (?:connection|server)\.(\w+)\(", source))
    # It calls `retire` only with an option that `supervisor serve` does not set.
    assert asked - {"retire"} == {"shutdown", "close", "wait_closed"}, MOVED.format("its shutdown")


def test_the_log_line_that_would_show_a_query_is_the_one_that_we_filter():
    assert '"WebSocket %s"' in inspect.getsource(AutoWebSocketsProtocol), MOVED.format("its log")


def test_no_other_module_reaches_into_uvicorn():
    inside = re.compile(r"from uvicorn|import uvicorn\.|server_state")
    sources = Path(supervisor.__file__).parent.rglob("*.py")
    assert [f.name for f in sources if inside.search(f.read_text())] == ["uvicorn_internals.py"]
