"""The event log and its stream, from outside."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisor.protocol.sse import EventParser
from tests.support.puppet import data, events, puppet, run, start, value
from tests.support.running import eventually, scripted


@pytest.fixture(scope="module")
def supervisor(launch_shared, server):
    return launch_shared("heartbeat = 0.05\n" + puppet(), server=server).ready()


def stream(supervisor, last=None, **params):
    headers = {} if last is None else {"last-event-id": str(last)}
    with supervisor.http.stream(
        "GET", "/_supervisor/events", params=params, headers=headers
    ) as got:
        assert got.headers["content-type"] == "text/event-stream"
        parser = EventParser(1 << 20)
        for chunk in got.iter_raw():
            for event in parser.feed(chunk):
                assert int(event.id) == json.loads(event.data)["seq"]
                yield json.loads(event.data)


def test_the_stream_has_what_the_tool_has_and_resumes_after_its_last_id(supervisor):
    started = start(supervisor, ["chatter", 30, 10, 0.002])
    first = list(stream(supervisor, limit=10, **started))
    rest = list(stream(supervisor, first[-1]["seq"], after=0, limit=22, **started))
    assert first + rest == events(supervisor, **started)
    assert list(stream(supervisor, rest[-1]["seq"], wait=0.12)) == []


def test_reading_backwards_gives_each_event_once(supervisor):
    started = start(supervisor, ["chatter", 23])
    value(supervisor, started)
    found, before = [], "latest"
    while before:
        page = supervisor.call("event_list", before=before, limit=10, **started)
        assert list(stream(supervisor, before=before, limit=10, **started)) == page["events"]
        found, before = page["events"] + found, page["next"]
    assert found == events(supervisor, **started)


@pytest.mark.parametrize(
    ("params", "headers"),
    [
        ({"before": 5, "after": 1}, {}),
        ({"after": "x"}, {}),
        ({"after": 10**9}, {}),
        ({}, {"last-event-id": "1.5"}),
        ({"conversationId": "nope"}, {}),
        ({"conversation": "main"}, {}),
    ],
)
def test_a_wrong_cursor_or_filter_is_refused(supervisor, params, headers):
    refused = supervisor.http.get("/_supervisor/events", params=params, headers=headers)
    assert (refused.status_code, refused.json()["code"]) == (400, "bad_request")


def test_the_tool_waits_for_a_first_event(supervisor):
    after = supervisor.call("event_list", after="latest")["next"]
    assert supervisor.call("event_list", after=after, wait=0.01) == {"events": [], "next": after}
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(supervisor.call, "event_list", after=after, wait=20)
        run(supervisor, ["say", "now"])
        assert waiting.result()["events"][0]["seq"] == after + 1


def test_a_reader_that_never_reads_holds_up_nobody(supervisor):
    with socket.socket() as stuck:
        stuck.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stuck.connect(("127.0.0.1", supervisor.port))
        head = "GET /_supervisor/events HTTP/1.1\r\nHost: localhost\r\nSupervisor-Token: "
        stuck.sendall(f"{head}{supervisor.token}\r\n\r\n".encode())
        assert stuck.recv(12) == b"HTTP/1.1 200"
        value(supervisor, started := start(supervisor, ["chatter", 100, 100_000]))
        assert len(list(stream(supervisor, limit=102, **started))) == 102


def test_across_a_kill_a_client_misses_nothing_and_sees_nothing_twice(launch):
    first = launch(puppet()).ready()
    start(first, ["chatter", 10**6])
    reader = stream(first)
    seen = [next(reader) for _ in range(500)]
    first.process.kill()
    reader.close()
    second = launch(puppet(), folder=first.folder).ready()
    for event in stream(second, seen[-1]["seq"]):
        seen.append(event)
        if event["kind"] == "end":
            break
    numbers = [int(event["data"]["content"]["text"]) for event in seen[1:-1]]
    assert numbers == list(range(len(numbers)))
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert "cut off" in seen[-1]["data"]["error"]


def test_a_stream_sees_the_last_work_end_and_does_not_hold_up_the_exit(launch, server):
    supervisor = launch("drain_timeout = 600\n" + puppet(), server=server).ready()
    start(supervisor, ["say", "begun"], ["gate", "go"])
    reader = stream(supervisor)
    assert [next(reader)["kind"] for _ in range(2)] == ["prompt", "update"]
    supervisor.process.terminate()
    eventually(lambda: supervisor.agent()["state"] == "draining")
    (supervisor.folder / "go").touch()
    assert [event["data"] for event in reader] == [{"state": "completed"}]
    assert supervisor.exit_code() == 0


def test_past_the_limit_the_oldest_lose_their_updates_visibly_and_keep_their_results(launch):
    supervisor = launch(puppet(history_mb=0.1)).ready()
    old, new = (start(supervisor, ["chatter", 6, 10_000]) for _ in range(2))
    value(supervisor, new)
    eventually(lambda: not events(supervisor, "update", **old))
    assert [event["kind"] for event in events(supervisor, **old)] == ["prompt", "end", "notice"]
    assert len(events(supervisor, "update", **new)) == 6
    assert value(supervisor, old) == value(supervisor, new)
    rows = supervisor.call("interaction_list")["interactions"]
    assert [row.get("pruned") for row in rows] == [None, True]

    flood = start(supervisor, ["chatter", 50, 10_000])
    assert len(value(supervisor, flood)) == 500_000
    assert data(supervisor, "notice", **flood)[0]["code"] == "too_much"


def test_updates_between_turns_are_pruned_too(launch):
    supervisor = launch(puppet(history_mb=0.1)).ready()
    run(supervisor, ["later", ["gate", "go"], ["chatter", 50, 10_000]])
    (supervisor.folder / "go").touch()
    eventually(lambda: data(supervisor, "notice") and len(events(supervisor, "update")) <= 10)


def test_our_tools_win_a_name_and_an_mcp_agents_get_a_prefix(launch):
    supervisor = launch(scripted()).ready()
    for name in ("question_list", "agent__question_list"):
        supervisor.call("add_tool", name=name)
    expected = ["agent__agent__question_list", "agent__question_list", "question_list"]

    def names(tools):
        return sorted(tool["name"] for tool in tools if "question_list" in tool["name"])

    eventually(lambda: names(supervisor.get("/capabilities")["tools"]) == expected)
    listed, page = [], supervisor.rpc("tools/list")["result"]
    while listed.extend(page["tools"]) or "nextCursor" in page:
        page = supervisor.rpc("tools/list", {"cursor": page["nextCursor"]})["result"]
    assert names(listed) == expected
    assert list(map(supervisor.call, expected)) == [{}, {}, {"questions": []}]
