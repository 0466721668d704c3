"""The app as a library."""

import subprocess
import sys

import pytest

from tests.support.running import SCRIPTED, clean_environment

pytestmark = pytest.mark.slow

EMBEDDED = f"""
import sys, threading, time, httpx, uvicorn
from supervisor import Settings, create_app

agent = {{"command": [sys.executable, {SCRIPTED!r}, "--call-early"]}}
server = uvicorn.Server(uvicorn.Config(create_app(Settings(agent=agent, log="warning")), port=0))
(thread := threading.Thread(target=server.run, daemon=True)).start()
while not server.started:
    time.sleep(0.01)
call = {{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {{"name": "state"}}}}
url = "http://%s:%d/_supervisor/mcp" % server.servers[0].sockets[0].getsockname()
answer = httpx.post(url, json=call, trust_env=False, timeout=None).json()
print(answer["result"]["structuredContent"]["early"]["flow"])
server.should_exit = True
thread.join()
"""
FAULTY = """
from supervisor.cli import main
from supervisor.features.tools.gateway import Gateway

async def fail(self):
    raise RuntimeError("planted")

Gateway.run = fail
main(["serve", "--port", "0"])
"""
WITHOUT_LIFESPAN = """
import asyncio, httpx
from supervisor import create_app

async def main():
    transport = httpx.ASGITransport(create_app())
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        asked = (client.get("/_supervisor" + path) for path in ("/status", "/readyz"))
        print(*(answer.status_code for answer in await asyncio.gather(*asked)))

asyncio.run(main())
"""
UNLOADABLE = 'import sys; sys.modules["supervisor.startup.late"] = None'


def python(code, folder):
    options = {"capture_output": True, "text": True, "timeout": 60, "env": clean_environment()}
    return subprocess.run([sys.executable, "-c", code], cwd=folder, **options)


def test_under_a_server_that_we_cannot_see_the_agent_is_still_told_our_port(tmp_path):
    done = python(EMBEDDED, tmp_path)
    assert (done.returncode, done.stdout) == (0, "agent-mcp\n"), done.stderr


def test_a_host_that_runs_no_lifespan_still_gets_answers(tmp_path):
    done = python(WITHOUT_LIFESPAN, tmp_path)
    assert done.stdout == "200 503\n", done.stderr


def test_requests_that_wait_for_the_api_are_told_if_it_cannot_load(tmp_path):
    done = python(UNLOADABLE + WITHOUT_LIFESPAN, tmp_path)
    assert done.stdout == "500 500\n", done.stderr


def test_the_modules_app_is_made_once(tmp_path):
    done = python("import supervisor.app as module; print(module.app is module.app)", tmp_path)
    assert done.stdout == "True\n", done.stderr


def test_a_fault_in_background_work_ends_the_process_as_a_failure(tmp_path):
    done = python(FAULTY, tmp_path)
    assert (done.returncode, "planted" in done.stderr) == (1, True)


def test_start_up_leaves_the_api_and_the_mcp_sdk_to_load_behind_the_listener(tmp_path):
    code = "import sys, supervisor; supervisor.create_app(); print(*sys.modules)"
    loaded = set(python(code, tmp_path).stdout.split())
    assert "supervisor.door.proxy.http" in loaded
    assert not loaded & {"mcp", "mcp_types", "supervisor.api", "supervisor.features.tools.gateway"}
