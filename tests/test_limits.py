"""Limits at their value and just past it, and clients that would use us up."""

import contextlib
import json
import re
import resource
import socket
from pathlib import Path

import psutil
import pytest

from supervisor.settings.model import DEFAULT_LIMITS as LIMITS
from tests.support.running import eventually, scripted
from tests.support.wire import Recorder, Wire, request
from tests.workspace.project import SHELL_AGENT

pytestmark = pytest.mark.slow

POST = b"POST / HTTP/1.1"
HEALTHZ = request(442, line=b"GET /healthz HTTP/1.1")
LINUX_ONLY = pytest.mark.skipif(
    not hasattr(resource, "prlimit"), reason="only Linux can limit another process"
)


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
        eventually(lambda: {s.status for s in supervisor.inspect.net_connections()} == {"LISTEN"})


@LINUX_ONLY
def test_running_out_of_descriptors_passes(launch, server, closing):
    supervisor = launch(scripted() + "[limits]\nclient_timeout = 2", server=server).ready()
    port, agent = closing(Recorder()).port, psutil.Process(supervisor.agent()["pid"])
    most = supervisor.inspect.num_fds() + 30
    with Wire.to(supervisor.port) as early, contextlib.ExitStack() as crowd:
        early.ask(request(442, line=b"GET /ping HTTP/1.1"))
        resource.prlimit(supervisor.process.pid, resource.RLIMIT_NOFILE, (most, most))
        # A thread that reads /proc holds a descriptor for a moment, so one may come free again.
        # These clients come one at a time, until several have found none.
        turned_away = 0
        for _ in range(60):
            newcomer = crowd.enter_context(Wire.to(supervisor.port))
            turned_away += newcomer.ask(request(442, line=b"GET /status HTTP/1.1")).status == 503
        assert turned_away > 20
        early.ask(HEALTHZ)
        eventually(lambda: supervisor.inspect.num_fds() == most)
        assert early.ask(request(port)).code == "overloaded"
        agent.kill()
        eventually(lambda: "Too many open files" in supervisor.log)
        if server == "uvicorn":
            crowd.close()  # Plain uvicorn never drops a client that has sent nothing.
        eventually(lambda: supervisor.inspect.num_fds() < most - 10)
        eventually(lambda: supervisor.log.count("agent is ready") == 2)
        assert ask(supervisor, request(port)).status == 200


@pytest.fixture
def crowded(launch, server):
    """A supervisor that may have 128 descriptors, and 120 clients that have sent nothing yet."""
    supervisor = launch(scripted(), server=server).ready()
    resource.prlimit(supervisor.process.pid, resource.RLIMIT_NOFILE, (128, 128))
    with contextlib.ExitStack() as stack:
        yield supervisor, [stack.enter_context(Wire.to(supervisor.port)) for _ in range(120)]


@LINUX_ONLY
def test_with_too_few_descriptors_every_client_gets_an_answer(crowded, closing):
    supervisor, clients = crowded
    port = closing(Recorder()).port
    for client in clients:
        client.send(request(port))
    answers = [client.read() for client in clients]
    refusals = {(a.status, a.code, a.get("retry-after")) for a in answers if a.status != 200}
    assert refusals == {(503, "overloaded", b"1")}
    eventually(lambda: ask(supervisor, request(port)).status == 200)


@LINUX_ONLY
def test_with_too_few_descriptors_health_checks_pass_and_the_log_warns_once(crowded):
    supervisor, clients = crowded
    assert clients[-1].read().code == "overloaded"
    assert [ask(supervisor, HEALTHZ).status for _ in range(20)] == [200] * 20
    assert supervisor.log.count("WARNING requests are being refused with 503") == 1
    assert "ulimit -n" in supervisor.log


def test_a_prompt_has_a_limit_and_so_have_all_that_wait(launch):
    supervisor = launch(SHELL_AGENT + "[limits]\nprompt = 1000").ready()
    assert "[limits] prompt" in supervisor.refusal("interaction_start", input="é" * 501)
    largest = "sleep 100".ljust(1000)
    started = [supervisor.call("interaction_start", input=largest) for _ in range(8)]
    assert "queue is full" in supervisor.refusal("interaction_start", input="true")
    supervisor.call("interaction_cancel", **started.pop())
    started.append(supervisor.call("interaction_start", input=largest))
    for each in reversed(started):
        supervisor.call("interaction_cancel", **each)


@LINUX_ONLY
@pytest.mark.slow
def test_every_tool_refuses_a_million_wrong_members_in_little_memory(launch):
    supervisor = launch(SHELL_AGENT + "[workspace]").ready()
    tools = [t for t in supervisor.rpc("tools/list")["result"]["tools"] if t["name"] != "halt"]
    process = supervisor.inspect
    process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + 400 * 2**20,) * 2)
    process.rlimit(resource.RLIMIT_CPU, (60, 60))
    tried = 0
    for tool in tools:
        for name, shape in tool["inputSchema"]["properties"].items():
            if re.search("'(array|object)'", str(shape)):
                for wrong in ([0] * 1_000_000, dict.fromkeys(map(str, range(100_000)), 0)):
                    assert "at most" in supervisor.refusal(tool["name"], **{name: wrong})
                    tried += 1
    assert tried >= 10
    peak = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    assert int(peak) < 250_000
