"""Limits at their value and just past it, and clients that would use us up."""

import contextlib
import json
import resource
import socket

import psutil
import pytest

from supervisor.settings.model import DEFAULT_LIMITS as LIMITS
from tests.support.running import eventually, scripted
from tests.support.wire import Recorder, Wire, request

POST = b"POST / HTTP/1.1"


@pytest.fixture(scope="module")
def supervisor(launch_shared, server):
    return launch_shared(scripted(), server=server).ready()


def ask(supervisor, sent):
    with Wire.to(supervisor.port) as client:
        return client.ask(sent)


def test_a_request_head(supervisor, closing):
    port = closing(Recorder()).port
    room = LIMITS.request_head - len(request(port, b"X: "))
    assert ask(supervisor, request(port, b"X: " + b"x" * room)).status == 200
    refused = ask(supervisor, request(port, b"X: " + b"x" * (room + 32)))
    assert (refused.status, b"request_head" in refused.body) == (431, True)


@pytest.mark.parametrize("depth", [200, 10])
def test_json_nesting(launch, depth):
    supervisor = launch(scripted() + f"[limits]\njson_depth = {depth}").ready()

    def echo(levels):
        value = json.loads("[" * (levels - 3) + "1" + "]" * (levels - 3))
        return value, supervisor.rpc("tools/call", {"name": "echo", "arguments": {"v": value}})

    value, answer = echo(depth)
    assert answer["result"]["structuredContent"] == {"v": value}
    assert "json_depth" in echo(depth + 1)[1]["error"]["message"]


def test_a_silent_mcp_body_is_given_up_on(launch, server):
    supervisor = launch("[limits]\nclient_timeout = 0.3", server=server).listening()
    with Wire.to(supervisor.port) as client:
        refused = client.ask(request(442, b"Content-Length: 9", line=POST) + b"{")
        assert (refused.status, refused.get("connection")) == (408, b"close")


def test_a_client_that_never_reads_our_answers_is_dropped(launch):
    supervisor = launch("[limits]\nclient_timeout = 0.3").listening()
    with socket.socket() as greedy:
        greedy.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        greedy.connect(("127.0.0.1", supervisor.port))
        greedy.sendall(request(442, line=b"GET /console HTTP/1.1") * 500)
        eventually(lambda: "/console" in supervisor.log.partition("GET")[2])
        eventually(lambda: [s.status for s in supervisor.inspect.net_connections()] == ["LISTEN"])


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process")
def test_running_out_of_descriptors_passes(launch, server, closing):
    supervisor = launch(scripted() + "[limits]\nclient_timeout = 2", server=server).ready()
    port, agent = closing(Recorder()).port, psutil.Process(supervisor.agent()["pid"])
    most = supervisor.inspect.num_fds() + 30
    with Wire.to(supervisor.port) as early, contextlib.ExitStack() as crowd:
        early.ask(request(442, line=b"GET /ping HTTP/1.1"))
        resource.prlimit(supervisor.process.pid, resource.RLIMIT_NOFILE, (most, most))
        for _ in range(60):
            crowd.enter_context(Wire.to(supervisor.port))
        eventually(lambda: supervisor.inspect.num_fds() == most)
        assert early.ask(request(port)).code == "overloaded"
        agent.kill()
        eventually(lambda: "Too many open files" in supervisor.log)
        if server == "uvicorn":
            crowd.close()  # it has no limit on silence before a first request
        eventually(lambda: supervisor.inspect.num_fds() < most - 10)
        eventually(lambda: supervisor.log.count("agent is ready") == 2)
        assert ask(supervisor, request(port)).status == 200
