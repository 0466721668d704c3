"""Children that flood, stop, hide or are cancelled as they start."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from supervisor.protocol.mcp.stdio import StdioStarter
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import SpawnFailed, spawn
from tests.support.cancelling import cancellation_points, nothing_leaks
from tests.support.running import (
    PATIENCE,
    SCRIPTED,
    clean_environment,
    closed_port,
    eventually,
    scripted,
)
from tests.support.wire import Recorder, Wire, request

pytestmark = pytest.mark.slow

ENV = {"PATH": os.environ["PATH"]}


@pytest.mark.anyio
@pytest.mark.parametrize("command", [("sleep", "600"), ("no-such-program",)])
async def test_a_spawn_that_is_cancelled_at_any_await_leaves_nothing(command):
    async def run():
        with contextlib.suppress(SpawnFailed):
            async with spawn(Launch("child", command, env=ENV)):
                await asyncio.sleep(0)

    await run()  # The loop opens a few descriptors of its own on first use.
    before = psutil.Process().children()
    async for point in cancellation_points():
        async with nothing_leaks():
            await point.run(run())
        assert psutil.Process().children() == before


@pytest.mark.anyio
async def test_a_greeting_that_is_cancelled_at_any_await_leaves_nothing():
    launch = Launch("agent", (sys.executable, "-S", SCRIPTED), env=ENV)
    starter = StdioStarter(start_timeout=PATIENCE, result_limit=1 << 20)

    async def run():
        async with contextlib.AsyncExitStack() as stack:
            await starter.start(stack, launch, deque())

    await run()
    before = psutil.Process().children()
    async for point in cancellation_points():
        async with nothing_leaks():
            await point.run(run())
        assert (psutil.Process().children(), starter.pid) == (before, None)


@pytest.mark.parametrize("stream", [1, 2])
def test_lines_past_a_rate_are_counted_and_not_logged(launch, stream):
    supervisor = launch(scripted()).ready()
    line = f"yes | head -n 200000 >/proc/$PPID/fd/{stream}"
    assert supervisor.call("shell", line=line) == {"output": ""}
    supervisor.stop()
    logged = supervisor.log.count(": y\n")
    counted = sum(map(int, re.findall(r"(\d+) lines were not logged", supervisor.log)))
    assert (logged + counted, logged < 10_000) == (200_000, True)


def test_with_nobody_reading_its_log_it_serves_on_and_then_says_how_much_it_dropped(tmp_path):
    port = closed_port()
    command = [sys.executable, "-m", "supervisor", "serve", "--port", str(port)]
    long_one = request(442, line=b"GET /%b HTTP/1.1" % (b"x" * 500))

    def flood():
        with Wire.to(port) as client:
            assert {client.ask(long_one).status for _ in range(3000)} == {404}

    options = {"cwd": tmp_path, "env": clean_environment(), "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **options) as server:
        try:
            assert b"listening" in server.stderr.readline()
            flood()
            assert any(b"log lines were dropped" in line for line in server.stderr)
            flood()
            server.terminate()
            assert server.wait(PATIENCE) == 0
        finally:
            server.kill()


def test_a_stopped_agent_has_its_view_served_and_is_restarted_and_a_long_call_is_not(
    launch, closing
):
    wrapped = f"[agent]\ncommand = ['sh', '-c', '{sys.executable} -S {SCRIPTED}; true']"
    stopped, busy = (each.ready() for each in [launch(wrapped), launch(scripted())])
    stopped.call("set_views", ports=[closing(Recorder()).port])
    assert stopped.http.get("/").status_code == 200
    with ThreadPoolExecutor() as threads:
        long_call = threads.submit(busy.call, "wait")
        psutil.Process(stopped.agent()["pid"]).children()[0].send_signal(signal.SIGSTOP)
        eventually(lambda: "slow to list" in str(stopped.agent()["warnings"]))
        assert stopped.http.get("/").status_code == 200
        eventually(lambda: stopped.agent()["restarts"])
        busy.call("release")
        assert long_call.result() == {"released": True}
    assert "stopped by a signal" in stopped.log
