"""Exit when idle, and drain when told to."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.running import eventually, scripted
from tests.support.wire import Broken, View, Wire, request

pytestmark = pytest.mark.slow

IDLE = 1
ENV = {"SUPERVISOR_IDLE_TIMEOUT": str(IDLE), "SUPERVISOR_TOKEN": "t" * 16}


def stays_up(supervisor):
    supervisor.process.join(2 * IDLE)
    return supervisor.process.is_alive()


def endless(wire):
    wire.head()
    wire.send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    wire.until_closed()


def test_health_checks_and_refusals_do_not_keep_it_up(launch, server):
    supervisor = launch("[web]\npublic = [1]", env=ENV, server=server).listening()

    def pester():
        try:
            for path in ("/_supervisor/healthz", "/_supervisor/readyz", "/_supervisor/status", "/"):
                supervisor.http.get(path)
        except httpx.TransportError:
            return True

    eventually(pester)
    assert supervisor.exit_code() == 0
    assert "idle for 1 s" in supervisor.log


def test_an_interaction_that_nobody_awaits_keeps_it_up(launch):
    supervisor = launch(env=ENV).listening()
    asleep = supervisor.call("interaction_start", input="sleep 300")
    assert stays_up(supervisor)
    supervisor.call("interaction_cancel", **asleep)
    assert supervisor.exit_code() == 0


def test_an_open_stream_keeps_it_up(launch, closing):
    supervisor = launch(env=ENV).listening()
    supervisor.call("interaction_views")
    with Wire.to(supervisor.port) as client:
        client.send(request(closing(View(endless)).port, b"Supervisor-Token: " + b"t" * 16))
        assert client.head().status == 200
        assert stays_up(supervisor)
    assert supervisor.exit_code() == 0


def test_sigterm_lets_a_call_finish_and_cuts_a_stream_after_the_drain_time(launch, server, closing):
    supervisor = launch("drain_timeout = 2\n" + scripted(), server=server).ready()
    with Wire.to(supervisor.port) as client, ThreadPoolExecutor() as threads:
        client.send(request(closing(View(endless)).port))
        client.head()
        call = threads.submit(supervisor.call, "wait_for_gate")
        eventually(lambda: supervisor.call("state")["waiting"])
        supervisor.process.terminate()
        eventually(lambda: supervisor.agent()["state"] == "draining")
        assert supervisor.http.get("/").json()["code"] == "draining"
        assert "shutting down" in supervisor.refusal("echo")
        (supervisor.folder / "gate").touch()
        assert call.result()["flow"] == "agent-mcp"  # which it could still reach
        with pytest.raises(Broken):
            client.chunk()
    assert supervisor.exit_code() == 0


def test_an_mcp_agents_interaction_that_nobody_awaits_has_the_drain_time(launch):
    supervisor = launch("drain_timeout = 600").ready()
    supervisor.call("interaction_start", input="sleep 600")
    supervisor.process.terminate()
    eventually(lambda: supervisor.agent()["state"] == "draining")
    supervisor.process.join(0.3)
    assert supervisor.process.is_alive()
    supervisor.inspect.send_signal(signal.SIGINT)  # A second signal does not wait.
    assert supervisor.exit_code() == 0
