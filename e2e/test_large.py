"""A limit whose real value takes too much time and memory for the quick tests."""

import pytest
from websockets.exceptions import ConnectionClosed

from supervisor.settings.model import DEFAULT_LIMITS
from tests.support.websocket_view import WebSocketView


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
