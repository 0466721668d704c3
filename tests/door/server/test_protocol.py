"""What `supervisor serve` decides, and plain uvicorn cannot."""

import socket
import struct

import pytest

from tests.support.running import eventually, scripted
from tests.support.wire import Recorder, View, Wire, request, response


@pytest.fixture(scope="module")
def proxy(launch_shared):
    return launch_shared(scripted() + "[limits]\nclient_timeout = 1.5").ready()


@pytest.fixture
def client(proxy):
    with Wire.to(proxy.port) as wire:
        yield wire


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01\x02\x00", 400),
        (b"GET / HTTP/1.1\r\nBad Name: x\r\n\r\n", 400),
        (b"CONNECT example.test:443 HTTP/1.1\r\nHost: localhost\r\n\r\n", 405),
        (b"GET / HTTP/1.1\r\nHost: loc", 408),
        pytest.param(b"GET / HTTP/1.1\r\nX: " + b"x" * 1_000_000, 431, id="endless header"),
        pytest.param(b"GET /" + b"x" * 1_000_000, 431, id="endless target"),
    ],
)
def test_an_unreadable_request_gets_a_stamped_problem_and_a_close(client, sent, status):
    answer = client.ask(sent)
    assert (answer.status, answer.get("supervisor-flow")) == (status, b"web")
    assert answer.get("content-type") == b"application/problem+json"
    assert client.until_closed() == b""


def test_a_silent_client_is_dropped(client):
    assert client.until_closed() == b""


@pytest.mark.parametrize("port", [442, None])
def test_a_malformed_chunk_is_a_400_and_no_request_for_the_view(client, closing, port):
    view = closing(Recorder())
    head = request(port or view.port, b"Transfer-Encoding: chunked", line=b"POST / HTTP/1.1")
    assert client.ask(head + b"2\r\nok\r\nzz\r\n").code == "bad_request"
    assert view.requests == []


def test_trailers_do_not_become_headers(client, closing):
    view = closing(Recorder())
    client.ask(request(view.port, b"Transfer-Encoding: chunked") + b"0\r\nX-Late: 1\r\n\r\n")
    assert view.requests[0].get("x-late") is None


def test_an_offer_of_http2_is_ignored_and_the_body_kept(client, closing):
    view = closing(Recorder())
    offer = [b"Connection: Upgrade, HTTP2-Settings", b"Upgrade: h2c", b"HTTP2-Settings: AA"]
    for _ in range(2):
        assert (
            client.ask(request(view.port, *offer, line=b"POST / HTTP/1.1", body=b"hi")).body
            == b"ok"
        )
    assert [(r.body, r.get("upgrade")) for r in view.requests] == [(b"hi", None)] * 2


def test_an_http_1_0_client_gets_no_chunks(client, closing):
    view = closing(
        Recorder(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n")
    )
    answer = client.ask(request(view.port, line=b"GET /? HTTP/1.0"))
    assert (answer.body, answer.get("transfer-encoding")) == (b"a", None)
    assert view.requests[0].line == b"GET /? HTTP/1.1"


def test_any_number_of_ignored_offers_in_one_write(client):
    client.send(
        request(442, b"Connection: Upgrade", b"Upgrade: h2c", line=b"GET /ping HTTP/1.1") * 1200
    )
    assert {client.read().body for _ in range(1200)} == {b"pong"}


def test_a_client_that_gives_up_on_an_upload_that_the_view_never_reads_frees_it(
    proxy, client, closing
):
    deaf = closing(socket.create_server(("127.0.0.1", 0)))
    port = deaf.getsockname()[1]
    client.send(request(port, b"Content-Length: 100000000", line=b"POST / HTTP/1.1"))
    client.sock.settimeout(0.3)
    with pytest.raises(TimeoutError):
        client.send(bytes(100_000_000))
    client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()
    eventually(lambda: f"port={port} status=499" in proxy.log)


@pytest.mark.parametrize("times", [1, 2])
def test_white_space_around_a_value_is_dropped_and_no_other_byte(client, closing, times):
    lines = []

    def serve(wire):
        lines.extend(iter(wire.line, b""))
        wire.send(response())

    client.ask(request(closing(View(serve)).port, *[b"X-Note: \t a\x85\xa0 \t"] * times))
    assert lines.count(b"x-note: a\x85\xa0") == times


@pytest.mark.parametrize("byte", [b"\0", b"\v", b"\f"])
def test_a_control_character_in_a_value_is_refused(client, byte):
    assert client.ask(request(None, b"X-Note: a" + byte)).status == 400
