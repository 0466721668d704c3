"""The agent's states, and its processes, as seen from outside."""

import json
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.running import SCRIPTED, eventually, is_gone, scripted

pytestmark = pytest.mark.slow


@pytest.fixture
def threads():
    with ThreadPoolExecutor(32) as pool:
        yield pool


def test_while_loading_web_is_told_to_wait_and_calls_do_wait(launch, threads):
    supervisor = launch(scripted("--gated")).listening()
    call = threads.submit(supervisor.call, "echo", word="early")
    assert supervisor.agent()["state"] == "loading"
    assert supervisor.http.get("/_supervisor/healthz").status_code == 200
    assert supervisor.http.get("/_supervisor/readyz").status_code == 503
    loading = supervisor.http.get("/")
    assert (loading.status_code, loading.json()["code"]) == (503, "agent_loading")
    assert loading.headers["retry-after"] == "1"
    assert loading.headers["supervisor-waiting"] == "agent_loading"
    assert 'http-equiv="refresh"' in supervisor.http.get("/", headers={"accept": "text/html"}).text

    assert not call.done()
    (supervisor.folder / "gate").touch()
    assert call.result() == {"word": "early"}


def test_a_call_waits_only_so_long(launch):
    supervisor = launch(scripted("--gated") + "[limits]\nagent_wait = 0.1").listening()
    assert "is starting" in supervisor.refusal("echo")


def test_without_autoload_the_agent_waits_for_load(launch):
    supervisor = launch("[agent]\nautoload = false").listening()
    assert (supervisor.agent()["state"], supervisor.agent()["pid"]) == ("unloaded", None)
    assert "supervisor call load" in supervisor.refusal("interaction_start", input="hi")
    assert "load" in [tool["name"] for tool in supervisor.rpc("tools/list")["result"]["tools"]]
    assert supervisor.call("load", computerId="c", agentId="a") == {"ok": True}
    assert supervisor.call("interaction_start", input="hi") == {"interactionId": "0"}
    pid = supervisor.agent()["pid"]
    assert supervisor.call("load") == {"ok": True}
    assert supervisor.agent()["pid"] == pid


def test_the_agent_reaches_its_own_mcp_while_it_loads(launch, server):
    early = launch(scripted("--call-early"), server=server).ready().call("state")["early"]
    assert early["flow"] == "agent-mcp"
    assert not {"halt", "load", "echo"} & {tool["name"] for tool in early["result"]["tools"]}


def test_the_environment_is_a_short_list(launch, tmp_path):
    settings = scripted() + f'cwd = "{tmp_path}"\nenv = {{ A = 1 }}\npass_env = ["WANTED"]'
    state = launch(settings, env={"WANTED": "yes", "API_KEY": "no"}).ready().call("state")
    assert (state["env"]["A"], state["env"]["WANTED"], state["cwd"]) == ("1", "yes", str(tmp_path))
    assert "API_KEY" not in state["env"]


def test_a_death_between_calls_is_followed_by_a_restart(launch):
    supervisor = launch(scripted()).ready()
    first = supervisor.agent()["pid"]
    psutil.Process(first).kill()
    eventually(lambda: supervisor.agent()["pid"] != first)
    assert supervisor.call("echo", n=1) == {"n": 1}
    assert supervisor.agent()["restarts"] == 1


@pytest.mark.parametrize("detached", [False, True])
def test_a_death_fails_open_calls_though_a_grandchild_holds_stdout(launch, threads, detached):
    supervisor = launch(scripted()).ready()
    grandchild = psutil.Process(supervisor.call("spawn", detached=detached)["pid"])
    bystander = threads.submit(supervisor.refusal, "wait")
    eventually(lambda: supervisor.call("state")["waiting"])
    assert "exited with status 7" in supervisor.refusal("die")
    assert "exited with status 7" in bystander.result()
    assert supervisor.call("echo", n=2) == {"n": 2}
    assert is_gone(grandchild)


@pytest.mark.parametrize("signal", ["terminate", "kill"])
def test_no_process_is_left_behind_a_shell_that_ignores_sigterm(launch, signal):
    line = shlex.join([sys.executable, "-S", SCRIPTED, "--stubborn"]) + "; true"
    supervisor = launch(f"[agent]\ncommand = {json.dumps(['sh', '-c', line])}").ready()
    supervisor.call("spawn")
    supervisor.call("spawn", detached=True)
    family = supervisor.inspect.children(recursive=True)
    assert len(family) >= 5
    getattr(supervisor.process, signal)()
    eventually(lambda: all(map(is_gone, family)))


def test_a_crash_loop_shows_as_failed_and_is_still_retried(launch):
    supervisor = launch(scripted("--crash")).listening()
    agent = eventually(
        lambda: (a := supervisor.agent())["state"] == "failed" and not a["pid"] and a
    )
    assert "status 1" in agent["error"]
    assert "cannot find my config" in agent["error"]
    assert supervisor.http.get("/").json()["code"] == "agent_failed"
    (supervisor.folder / "gate").touch()
    eventually(lambda: supervisor.agent()["state"] == "ready")
    assert supervisor.agent()["error"] is None


def test_a_missing_command_is_named(launch):
    supervisor = launch(env={"SUPERVISOR_AGENT": "no-such-agent --flag"}).listening()
    eventually(lambda: supervisor.agent()["state"] == "failed")
    assert "no-such-agent" in supervisor.agent()["error"]
    page = supervisor.http.get("/")
    assert page.status_code == 503
    assert "no-such-agent" in page.json()["detail"]
    assert "no-such-agent" in supervisor.refusal("anything")


def test_a_program_that_is_no_mcp_server_is_given_up_on(launch):
    supervisor = launch('[agent]\ncommand = "sleep 600"\nstart_timeout = 0.1').listening()
    assert "an MCP server" in eventually(lambda: supervisor.agent()["error"])


def test_an_old_server_that_dies_of_the_2026_greeting_is_greeted_the_old_way(launch):
    assert launch(scripted("--dies-of-probe")).ready().call("echo", n=3) == {"n": 3}


def test_a_third_party_server_is_an_agent_without_views(launch):
    supervisor = launch(env={"SUPERVISOR_AGENT": "mcp-server-time"}).ready()
    result = supervisor.result("get_current_time", timezone="Asia/Tokyo")
    assert "+09:00" in result["content"][0]["text"]
    assert "no views" in supervisor.agent()["warnings"][0]
    assert supervisor.http.get("/").json()["code"] == "no_view"


def test_an_agent_that_closes_its_stdin_is_restarted(launch):
    supervisor = launch(scripted()).ready()
    supervisor.call("go_deaf")
    supervisor.result("echo")  # its last read returns this, and then the pipe has no reader
    eventually(lambda: supervisor.result("echo") and supervisor.agent()["restarts"])


def test_a_restart_works_on_asyncios_own_loop_too(launch):
    supervisor = launch(
        scripted(), server="uvicorn", arguments=["--port", "0", "--loop", "asyncio"]
    )
    supervisor.ready().refusal("die")
    assert supervisor.call("echo", n=1) == {"n": 1}
