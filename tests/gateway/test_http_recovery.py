"""The requests that go before a call, the listing and the ping, must not cost the call."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.http_tools import JSON, HttpTools, answer, reply
from tests.support.running import PATIENCE, eventually
from tests.support.toolbox import NO_AGENT, entry, tool

HELLO = {"text": "hello"}
NAMES = ("deaf", "lax", "failing", "slow")


@pytest.fixture(scope="module")
def servers():
    made = {name: HttpTools() for name in NAMES} | {"metered": HttpTools(modern=True)}
    yield made
    for each in made.values():
        each.close()


@pytest.fixture(scope="module")
def gateway(launch_shared, servers):
    entries = (entry(name, url=each.url, read=["*"]) for name, each in servers.items())
    return launch_shared(NO_AGENT + "".join(entries)).listening()


@pytest.fixture(scope="module")
def shared_relisting(launch_shared):
    server = HttpTools()
    settings = NO_AGENT + "[discovery]\nttl = 0.000001\n" + entry("a", url=server.url, read=["*"])
    yield launch_shared(settings).listening(), server
    server.close()


@pytest.fixture
def relisting(shared_relisting):
    """A server, and a gateway that lists it before each call, as it does for a slow agent."""
    shared_relisting[1].reset()
    return shared_relisting


def result(value):
    return lambda wire, message: wire.send(reply(200, answer(message, value), JSON))


def test_a_restart_that_a_listing_finds_costs_no_call(relisting):
    gateway, server = relisting
    for _ in range(5):  # So many short sessions make the gateway pause before it connects.
        assert gateway.use("a__echo", HELLO) == HELLO
        server.session += 1


@pytest.mark.parametrize("failure", [reply(502), b""], ids=["refused", "dropped"])
def test_one_failed_listing_costs_no_call(relisting, failure):
    gateway, server = relisting
    gateway.use("a__echo")

    def fail_once(wire, message):
        server.instead.clear()
        wire.send(failure)

    server.instead["tools/list"] = fail_once
    assert (gateway.use("a__echo", HELLO), server.instead) == (HELLO, {})


def test_a_server_that_ignores_pings_is_sent_only_one(gateway, servers):
    deaf = servers["deaf"]
    deaf.instead["ping"] = lambda wire, message: wire.until_closed()
    deaf.instead["notifications/cancelled"] = deaf.instead["ping"]
    assert [gateway.use("deaf__echo", HELLO) for _ in range(3)] == [HELLO] * 3
    assert deaf.methods.count("ping") <= 1


@pytest.mark.parametrize("no_answer", [b"", reply(202), reply(500)], ids=["dropped", "202", "500"])
def test_a_restart_is_found_though_pings_fail(gateway, servers, no_answer):
    failing = servers["failing"]
    gateway.use("failing__echo")
    failing.instead["ping"] = no_answer
    failing.session += 1
    assert gateway.use("failing__echo", HELLO) == HELLO


def test_a_server_that_answers_anyones_ping_is_rejoined_after_a_refused_call(gateway, servers):
    lax = servers["lax"]
    lax.instead["ping"] = result({})
    gateway.use("lax__echo")
    lax.session += 1
    gateway.use("lax__echo")
    assert gateway.use("lax__echo", HELLO) == HELLO


def test_a_call_leaves_a_session_that_ends_while_its_ping_is_answered(gateway, servers):
    slow, may_answer = servers["slow"], threading.Event()

    def on_ping(wire, message):
        slow.instead.clear()
        may_answer.wait(PATIENCE)
        result({})(wire, message)

    gateway.use("slow__echo")
    slow.instead["ping"] = on_ping
    with ThreadPoolExecutor() as pool:
        early = pool.submit(gateway.use, "slow__echo", HELLO)
        eventually(lambda: not slow.instead or early.done())
        slow.session += 1
        gateway.use("slow__echo")
        may_answer.set()
    calls = [request for request in slow.requests if b"tools/call" in request.body]
    assert [call.get("mcp-session-id") is None for call in calls] == [False] * 3


def test_a_rate_limit_is_spent_on_calls_alone(gateway, servers):
    metered = servers["metered"]
    metered.instead["tools/call"] = reply(429)
    gateway.use("metered__echo")
    metered.instead.clear()
    before = metered.methods.count("server/discover")
    assert gateway.use("metered__echo", HELLO) == HELLO
    assert metered.methods.count("server/discover") == before

    metered.path += b"/"
    gateway.use("metered__echo")
    assert gateway.use("metered__echo", HELLO) == HELLO


def test_a_refusal_of_an_empty_cursor_ends_the_list_and_not_the_session(relisting):
    gateway, server = relisting

    def on_list(wire, message):
        if "cursor" not in message["params"]:
            return result({"tools": [tool("echo")], "nextCursor": ""})(wire, message)
        error = {"id": message["id"], "error": {"code": -32602, "message": "Invalid cursor"}}
        return wire.send(reply(400, json.dumps(error).encode(), JSON))

    server.instead["tools/list"] = on_list
    assert gateway.use("a__echo", HELLO) == HELLO
