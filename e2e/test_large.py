"""Limits whose real values take too much time and memory for the quick tests."""

import pytest
from websockets.exceptions import ConnectionClosed

from supervisor.settings.model import DEFAULT_LIMITS
from tests.support.running import scripted
from tests.support.websocket_view import WebSocketView
from tests.support.wire import Wire, request


def test_a_websocket_message_at_the_limit_and_past_it(launch, server, closing):
    message = bytes(DEFAULT_LIMITS.websocket_message)
    with closing(WebSocketView()).connect(
        launch(server=server).ready(), compression=None
    ) as socket:
        socket.send(message)
        assert socket.recv(60) == message
        # Only a header that promises one byte more, so that the answer is not lost in a reset.
        socket.socket.sendall(b"\x82\xff" + (len(message) + 1).to_bytes(8) + bytes(4))
        with pytest.raises(ConnectionClosed) as closed:
            socket.recv(60)
    assert closed.value.rcvd.code == 1009


def test_an_mcp_request_at_the_limit_and_past_it(launch, server):
    port, post = launch(server=server).ready().port, b"POST / HTTP/1.1"
    ping = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'.ljust(DEFAULT_LIMITS.mcp_request)
    with Wire.to(port) as client:
        assert client.ask(request(442, line=post, body=ping)).status == 200
        refused = client.ask(request(442, b"Content-Length: %d" % (len(ping) + 1), line=post))
    assert (refused.status, b"mcp_request" in refused.body) == (413, True)


def test_an_mcp_result_just_under_the_limit_and_past_it(launch):
    supervisor, limit = launch(scripted()).ready(), DEFAULT_LIMITS.mcp_result
    assert len(supervisor.call("big", size=limit - 100)["text"]) == limit - 100
    assert "mcp_result" in supervisor.refusal("big", size=limit)


def test_21_mb_of_small_rows_pass_to_the_agent_and_back(launch):
    supervisor = launch(scripted()).ready()
    supervisor.http.timeout = 300
    table = supervisor.call("rows", count=500_000)
    assert table["rows"][-1]["id"] == 499_999
    assert supervisor.call("echo", **table) == table
