"""What the proxy carries, and what it will not."""

import random
import socket
import threading

import pytest

from supervisor.features.network import guard
from supervisor.protocol import forwarding as proxy
from supervisor.runtime.errors import SupervisorError
from tests.support.running import closed_port, eventually
from tests.support.wire import Broken, Recorder, View, request, response


@pytest.fixture
def serving(guarded, closing):
    """Gives a guard, and the host at which it allows a server that runs `serve`."""

    def start(serve):
        authority = f"site.test:{closing(View(serve)).port}"
        return guarded(authority), authority

    return start


def test_a_tunnel_carries_any_bytes_both_ways_past_a_half_close(serving):
    data = random.Random(1).randbytes(3_000_000)
    net, authority = serving(lambda wire: wire.send(wire.file.read()[::-1]))
    wire = net.send(f"CONNECT {authority} HTTP/1.0\r\n\r\n".encode() + data[:100])
    assert wire.head().status == 200
    wire.send(data[100:])
    wire.sock.shutdown(socket.SHUT_WR)
    assert wire.until_closed() == data[::-1]


def test_a_plain_request_arrives_for_the_urls_host_without_the_proxys_headers(guarded, site):
    head = (b"Proxy-Authorization: x", b"Connection: X-Hop, content-length", b"X-Hop: 1", b"A: b")
    line = b"POST http://%b?q=1 HTTP/1.1" % site.authority.encode()
    wire = guarded(site.authority).send(request(None, *head, line=line, host=b"else", body=b"hi"))
    assert wire.read().body == b"ok"
    (seen,) = site.requests
    assert (seen.line, seen.body) == (b"POST /?q=1 HTTP/1.1", b"hi")
    assert dict(seen.headers) == {
        **{b"host": site.authority.encode(), b"a": b"b"},
        **{b"content-length": b"2", b"connection": b"close"},
    }


@pytest.mark.parametrize(
    "first",
    [
        "GET http://{}/ HTTP/1.1\r\nHost: a\r\nConnection: keep-alive\r\n\r\n",
        "GET http://{}/ HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
        "PUT http://{}/ HTTP/1.1\r\nHost: a\r\nContent-Length: 999\r\n"
        "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
    ],
)
def test_a_kept_connection_cannot_switch_hosts(guarded, site, first):
    net, second = guarded(site.authority), "GET http://other.test/ HTTP/1.1\r\nHost: other\r\n\r\n"
    wire = net.send(first.format(site.authority) + second)
    assert wire.read().get("connection") == b"close"
    assert wire.until_closed() == b""
    (seen,) = site.requests
    assert not seen.get("content-length")
    assert not seen.get("upgrade")
    assert net.lookups == ["site.test"]


def test_a_response_is_passed_on_as_it_comes(serving):
    seen = threading.Event()

    def serve(wire):
        wire.read()
        wire.send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n")
        seen.wait(20)
        wire.send(b"0\r\n\r\n")

    net, authority = serving(serve)
    (wire := net.get(authority)).head()
    assert wire.chunk() == b"a"
    seen.set()
    assert wire.chunk() == b""


def test_a_client_that_waits_for_100_continue_gets_it(serving):
    def serve(wire):
        wire.head()
        wire.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        wire.send(response(wire.exactly(2)))

    net, authority = serving(serve)
    head = "Host: a\r\nExpect: 100-continue\r\nContent-Length: 2"
    wire = net.send(f"PUT http://{authority}/ HTTP/1.1\r\n{head}\r\n\r\n")
    assert wire.read().status == 100
    assert wire.ask(b"hi").body == b"hi"


def test_a_response_that_is_cut_short_does_not_look_whole(serving):
    cut = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"
    net, authority = serving(lambda wire: (wire.read(), wire.send(cut)))
    with pytest.raises((Broken, ConnectionResetError)):
        net.get(authority).read()


@pytest.mark.parametrize("answer", [b"", b"SSH-2.0\r\n\r\n", b"HTTP/1.1 101 No\r\n\r\n"])
def test_a_server_that_gives_no_http_answer_is_a_502(serving, answer):
    net, authority = serving(lambda wire: (wire.read(), wire.send(answer)))
    assert net.get(authority).read().status == 502


def test_a_client_that_leaves_ends_its_request(guarded, closing):
    silent = closing(View(lambda wire: wire.file.read()))
    wire = guarded().get(f"127.0.0.1:{silent.port}")
    eventually(lambda: silent.open)
    wire.close()
    eventually(lambda: not silent.open)


@pytest.mark.parametrize("how", ["get", "connect"])
def test_a_refusal_names_the_host_and_the_operator_in_its_status_line_and_body(guarded, how):
    net = guarded(otherwise="deny")
    refusal = getattr(net, how)("Unknown.test:443").read()
    assert refusal.status == 403
    for text in (refusal.line, refusal.body):
        assert b"refused unknown.test:443" in text
        assert b"The operator can allow it" in text
    assert (net.lookups, net.questions()) == ([], [])


@pytest.mark.parametrize(
    "line",
    [
        *("GET /", "GET ftp://site.test/", "GET http:///", "GET http://site.test@/"),
        *("CONNECT 127.1:80", "CONNECT [::1%lo]:80", "CONNECT a..test:80"),
        *("CONNECT site.test:99999", "\x16\x03\x01", "CONNECT sïte.test:80"),
    ],
)
def test_a_request_that_names_no_clear_host_is_a_400(guarded, line):
    net = guarded("site.test")
    assert net.send(f"{line} HTTP/1.1\r\nHost: site.test\r\n\r\n").read().status == 400
    assert (net.lookups, net.questions()) == ([], [])


def test_a_head_without_end_is_refused(guarded):
    assert guarded().send("GET http://a.test/ HTTP/1.1\r\nA: " + "a" * 200_000).read().status == 431


@pytest.mark.parametrize("host", ["site.test", "127.0.0.1", "[::ffff:127.0.0.1]"])
def test_a_private_address_that_is_not_listed_is_refused_unasked(guarded, site, host):
    net = guarded(site.authority, "127.0.0.2", loopback=False)
    refusal = net.connect(f"{host}:{site.port}").read()
    assert (refusal.status, b"127.0.0.1 is not a public address" in refusal.body) == (403, True)
    assert (site.connections, net.questions()) == (0, [])


@pytest.mark.parametrize("option", ["allow", "always"])
def test_no_answer_allows_a_private_address_or_seems_to(guarded, site, option):
    wire = (net := guarded(loopback=False)).connect(site.authority)
    with pytest.raises(SupervisorError, match=r"127\.0\.0\.1 is not a public address"):
        net.answer(option)
    refusal = wire.read()
    assert (refusal.status, site.connections, net.questions()) == (403, 0, [])
    assert b"[network] allow" in refusal.body


def test_a_name_is_looked_up_once_and_only_its_listed_address_is_dialled(guarded, closing):
    site = closing(Recorder())
    unlisted = closing(socket.create_server(("127.0.0.2", site.port)))
    net = guarded(f"site.test:{site.port}", "127.0.0.3")
    net.names["site.test"] = ["127.0.0.2", "127.0.0.3", "127.0.0.1"]
    assert net.get(f"site.test:{site.port}").read().body == b"ok"
    assert net.lookups == ["site.test"]
    unlisted.setblocking(False)
    with pytest.raises(BlockingIOError):
        unlisted.accept()


@pytest.mark.parametrize("host", ["site.test", "127.0.0.1", "0.0.0.0"])
def test_our_own_port_is_refused_whatever_is_listed(guarded, site, host):
    net = guarded(site.authority, "0.0.0.0")
    net.own_ports.add(site.port)
    assert (net.connect(f"{host}:{site.port}").read().status, site.connections) == (403, 0)


def test_a_host_that_cannot_be_reached_is_a_502_with_the_cause(guarded):
    net = guarded("missing.test")
    assert b"Cannot look up missing.test" in net.connect("missing.test:443").read().body
    assert b"Connection refused" in net.connect(f"127.0.0.1:{closed_port()}").read().body


def test_connections_are_bounded(guarded, site, monkeypatch):
    monkeypatch.setattr(proxy, "_MAX_CONNECTIONS", 2)
    net = guarded(site.authority)
    assert [net.connect(site.authority).head().status for _ in range(3)] == [200, 200, 503]


def test_a_silent_connection_is_closed_at_both_ends(guarded, site, monkeypatch):
    monkeypatch.setattr(guard, "_IDLE_SECONDS", 0.1)
    guarded(site.authority).connect(site.authority).until_closed()
    eventually(lambda: not site.open)


def test_damaged_messages_get_an_answer_or_a_close_and_harm_nothing(guarded, closing):
    chance = random.Random(2)

    def damaged(message):
        at = chance.randrange(len(message))
        insert = chance.choice([b"", b"\r\n", b"\0", b"\xff", b" ", b"0", b"Content-Length: 1\r\n"])
        return message[:at] + insert + message[at + chance.randrange(3) :]

    chunked = b"Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nA: b\r\n\r\n"
    answers = [b"HTTP/1.1 200 OK\r\n" + chunked, b"HTTP/1.1 100 Go\r\n\r\n" + response()]
    site = closing(View(lambda wire: (wire.head(), wire.send(answer))))
    net = guarded(otherwise="deny")
    put = b"PUT http://127.0.0.1:%d/ " % site.port
    for _ in range(150):
        rest, answer = b"HTTP/1.1\r\nHost: a\r\n" + chunked, chance.choice(answers)
        rest, answer = (damaged(rest), answer) if chance.random() < 0.5 else (rest, damaged(answer))
        with net.send(put + rest + b"\r\n" * 3) as wire:
            assert wire.until_closed()[:9] in (b"", b"HTTP/1.1 ")
    answer = response()
    assert net.get(f"127.0.0.1:{site.port}").read().body == b"ok"


@pytest.mark.parametrize(
    ("line", "judged"),
    [
        ("GET https://other.test/", "other.test:443"),
        ("GET HTTPS://other.test:8443?a", "other.test:8443"),
        ("GET http://site.test@other.test/", "other.test:80"),
        ("CONNECT other.test", "other.test:443"),
    ],
)
def test_each_clients_way_to_name_a_host_is_judged_by_that_host(guarded, line, judged):
    net = guarded("site.test", otherwise="deny")
    refusal = net.send(f"{line} HTTP/1.1\r\nHost: site.test\r\n\r\n").read()
    assert (refusal.status, f"refused {judged}".encode() in refusal.body) == (403, True)


def test_a_login_in_the_url_reaches_the_server_as_a_header(guarded, site):
    guarded(site.authority).send(
        f"GET http://me:p%40ss@{site.authority}/ HTTP/1.1\r\nHost: x\r\n\r\n"
    ).read()
    assert (b"authorization", b"Basic bWU6cEBzcw==") in site.requests[0].headers


def test_an_agents_statistics_are_refused_with_no_question(guarded):
    net = guarded()
    assert (net.connect("play.googleapis.com:443").read().status, net.questions()) == (403, [])
