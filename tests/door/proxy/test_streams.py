"""Bodies pass as they come, at the reader's pace."""

import contextlib
import hashlib
import threading

import pytest

from tests.support.running import eventually
from tests.support.wire import Broken, View, Wire, request, response

CHUNKED = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)
MIB = 1024 * 1024


def then_silence(data):
    def serve(wire):
        wire.head()
        wire.send(data)
        wire.until_closed()

    return View(serve)


def stalled(measure):
    """Wait until `measure` has stopped growing."""
    history = []
    eventually(
        lambda: history.append(measure()) or (len(history) > 6 and history[-6] == history[-1])
    )
    return history[-1]


def test_headers_pass_before_any_body(client, closing):
    client.send(request(closing(then_silence(CHUNKED)).port))
    assert client.head().status == 200


def test_two_hundred_silent_streams_each_deliver_their_event_and_end_with_their_client(
    proxy, closing
):
    view = closing(then_silence(CHUNKED + b"9\r\ndata: 1\n\n\r\n"))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Wire.to(proxy.port)) for _ in range(200)]
        for client in clients:
            client.send(request(view.port))
        assert {(c.head().status, c.chunk()) for c in clients} == {(200, b"data: 1\n\n")}
        assert len(view.open) == 200
    eventually(lambda: not view.open)


@pytest.mark.parametrize("rest", [[], [b"Content-Length: 100"]])
def test_a_client_that_leaves_before_any_answer_closes_the_views_connection(client, closing, rest):
    view = closing(then_silence(b""))
    client.send(request(view.port, *rest))
    eventually(lambda: view.open)
    client.close()
    eventually(lambda: not view.open)


def test_a_stalled_client_stalls_the_view_and_then_gets_all_300_mb(proxy, client, closing):
    sent = []

    def serve(wire):
        wire.head()
        wire.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (300 * MIB))
        for n in range(300):
            wire.send(bytes([n % 256]) * MIB)
            sent.append(n)

    before = proxy.inspect.memory_info().rss
    client.send(request(closing(View(serve)).port))
    client.head()
    assert stalled(lambda: len(sent)) < 100
    assert all(client.exactly(MIB) == bytes([n % 256]) * MIB for n in range(300))
    assert proxy.inspect.memory_info().rss - before < 30 * MIB


def test_a_stalled_view_stalls_a_chunked_upload_and_then_gets_all_of_it(proxy, client, closing):
    reading, sent, ours = threading.Event(), [], hashlib.sha1()

    def serve(wire):
        wire.head()
        reading.wait()
        theirs = hashlib.sha1()
        for chunk in iter(wire.chunk, b""):
            theirs.update(chunk)
        wire.send(response(theirs.digest()))

    def upload():
        for n in range(150):
            ours.update(block := bytes([n]) * MIB)
            client.send(b"100000\r\n%b\r\n" % block)
            sent.append(n)
        client.send(b"0\r\n\r\n")

    before = proxy.inspect.memory_info().rss
    port = closing(View(serve)).port
    client.send(request(port, b"Transfer-Encoding: chunked", line=b"POST / HTTP/1.1"))
    threading.Thread(target=upload, daemon=True).start()
    assert stalled(lambda: len(sent)) < 100
    reading.set()
    assert client.read().body == ours.digest()
    assert proxy.inspect.memory_info().rss - before < 30 * MIB


def test_a_response_can_run_while_its_request_still_does(client, closing):
    def echo(wire):
        wire.head()
        wire.send(CHUNKED)
        for chunk in iter(wire.chunk, b""):
            wire.send(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    client.send(request(closing(View(echo)).port, b"Transfer-Encoding: chunked"))
    client.head()
    for word in (b"one", b"two"):
        client.send(b"3\r\n%b\r\n" % word)
        assert client.chunk() == word


@pytest.mark.parametrize(
    "start",
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf",
        CHUNKED + b"4\r\nhalf\r\n",
        CHUNKED + b"4\r\nhalf\r\nnot a chunk\r\n",
    ],
)
@pytest.mark.parametrize("version", [b"1.1", b"1.0"])
def test_a_view_that_dies_mid_body_never_looks_complete(client, closing, start, version):
    view = closing(View(lambda wire: (wire.head(), wire.send(start))))
    with pytest.raises((Broken, ConnectionResetError)):
        client.ask(request(view.port, line=b"GET / HTTP/" + version))


@pytest.mark.parametrize("attempt", range(5))
def test_a_413_before_the_upload_is_read_reaches_the_client(proxy, closing, attempt):
    refusal = response(b"too big", line=b"HTTP/1.1 413 Content Too Large")
    view = closing(View(lambda wire: (wire.head(), wire.send(refusal))))
    port = {"Fly-Forwarded-Port": str(view.port)}
    answer = proxy.http.post("/", content=b"x" * 20 * MIB, headers=port)
    assert (answer.status_code, answer.text) == (413, "too big")
