"""The main job, alike under both servers."""

import signal

import psutil
import pytest

from tests.support.running import eventually, is_gone


def test_from_no_view_to_a_proxied_view(launch, server):
    supervisor = launch(server=server).ready()
    assert supervisor.call("interaction_start", input="hello world") == {"interactionId": "0"}
    assert supervisor.call("interaction_await", interactionId="0") == {"value": "hello world"}
    nothing = supervisor.http.get("/")
    assert (nothing.status_code, nothing.json()["code"]) == (503, "no_view")
    assert nothing.headers["supervisor-flow"] == "web"

    supervisor.call("interaction_start", input="serve demo")
    page = supervisor.http.get("/?secret=hunter2").json()
    port = page["view"]["port"]
    assert (page["interactionId"], page["agentId"], page["input"]) == ("1", "@self", "serve demo")
    assert page["views"] == [page["view"]] == supervisor.get("/status")["views"]
    assert supervisor.http.get("/any", headers={"Fly-Forwarded-Port": str(port)}).json() == page
    eventually(lambda: supervisor.log.count(f"proxying web request for port {port}") == 2)
    assert f"flow=web port={port} status=200 time=" in supervisor.log
    assert "hunter2" not in supervisor.log

    supervisor.call("interaction_start", input="serve second")
    assert supervisor.http.post("/", content=b"x").json()["view"]["port"] == port


@pytest.mark.parametrize("how", ["halt", signal.SIGTERM, signal.SIGINT])
def test_every_way_to_stop_exits_0_and_leaves_no_process(launch, server, how):
    supervisor = launch(server=server).ready()
    children = supervisor.inspect.children(recursive=True)
    assert psutil.Process(supervisor.agent()["pid"]) in children
    if how == "halt":
        assert supervisor.call("halt") == {"ok": True}
    else:
        supervisor.inspect.send_signal(how)
    assert supervisor.exit_code() == 0
    assert all(map(is_gone, children))


def test_nothing_is_written_until_it_is_needed(launch):
    supervisor = launch().ready()
    assert {path.name for path in supervisor.folder.iterdir()} == {"log", "supervisor.toml"}
