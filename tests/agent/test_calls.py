"""Many callers share one child."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.running import eventually, scripted
from tests.support.wire import Wire, request

HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}


@pytest.fixture(scope="module")
def supervisor(launch_shared, server):
    settings = "heartbeat = 0.05\n" + scripted() + "[limits]\nmcp_result = 12_000_000"
    return launch_shared(settings, server=server).ready()


def post(tool, accept, **params):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, **params}}
    return request(
        442, b"Accept: " + accept, line=b"POST / HTTP/1.1", body=json.dumps(call).encode()
    )


def test_noise_is_logged_and_skipped(supervisor):
    assert supervisor.call("noise") == {"survived": True}
    assert supervisor.call("echo", n=1) == {"n": 1}
    eventually(lambda: "\\x1b[2Jforged" in supervisor.log)
    assert "Server v1 ready!" in supervisor.log
    assert supervisor.agent()["restarts"] == 0


def test_a_result_that_is_not_mcp_is_an_error_for_its_caller(supervisor):
    answer = supervisor.rpc("tools/call", {"name": "echo", "arguments": {"raw": {"content": 1}}})
    assert "not valid MCP" in answer["error"]["message"]


def test_half_a_character_costs_no_result(supervisor):
    assert supervisor.call("half") == {"text": "cut \ufffd"}


def test_ten_megabytes_on_one_line_arrive_whole(supervisor):
    assert supervisor.call("big", size=10_000_000) == {"text": "x" * 10_000_000}


def test_a_result_over_the_limit_fails_its_call_alone(supervisor):
    assert "[limits] mcp_result" in supervisor.refusal("big", size=12_000_000)
    assert supervisor.call("echo", n=1) == {"n": 1}
    assert supervisor.agent()["restarts"] == 0


def test_clients_share_one_handshake_and_one_id_but_no_answer(supervisor):
    def client(n):
        assert supervisor.rpc("initialize", HELLO)["result"]["protocolVersion"] == "2025-11-25"
        return supervisor.call("echo", n=n)["n"]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(client, range(64))) == list(range(64))
    assert supervisor.call("state")["handshakes"] == 1


def test_progress_comes_back_under_the_callers_token(supervisor):
    params = {"arguments": {"steps": ["a", "b"]}, "_meta": {"progressToken": "mine"}}
    with Wire.to(supervisor.port) as client:
        body = client.ask(post("progress", b"application/json, text/event-stream", **params)).body
    *notes, answer = (json.loads(x[5:]) for x in body.splitlines() if x.startswith(b"data:"))
    assert [(n["params"]["progressToken"], n["params"]["message"]) for n in notes] == [
        ("mine", "a"),
        ("mine", "b"),
    ]
    assert answer["id"] == 1


def test_every_page_of_tools_is_known_and_changes_are_followed(supervisor):
    def known():
        return {tool["name"] for tool in supervisor.get("/capabilities")["tools"]}

    supervisor.call("add_tool", name="newcomer")
    eventually(lambda: {"newcomer", "echo", "ask_supervisor", "halt"} <= known())


def test_leaving_cancels_a_call_and_staying_brings_heartbeats_and_the_answer(supervisor):
    with Wire.to(supervisor.port) as quitter:
        quitter.send(post("wait", b"text/event-stream"))
        assert quitter.head().get("content-type") == b"text/event-stream"
        assert quitter.chunk().startswith(b":")
    state = eventually(lambda: (state := supervisor.call("state"))["cancelled"] and state)
    assert state["cancelled"] == state["waiting"]

    with Wire.to(supervisor.port) as patient:
        patient.send(post("wait", b"*/*"))
        assert patient.head().get("content-type") == b"application/json"
        assert [patient.chunk() for _ in range(3)] == [b"\n"] * 3
        supervisor.call("release")
        answer = json.loads(b"".join(iter(patient.chunk, b"")))
    assert answer["result"]["structuredContent"] == {"released": True}
