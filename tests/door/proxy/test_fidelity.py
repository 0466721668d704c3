"""What goes in comes out."""

import gzip

import pytest

from tests.support.wire import Recorder, View, Wire, request, response


@pytest.mark.parametrize(
    "line",
    [
        b"GET /a%2Fb",
        b"GET /a/../b",
        b"GET //x//y",
        b"GET /?a=b%20c&d&e=%zz",
        b"GET /%00%ff%0a;x=1",
        b"GET /_supervisor/status",
        b"PROPFIND /dav",
        b"OPTIONS *",
    ],
)
def test_the_request_line_arrives_byte_for_byte(client, closing, line):
    view = closing(Recorder())
    assert client.ask(request(view.port, line=line + b" HTTP/1.1")).body == b"ok"
    assert view.requests[0].line == line + b" HTTP/1.1"


def test_a_target_with_a_host_arrives_as_its_path(client, closing):
    view = closing(Recorder())
    client.ask(request(view.port, line=b"GET http://elsewhere.test/a?b HTTP/1.1"))
    assert view.requests[0].line == b"GET /a?b HTTP/1.1"


def test_a_get_keeps_its_body(client, closing):
    view = closing(Recorder())
    client.ask(request(view.port, body=b"query"))
    assert view.requests[0].body == b"query"


def test_odd_headers_and_a_compressed_body_pass_unchanged(proxy, client, closing):
    odd = [b"X-Name: " + "Zoë".encode(), b"X-Latin: \xe9", b"X-Big: " + b"b" * 20_000, b"X-Empty:"]
    own = [b"Date: Mon, 01 Jan 2001 00:00:00 GMT", b"Server: view"]
    cookies = [b"Set-Cookie: a=1", b"Set-Cookie: b=2"]
    packed = gzip.compress(b"hello")
    view = closing(Recorder(response(packed, b"Content-Encoding: gzip", *odd, *own, *cookies)))

    answer = client.ask(request(view.port, *odd, b"Authorization: Bearer the-views-own"))
    for message in (answer, view.requests[0]):
        got = [message.get(name) for name in ("x-name", "x-latin", "x-big", "x-empty")]
        assert got == ["Zoë".encode(), b"\xe9", b"b" * 20_000, b""]
    assert view.requests[0].get("authorization") == b"Bearer the-views-own"
    assert (answer.body, answer.all("set-cookie")) == (packed, [b"a=1", b"b=2"])
    assert answer.get("server") == (b"view" if proxy.server == "serve" else b"uvicorn")
    assert (b"2001" in answer.get("date")) == (proxy.server == "serve")

    client.ask(request(view.port))
    assert view.requests[1].get("cookie") is None


@pytest.mark.parametrize("names", [[b"x-a", b"x-b"], [b"x-a", b"x-b", b"x-a", b"x-c"]])
def test_each_of_a_run_of_like_requests_keeps_its_own_values(client, closing, names):
    view = closing(Recorder())
    for turn in (b"1", b"%b", b"333"):
        headers = [(name, turn * at) for at, name in enumerate(names, 1)]
        line = b"PUT /%b HTTP/1.1" % turn
        client.ask(request(view.port, *map(b": ".join, headers), line=line, body=turn))
        seen = view.requests.pop()
        assert (seen.line, seen.headers[1 : len(names) + 1], seen.body) == (line, headers, turn)


def test_hop_by_hop_headers_stop_here_both_ways(client, closing):
    hops = [b"Connection: keep-alive", b"Connection: X-Hop", b"X-Hop: 1", b"Keep-Alive: timeout=5"]
    view = closing(Recorder(response(b"ok", *hops)))
    answer = client.ask(request(view.port, *hops, b"TE: trailers", b"Proxy-Authorization: x"))
    for message in (answer, view.requests[0]):
        names = {name for name, _ in message.headers}
        assert not names & {b"connection", b"x-hop", b"keep-alive", b"te", b"proxy-authorization"}


def test_routing_headers_reach_no_view_and_come_from_none(client, closing):
    forged = [b"Fly-Replay: app=other", b"fly-replay-cache: /*", b"Supervisor-Flow: agent-mcp"]
    view = closing(
        Recorder(response(b"{}", *forged, b"Content-Type: application/vnd.fly.replay+json"))
    )
    answer = client.ask(request(view.port, b"dc-agent-mcp: x", b"Supervisor-Token: t"))
    assert not [n for n, _ in view.requests[0].headers if n.startswith((b"fly", b"dc", b"super"))]
    assert not [name for name, _ in answer.headers if name.startswith(b"fly")]
    assert answer.get("supervisor-flow") == b"web"
    assert answer.get("content-type") == b"application/json"


@pytest.mark.parametrize(
    ("method", "sent", "status", "body"),
    [
        (b"HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n", 200, b""),
        (b"HEAD", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", 200, b""),
        (b"HEAD", response(b"wrong"), 200, b""),
        (b"GET", b"HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n", 304, b""),
        (b"GET", b"HTTP/1.1 204 No Content\r\n\r\n", 204, b""),
        (b"GET", b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + response(), 200, b"ok"),
        (b"GET", b"HTTP/1.1 100 Continue\r\n\r\n" + response(), 200, b"ok"),
        (b"GET", b"HTTP/1.1 299\r\nContent-Length: 2\r\n\r\nok", 299, b"ok"),
        (b"GET", b"HTTP/1.1 200 OK\nContent-Length: 2\n\nok", 200, b"ok"),
        (
            b"GET",
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked \r\n\r\n2;x\r\nok\r\n0\r\nT: 1\r\n\r\n",
            200,
            b"ok",
        ),
    ],
)
def test_framing_is_right_and_the_connection_stays_usable(
    client, closing, method, sent, status, body
):
    view = closing(Recorder(sent))
    client.send(request(view.port, line=method + b" / HTTP/1.1"))
    answer = client.head() if method == b"HEAD" else client.read()
    assert (answer.status, answer.body, answer.get("link")) == (status, body, None)
    if method == b"HEAD" and b"Length" in sent:
        assert answer.get("content-length") == b"5"
    view.answer = response(b"next")
    assert client.ask(request(view.port)).body == b"next"


def test_a_body_ended_by_close_arrives_whole(client, closing):
    view = closing(View(lambda wire: (wire.read(), wire.send(b"HTTP/1.0 200 OK\r\n\r\nold"))))
    assert [client.ask(request(view.port)).body for _ in range(2)] == [b"old", b"old"]


def test_expect_100_continue_is_answered(client, closing):
    view = closing(Recorder())
    head = request(view.port, b"Expect: 100-continue", b"Content-Length: 2", line=b"PUT / HTTP/1.1")
    assert client.ask(head).status == 100
    assert client.ask(b"hi").status == 200
    assert (view.requests[0].body, view.requests[0].get("expect")) == (b"hi", None)


def test_pipelined_requests_are_answered_in_order(client, closing):
    views = [closing(Recorder(response(b"%d" % n))) for n in range(5)]
    client.send(b"".join(request(view.port, body=b"x" * n) for n, view in enumerate(views)))
    assert [client.read().body for _ in views] == [b"0", b"1", b"2", b"3", b"4"]


def test_a_view_on_ipv6_alone_works(client, closing):
    assert client.ask(request(closing(Recorder(host="::1")).port)).body == b"ok"


def test_a_view_sees_a_visitor_on_localhost(proxy, closing):
    view = closing(Recorder())
    view.answer = response(b"", b"Location: http://127.0.0.1:%d/next?a" % view.port)
    proxy.call("set_views", ports=[view.port])
    page = [
        b"Origin: https://agent.test",
        b"Referer: https://agent.test/a",
        b"X-Forwarded-Proto: https",
    ]
    with Wire.to(proxy.port) as client:
        answer = client.ask(request(None, *page, line=b"POST / HTTP/1.1", host=b"agent.test"))
    seen, local = view.requests[0], b"localhost:%d" % view.port
    assert (seen.get("host"), seen.get("origin")) == (local, b"http://" + local)
    assert seen.get("referer") == b"http://%b/a" % local
    assert (seen.get("x-forwarded-host"), seen.get("x-forwarded-proto")) == (None, None)
    assert answer.get("location") == b"https://agent.test/next?a"
