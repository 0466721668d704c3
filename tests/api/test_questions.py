"""An agent's requests for input reach their own client, whatever other clients do."""

import json

import pytest

from supervisor.api.mcp.transport import MAX_BYTES, Outbox
from tests.support.running import eventually, scripted
from tests.support.wire import Wire, request

META = "io.modelcontextprotocol/"


@pytest.fixture
def supervisor(launch):
    return launch("drain_timeout = 0.1\n" + scripted()).ready()


def question(text):
    params = {"message": text, "requestedSchema": {"type": "object", "properties": {}}}
    return {"id": text, "method": "elicitation/create", "params": params}


def modern_call(supervisor, tool, arguments, **more):
    meta = {
        META + "protocolVersion": "2026-07-28",
        META + "clientCapabilities": {"elicitation": {}},
    }
    headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": tool}
    params = {"name": tool, "arguments": arguments, "_meta": meta, **more}
    return supervisor.rpc("tools/call", params, headers)["result"]


def test_a_client_that_never_answers_holds_up_nobody(supervisor):
    for text in ("never answered", "nor is this", "answered"):
        asked = modern_call(supervisor, "speak", {"message": question(text)})
        assert asked["inputRequests"]["input"]["params"]["message"] == text
    answer = {"action": "decline"}
    more = {"requestState": asked["requestState"], "inputResponses": {"input": answer}}
    result = modern_call(supervisor, "speak", {}, **more)
    assert result["structuredContent"]["answer"]["result"] == answer


def test_the_oldest_unanswered_question_gives_way_and_its_asker_is_told(supervisor):
    first, *_ = (
        modern_call(supervisor, "speak", {"message": question(str(n))}) for n in range(101)
    )
    (told,) = eventually(lambda: supervisor.call("state")["answered"])
    assert (told["id"], told["error"]["message"]) == ("0", "The client did not answer.")
    with pytest.raises(KeyError, match="result"):
        modern_call(supervisor, "speak", {}, requestState=first["requestState"])


def test_a_call_whose_question_was_withdrawn_may_be_the_one_that_asks_next(supervisor):
    modern_call(supervisor, "speak", {"message": question("withdrawn")})
    withdrawal = {"method": "notifications/cancelled", "params": {"requestId": "withdrawn"}}
    supervisor.call("speak", message=withdrawal)
    asked = modern_call(supervisor, "speak", {"message": question("whose?")})
    assert "cannot be tied" in asked["structuredContent"]["answer"]["error"]["message"]


def test_a_question_outlasts_a_flood_of_progress_to_a_client_that_does_not_read(supervisor):
    params = {"name": "ask_in_flood", "arguments": {"message": question("still there")}}
    params["_meta"] = {"progressToken": 1}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    with Wire.to(supervisor.port) as wire:
        accept = b"Accept: text/event-stream"
        wire.send(request(442, accept, line=b"POST / HTTP/1.1", body=body.encode()))
        eventually(lambda: (supervisor.folder / "flooded").exists())
        stream = wire.read().body
    assert b"still there" in stream
    assert 0 < stream.count(b"notifications/progress") < 600


def test_an_outbox_drops_only_the_oldest_expendable_events():
    outbox, half = Outbox(), b"x" * (MAX_BYTES // 2)
    outbox.add_expendable(b"1" + half)
    assert outbox.add_essential(b"2")
    outbox.add_expendable(b"3" + half)
    outbox.add_expendable(b"4" + half)
    assert ([outbox.take()[:1] for _ in range(3)], bool(outbox)) == ([b"2", b"3", b"4"], False)


def test_an_outbox_refuses_essential_events_past_its_limit():
    outbox = Outbox()
    assert [outbox.add_essential(b"x" * MAX_BYTES) for _ in range(3)] == [True, True, False]
    outbox.take()
    assert outbox.add_essential(b"x")
