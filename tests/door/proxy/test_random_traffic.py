"""Random messages, cut at random places."""

import contextlib
import queue
import random
import socket
import struct
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.running import eventually
from tests.support.wire import View, Wire, request, response

pytestmark = pytest.mark.slow

FIELD_BYTES = [*range(0x21, 0x7F), *range(0x80, 0x100)]
values = st.lists(st.sampled_from(FIELD_BYTES), max_size=20).map(bytes)
headers = st.lists(
    st.tuples(st.sampled_from([b"x-a", b"x-b", b"set-cookie", b"etag"]), values), max_size=5
)
bodies = st.builds(lambda s, n: s * n, st.binary(max_size=30), st.sampled_from([1, 1, 40, 9000]))
targets = st.from_regex(rb"/[a-z0-9/%.;:@~-]{0,12}(\?[a-z0-9=&%/?+]{1,12})?", fullmatch=True)
methods = st.sampled_from([b"GET", b"POST", b"PUT", b"PATCH", b"DELETE", b"REPORT"])


def cut(data, dice):
    points = sorted(dice.randint(0, len(data)) for _ in range(dice.randint(0, 6)))
    return [data[a:b] for a, b in zip([0, *points], [*points, len(data)], strict=True) if a < b]


def encode(line, headers, body, framing, dice):
    lines = [line, *(b": ".join(pair) for pair in headers)]
    if framing == "length":
        lines.append(b"Content-Length: %d" % len(body))
    elif framing == "chunked":
        lines.append(b"Transfer-Encoding: chunked")
        body = b"".join(b"%X\r\n%b\r\n" % (len(c), c) for c in [*cut(body, dice), b""])
    else:
        lines.append(b"Connection: close")
    return cut(b"\r\n".join([*lines, b"", body]), dice)


def drip(wire, pieces):
    for piece in pieces:
        wire.send(piece)
        time.sleep(0.0005)  # Without a pause, the pieces would arrive as one.


@pytest.fixture(scope="module")
def puppet():
    """A view that sends what it is handed, and hands back what it got."""
    script, got = queue.Queue(), queue.Queue()

    def serve(wire):
        last = False
        while not last:
            got.put(wire.read())
            pieces, last = script.get()
            drip(wire, pieces)

    with contextlib.closing(View(serve)) as view:
        yield view.port, script, got


@settings(max_examples=120)
@given(
    st.tuples(methods, targets, headers, bodies, st.sampled_from(["length", "chunked"])),
    st.tuples(
        st.sampled_from([200, 201, 404, 500]),
        headers,
        bodies,
        st.sampled_from(["length", "chunked", "close"]),
    ),
    st.randoms(use_true_random=False),
)
def test_what_arrives_is_what_was_sent(proxy, puppet, asked, answered, dice):
    port, script, got = puppet
    method, target, request_headers, request_body, request_framing = asked
    status, response_headers, response_body, framing = answered
    line = b"%b %b HTTP/1.1" % (method, target)
    routing = [(b"Host", b"localhost"), (b"Fly-Forwarded-Port", b"%d" % port)]
    pieces = encode(b"HTTP/1.1 %d X" % status, response_headers, response_body, framing, dice)
    # Hypothesis may abandon an example at any throw of the dice, so all come before the first step.
    sent = encode(line, routing + request_headers, request_body, request_framing, dice)
    script.put((pieces, framing == "close"))

    with Wire.to(proxy.port) as client:
        drip(client, sent)
        answer = client.read()
    seen = got.get_nowait()

    def ours(message):
        return [
            pair for pair in message.headers if pair[0] in (b"x-a", b"x-b", b"set-cookie", b"etag")
        ]

    assert (seen.line, ours(seen), seen.body) == (line, request_headers, request_body)
    assert (answer.status, ours(answer), answer.body) == (status, response_headers, response_body)


UPGRADE = [
    b"Connection: Upgrade",
    b"Upgrade: websocket",
    b"Sec-WebSocket-Version: 13",
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
]


@pytest.mark.parametrize("kind", ["get", "post", "websocket"])
def test_leaving_at_any_point_leaks_no_socket(proxy, closing, kind):
    dice = random.Random(kind)
    switch = b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n\x82\x03abc"
    answer = switch if kind == "websocket" else response(b"x" * 40)

    def stop_somewhere(wire):
        stop = int(wire.head().get("x-stop"))
        wire.send(answer[:stop])
        if stop % 3:
            wire.until_closed()

    def sockets():
        return [s for s in proxy.inspect.net_connections() if s.status != "LISTEN"]

    view = closing(View(stop_somewhere))
    before = len(sockets())
    for stop in range(len(answer) + 1):
        extra = UPGRADE if kind == "websocket" else []
        sent = request(
            view.port, b"X-Stop: %d" % stop, *extra, body=b"y" * 99 if kind == "post" else None
        )
        with Wire.to(proxy.port) as client, contextlib.suppress(ConnectionError):
            drip(
                client,
                [sent[: dice.choice([len(sent), dice.randrange(len(sent))])]]
                + [b""] * dice.randrange(4),
            )
            if dice.random() < 0.5:
                client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert view.connections > 10
    eventually(lambda: len(sockets()) <= before and not view.open)
