"""Connections to views are reused, and never at another client's cost."""

import pytest

from tests.support.running import eventually
from tests.support.wire import Recorder, View, Wire, request, response


def test_clients_share_a_connection_until_it_has_idled(proxy, closing):
    view = closing(Recorder())
    for _ in range(5):
        with Wire.to(proxy.port) as client:
            client.ask(request(view.port))
    assert view.connections == 1
    eventually(lambda: not view.open)


@pytest.mark.parametrize(
    ("line", "body", "status", "arrivals"),
    [(b"GET", None, 200, 2), (b"POST", b"pay", 502, 1), (b"POST", None, 502, 1)],
)
def test_only_a_read_is_retried_when_the_view_closes_a_pooled_connection(
    client, closing, line, body, status, arrivals
):
    seen = []

    def serve_one_then_hang_up(wire):
        seen.append(wire.read().line)
        wire.send(response())
        seen.append(wire.read().line)

    view = closing(View(serve_one_then_hang_up))
    client.ask(request(view.port))
    line += b" /again HTTP/1.1"
    assert client.ask(request(view.port, line=line, body=body)).status == status
    assert seen.count(line) == arrivals


@pytest.mark.parametrize(
    "sent",
    [
        response(b"mine") + response(b"stray"),
        response(b"mine") + b"HTTP/1.1 200 OK\r\n",
        response(b"mine") + b"junk",
    ],
)
def test_what_follows_a_response_reaches_nobody(client, closing, sent):
    view = closing(Recorder(sent))
    assert [client.ask(request(view.port)).body for _ in range(3)] == [b"mine"] * 3


def test_a_request_hidden_in_a_body_that_the_view_ignores_answers_nobody(client, closing):
    def ignore_bodies(wire):
        pending = []
        while True:  # answers the hidden request only when the next real one comes
            pending.append(wire.head().line)
            if b"hidden" not in pending[-1]:
                wire.send(response(pending.pop(0)))

    port = closing(View(ignore_bodies)).port
    client.ask(request(port, body=b"GET /hidden HTTP/1.1\r\n\r\n"))
    assert client.ask(request(port, line=b"GET /next HTTP/1.1")).body == b"GET /next HTTP/1.1"


@pytest.mark.parametrize(
    "framing",
    [
        [b"Content-Length: 5", b"Transfer-Encoding: chunked"],
        [b"Transfer-Encoding: chunked", b"Content-Length: 5"],
        [b"Content-Length: 5", b"Content-Length: 6"],
        [b"Content-Length: 5", b"Content-Length: 5"],
        [b"Content-Length: +5"],
        [b"Content-Length : 5"],
        [b"Transfer-Encoding: gzip, chunked"],
        [b"Transfer-Encoding: chunked", b"Transfer-Encoding: chunked"],
        [b"Transfer-Encoding: identity"],
        [b"X: a\r\n Content-Length: 5"],
        [b"Host: second"],
    ],
)
def test_ambiguous_framing_reaches_no_view(client, closing, framing):
    view = closing(Recorder())
    sent = request(view.port, *framing, line=b"POST / HTTP/1.1") + b"0\r\n\r\n"
    assert client.ask(sent).status == 400
    assert view.requests == []


def test_a_length_cannot_be_talked_away_as_hop_by_hop(client, closing):
    view = closing(Recorder())
    client.ask(request(view.port, b"Connection: content-length, host", body=b"abc"))
    assert (view.requests[0].body, view.requests[0].get("host")[:9]) == (b"abc", b"localhost")
