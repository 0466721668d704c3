"""Each failure has its own code, and names its cause."""

import select
import socket

import pytest

from tests.support.running import PATIENCE, closed_port, eventually, scripted
from tests.support.wire import Recorder, View, request


def test_a_closed_port_is_named_and_its_page_reloads(client):
    port = closed_port()
    answer = client.ask(request(port))
    assert (answer.status, answer.code) == (502, "port_closed")
    assert answer.get("content-type") == b"application/problem+json"
    assert b"port %d" % port in answer.body
    page = client.ask(request(port, b"Accept: text/html,*/*"))
    assert page.get("content-type").startswith(b"text/html")
    assert b'http-equiv="refresh"' in page.body


@pytest.mark.parametrize(
    ("sent", "code"),
    [
        (b"SSH-2.0-OpenSSH_9.2\r\n", "not_http"),
        (b"\x15\x03\x01\x00\x02\x02\x46", "not_http"),
        (b"HTTP/1.1 999 What\r\n\r\n", "not_http"),
        (b"HTTP/1.1 101 Unasked\r\nUpgrade: x\r\nConnection: upgrade\r\n\r\n", "not_http"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", "not_http"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", "not_http"),
        pytest.param(b"HTTP/1.1 200 OK\r\nX: " + b"x" * 2_000_000, "not_http", id="endless"),
        (b"HTTP/1.1 200 OK\r\nX-Hal", "view_broke"),
        (b"", "view_broke"),
    ],
)
def test_a_port_that_does_not_answer_in_http_is_named(client, closing, sent, code):
    view = closing(View(lambda wire: (wire.head(), wire.send(sent))))
    answer = client.ask(request(view.port))
    assert (answer.status, answer.code) == (502, code)
    assert b"%d" % view.port in answer.body


def test_our_own_port_is_never_proxied(proxy, client):
    assert client.ask(request(proxy.port)).status == 508
    proxy.call("set_views", ports=[proxy.port])
    assert client.ask(request()).status == 508


def test_a_refused_connection_drops_the_cached_views(proxy, client, closing):
    proxy.call("set_views", ports=[closing(Recorder()).port])
    before = proxy.call("state")["view_calls"]
    for _ in range(20):
        assert client.ask(request()).status == 200
    cached = proxy.call("state")["view_calls"]
    assert cached - before < 10

    proxy.call("set_views", ports=[closed_port()])
    for _ in range(20):
        assert client.ask(request()).code == "port_closed"
    assert proxy.call("state")["view_calls"] - cached >= 20


def test_connecting_takes_a_bounded_time(launch, closing):
    supervisor = launch(scripted() + "[limits]\nconnect_timeout = 0.2").ready()
    full = closing(socket.create_server(("127.0.0.1", 0), backlog=0))
    closing(socket.create_connection(full.getsockname()))
    answer = supervisor.http.get("/", headers={"Fly-Forwarded-Port": str(full.getsockname()[1])})
    assert (answer.status_code, answer.json()["code"]) == (504, "connect_timeout")


def test_a_clients_text_stays_text_in_the_page_and_the_log(proxy, client):
    script = [b"Origin: <script>alert(1)</script>", b"Accept: text/html"]
    page = client.ask(request(1, *script, line=b"POST /%0aforged%1b HTTP/1.1")).body
    assert b"&lt;script&gt;" in page
    assert b"<script>" not in page
    eventually(lambda: "/\\nforged\\x1b" in proxy.log)


def test_a_port_that_listens_only_for_a_moment_is_worth_another_try(client):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        client.send(request(probe.getsockname()[1]))
        assert select.select([probe], [], [], PATIENCE)[0]
    answer = client.read()
    assert (answer.status, answer.get("retry-after")) == (502, b"1")
