import json
import random

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.support.running import PATIENCE, eventually, scripted
from tests.support.websocket_view import WebSocketView

MIB = 1024 * 1024


@pytest.fixture
def view(closing):
    return closing(WebSocketView())


def closure(socket):
    with pytest.raises(ConnectionClosed) as closed:
        socket.recv(PATIENCE)
    return closed.value.rcvd and (closed.value.rcvd.code, closed.value.rcvd.reason)


def test_the_handshake_is_the_views_own(proxy, view):
    with view.connect(
        proxy, "/a%2Fb?key=s3cret", {"Cookie": "c=1"}, subprotocols=["a", "b"]
    ) as socket:
        assert socket.subprotocol == "b"
        assert socket.response.headers["set-cookie"] == "w=1"
        assert socket.response.headers["supervisor-flow"] == "web"
    seen = view.requests[0]
    assert (seen.path, seen.headers["cookie"]) == ("/a%2Fb?key=s3cret", "c=1")
    assert seen.headers["host"] == f"localhost:{view.port}"
    eventually(lambda: f"port={view.port} status=101" in proxy.log)
    assert "s3cret" not in proxy.log


def test_messages_keep_their_type_and_content(proxy, view):
    big = random.Random(1).randbytes(11 * MIB)
    with view.connect(proxy, "/greet", compression=None) as socket:
        assert socket.recv(PATIENCE) == "welcome"
        for message in ("héllo", b"\x00\xff", "", b"", big):
            socket.send(message)
            assert socket.recv(PATIENCE) == message
        socket.send(["frag", "ments"])
        assert socket.recv(PATIENCE) == "fragments"
        assert socket.ping().wait(PATIENCE)


def test_a_close_keeps_its_code_and_reason_both_ways(proxy, view):
    with view.connect(proxy) as socket:
        socket.close(4002, "bye")
    assert eventually(lambda: view.closes) == [(4002, "bye")]
    with view.connect(proxy) as socket:
        socket.send("close")
        assert closure(socket) == (4001, "as asked")


def test_a_crash_is_not_made_to_look_like_a_close(proxy, view):
    with view.connect(proxy) as socket:
        socket.send("crash")
        assert closure(socket) is None


def test_a_client_that_vanishes_closes_the_views_end(proxy, view):
    with view.connect(proxy) as socket:
        socket.close_socket()
    eventually(lambda: view.closes)


def test_the_views_refusal_is_the_clients(proxy, view):
    with pytest.raises(InvalidStatus) as refused, view.connect(proxy, "/private"):
        pass
    assert (refused.value.response.status_code, refused.value.response.body) == (
        401,
        b"Log in first.",
    )


@pytest.mark.parametrize(
    ("headers", "status", "flow"),
    [
        ({"Origin": "https://evil.test"}, 403, "web"),
        ({"Origin": "http://127.0.0.1:1"}, 403, "web"),
        ({"Fly-Forwarded-Port": "1"}, 502, "web"),
        ({"Fly-Forwarded-Port": "442"}, 405, "supervisor-mcp"),
    ],
)
def test_our_refusals_are_problems_too(proxy, view, headers, status, flow):
    with pytest.raises(InvalidStatus) as refused, view.connect(proxy, headers=headers):
        pass
    response = refused.value.response
    assert (json.loads(response.body)["status"], response.headers["supervisor-flow"]) == (
        status,
        flow,
    )
    assert view.requests == []


def test_an_allowed_origin_arrives_as_it_is(proxy, view):
    with view.connect(proxy, origin="https://friend.test"):
        assert view.requests[0].headers["origin"] == "https://friend.test"


def test_a_message_may_reach_the_limit_and_not_pass_it_either_way(launch, server, view):
    proxy = launch(scripted() + "[limits]\nwebsocket_message = 1000", server=server).ready()
    with view.connect(proxy, compression=None) as socket:
        socket.send(b"x" * 1000)
        assert socket.recv(PATIENCE) == b"x" * 1000
        socket.send(b"x" * 1001)
        assert closure(socket)[0] == 1009
    with view.connect(proxy, compression=None) as socket:
        socket.send("double")
        socket.send(b"x" * 501)
        assert closure(socket)[0] == 1009


def test_shutting_down_closes_both_ends_with_1012(launch, server, view):
    proxy = launch(server=server).ready()
    with view.connect(proxy) as socket:
        proxy.process.terminate()
        assert closure(socket)[0] == 1012
    assert eventually(lambda: view.closes)[0][0] == 1012
    assert proxy.exit_code() == 0
