import httpx
import pytest


@pytest.fixture(scope="module")
def demo(launch_shared):
    return launch_shared().ready()


def state(demo, interaction):
    return demo.call("interaction_status", **interaction)["state"]


def test_a_finished_interaction_cannot_be_cancelled(demo):
    done = demo.call("interaction_start", input="héllo \U0001f600", agentId="@self")
    assert demo.call("interaction_await", **done) == {"value": "héllo \U0001f600"}
    assert demo.call("interaction_cancel", **done) == {"cancelled": False, "wasActive": False}
    assert state(demo, done) == "completed"


def test_giving_up_on_an_await_leaves_the_interaction_running_until_cancelled(demo):
    asleep = demo.call("interaction_start", input="sleep 300")
    params = {"name": "interaction_await", "arguments": asleep}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    with pytest.raises(httpx.ReadTimeout):
        demo.http.post("/_supervisor/mcp", json=message, timeout=0.2)
    assert state(demo, asleep) == "pending"
    assert demo.call("interaction_cancel", **asleep) == {"cancelled": True, "wasActive": True}
    assert state(demo, asleep) == "cancelled"
    assert "cancelled" in demo.refusal("interaction_await", **asleep)


def test_error_fails_the_start_and_reject_the_await(demo):
    assert "error" in demo.refusal("interaction_start", input="error")
    doomed = demo.call("interaction_start", input="reject")
    assert "reject" in demo.refusal("interaction_await", **doomed)
    assert state(demo, doomed) == "rejected"


@pytest.mark.parametrize(
    ("tool", "arguments", "named"),
    [
        ("interaction_await", {"interactionId": "999"}, "999"),
        ("interaction_status", {"interactionId": 0}, "interactionId"),
        ("interaction_start", {}, "input"),
        ("interaction_start", {"input": "x", "inptu": "x"}, "inptu"),
        ("interaction_views", {"agentId": "other"}, "agentId"),
        ("load", {"agentId": 5}, "agentId"),
        ("halt", {"now": True}, "now"),
    ],
)
def test_wrong_arguments_are_named(demo, tool, arguments, named):
    assert named in demo.refusal(tool, **arguments)
