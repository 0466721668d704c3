"""HTTP servers that refuse, break off, restart and move. No call is ever sent twice."""

import contextlib
import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.http_tools import JSON, STREAM, HttpTools, answer, done, reply
from tests.support.running import PATIENCE, closed_port, eventually
from tests.support.toolbox import NO_AGENT, entry, ids, tool, verdict
from tests.support.wire import View

KEY = "key-0123456789"
HELLO = {"text": "hello"}
BAD_HEADER = {"type": "object", "properties": {"a": {"type": "string", "x-mcp-header": "A b"}}}


class OlderTools(View):
    """A server on HTTP+SSE. It refuses a call whose text is `refuse`."""

    def __init__(self):
        self.streams, self.calls = [], []
        super().__init__(self._serve)
        self.url = f"http://127.0.0.1:{self.port}/sse"

    def _serve(self, wire):
        request = wire.read()
        verb, path, _ = request.line.split()
        if verb == b"GET":
            self.streams.append(wire)
            wire.send(STREAM + b"event: endpoint\ndata: /post?%d\n\n" % len(self.streams))
            return wire.until_closed()
        if path != b"/post?%d" % len(self.streams):
            return wire.send(reply(404))
        message = json.loads(request.body)
        if is_call := message["method"] == "tools/call":
            self.calls.append(message["params"]["arguments"])
            if self.calls[-1] == {"text": "refuse"}:
                return wire.send(reply(429, b"Slow down"))
        if "id" in message:
            result = done(message) if is_call else answer(message, {"tools": [tool("echo")]})
            self.streams[-1].send(b"event: ping\ndata: 12:00\n\ndata: %b\n\n" % result)
        return wire.send(reply(202))


@pytest.fixture(scope="module")
def servers():
    made = {
        "old": HttpTools(),
        "keyed": HttpTools(),
        "new": HttpTools(modern=True, tools=[tool("odd", schema=BAD_HEADER)], port=closed_port()),
        "older": OlderTools(),
    }
    yield made
    for each in made.values():
        each.close()


@pytest.fixture(scope="module")
def gateway(launch_shared, servers):
    settings = NO_AGENT
    keyed = servers["keyed"]
    keyed.path += b"?apiKey=query-secret&project=blue-project"
    keyed.url = f"http://me:pass%2Fsecret@127.0.0.1:{keyed.port}{keyed.path.decode()}"
    for name, each in servers.items():
        settings += entry(name, url=each.url, write=["*"])
        settings += 'headers_env = { X-API-Key = "KEY" }\nheaders = { X-Team = "blue" }\n'
    return launch_shared(settings, env={"KEY": f"Token {KEY}"}).listening()


@pytest.fixture
def old(servers):
    servers["old"].reset()
    return servers["old"]


@pytest.fixture
def new(servers):
    servers["new"].reset()
    return servers["new"]


def test_each_request_has_the_headers_of_the_settings(gateway, old):
    gateway.use("old__echo")
    sent = {(request.get("x-api-key"), request.get("x-team")) for request in old.requests}
    assert sent == {(f"Token {KEY}".encode(), b"blue")}


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        (
            reply(400, b'{"id": null, "error": {"code": 1, "message": "Bad date"}}', JSON),
            "Bad date",
        ),
        (
            reply(429, b'{"error": "Slow down"}', JSON, b"Retry-After: 7"),
            "down. It asks for a pause",
        ),
        (reply(404, b'{"detail": "No such page"}', JSON), "404: No such page"),
        (reply(403, b"Not with %b" % KEY.encode()), "403: Not with [redacted]"),
        (reply(502, b"<html>Oh</html>", b"Content-Type: text/html"), "It answered 502."),
        (reply(307, b"", b"Location: /mcp"), "It has moved"),
        (b"", "connection broke"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_call_fails_alone_and_in_the_servers_words(gateway, old, refusal, words):
    may_finish = threading.Event()

    def on_call(wire, message):
        if message["params"]["arguments"] != HELLO:
            return wire.send(refusal)
        may_finish.wait(PATIENCE)
        return wire.send(reply(200, done(message), JSON))

    old.on_call = on_call
    with ThreadPoolExecutor() as pool:
        other = pool.submit(gateway.use, "old__echo", HELLO)
        eventually(lambda: old.calls)
        refused = gateway.use("old__echo")
        may_finish.set()
    assert (refused["code"], words in refused["message"]) == ("server_failed", True), refused
    assert (other.result(), len(old.calls)) == (HELLO, 2)


def test_a_key_in_the_url_is_hidden_in_the_servers_words(gateway, servers):
    def on_call(wire, message):
        login = servers["keyed"].requests[0].get("authorization")
        wire.send(reply(400, b"%b as %b, pass/secret" % (servers["keyed"].path, login)))

    servers["keyed"].on_call = on_call
    words = "/mcp?apiKey=[redacted]&project=blue-project as [redacted], [redacted]"
    assert words in gateway.use("keyed__echo")["message"]


def test_heartbeats_of_any_kind_are_passed_over(gateway, old):
    noise = b": hi\n\nevent: ping\ndata: pong\n\nevent: ping\ndata: {oh\n\ndata: alive\n\ndata:\n\n"
    old.on_call = lambda wire, message: wire.send(STREAM + noise + b"data: %b\n\n" % done(message))
    assert gateway.use("old__echo", HELLO) == HELLO


@pytest.mark.parametrize("name", [b"message", b"response", b""])
def test_an_answer_counts_under_any_event_name(gateway, old, name):
    event = STREAM + b"event: " + name + b"\ndata: %b\n\n"
    old.on_call = lambda wire, message: wire.send(event % done(message))
    assert gateway.use("old__echo", HELLO) == HELLO


def test_a_stream_is_resumed_after_its_last_whole_event(gateway, old):
    rest, asked = queue.Queue(), []

    def on_call(wire, message):
        rest.put(reply(503))
        rest.put(STREAM + b"id: 2\ndata:\n\nid: 3\ndata: {")
        rest.put(STREAM + b"id: 3\ndata: %b\n\n" % done(message))
        chunked = STREAM.replace(b"Connection: close", b"Transfer-Encoding: chunked")
        wire.send(chunked + b"10\r\nid: 1\nretry: 1\n\n\r\n")

    def on_get(wire, request):
        if last := request.get("last-event-id"):
            asked.append(last)
            wire.send(rest.get())

    old.on_call, old.on_get = on_call, on_get
    assert gateway.use("old__echo", HELLO) == HELLO
    assert (asked, len(old.calls)) == ([b"1", b"1", b"2"], 1)


def test_a_stream_that_cannot_be_resumed_fails_its_call(gateway, old):
    old.on_call = lambda wire, message: wire.send(STREAM + b"id: 1\nretry: 1\n\n")
    assert ("without an answer" in gateway.use("old__echo")["message"], len(old.calls)) == (True, 1)


@pytest.mark.parametrize(
    "forgotten",
    [reply(404), reply(400, b"{}", JSON), reply(401, b"Session not found"), reply(410)],
    ids=lambda value: value[9:12].decode(),
)
def test_a_forgotten_session_costs_no_call(gateway, old, forgotten):
    gateway.use("old__echo")
    old.session, old.forgotten = old.session + 1, forgotten
    assert (gateway.use("old__echo", HELLO), len(old.calls)) == (HELLO, 2)


def test_a_move_within_the_origin_costs_no_call(gateway, old):
    gateway.use("old__echo")
    old.path += b"/"
    assert (gateway.use("old__echo", HELLO), len(old.calls)) == (HELLO, 2)


def test_a_redirect_to_a_temporary_page_is_not_kept(gateway, old):
    gateway.use("old__echo")
    old.instead = {old.path: reply(302, b"", b"Location: /closed"), b"/closed": reply(503)}
    assert "503" in gateway.use("old__echo")["message"]
    del old.instead[old.path]
    assert gateway.use("old__echo", HELLO) == HELLO


@pytest.mark.parametrize("status", [400, 429, 500])
def test_a_server_that_refuses_pings_keeps_its_session(gateway, old, status):
    gateway.use("old__echo")
    old.instead, before = {"ping": reply(status)}, len(old.requests)
    assert gateway.use("old__echo", HELLO) == HELLO
    assert not any(b"initialize" in request.body for request in old.requests[before:])


def test_a_server_that_was_down_is_used_as_soon_as_it_is_back(gateway, servers, new):
    gateway.use("new__echo")
    new.close()
    assert gateway.use("new__echo")["code"] in ("not_sent", "server_unavailable")
    servers["new"] = HttpTools(modern=True, tools=new.tools[1:], port=new.port)
    assert gateway.use("new__echo", HELLO) == HELLO


@pytest.mark.parametrize("kind", [{"resultType": "input_required"}, {}])
def test_a_call_is_continued_with_the_state_that_the_server_gives(gateway, new, kind):
    def on_call(wire, message):
        state = message["params"].get("requestState", "") + "+"
        result = (
            done(message) if state == "+++" else answer(message, {**kind, "requestState": state})
        )
        wire.send(reply(200, result, JSON))

    new.on_call = on_call
    assert gateway.use("new__echo", HELLO) == HELLO
    assert [call.get("requestState") for call in new.calls] == [None, "+", "++"]


def test_a_call_that_wants_input_is_not_said_to_have_run(gateway, new):
    asking = {"resultType": "input_required", "inputRequests": {"a": {}}, "requestState": "s"}
    new.on_call = lambda wire, message: wire.send(reply(200, answer(message, asking), JSON))
    assert ("ask for input" in gateway.use("new__echo")["message"], len(new.calls)) == (True, 1)


def test_a_tool_with_an_invalid_header_is_left_out_with_the_reason(gateway):
    found = gateway.search("odd echo", limit=20)
    assert ("new__echo" in ids(found), "new__odd" in ids(found)) == (True, False)
    assert "invalid x-mcp-header" in str(found["problems"])
    assert verdict(gateway.use("new__odd")) == ("selection", "tool_refused")


def test_the_older_transport_is_found_and_outlasts_a_refusal_and_a_restart(gateway, servers):
    older = servers["older"]
    assert "429: Slow down" in gateway.use("older__echo", {"text": "refuse"})["message"]
    assert gateway.use("older__echo", HELLO) == HELLO
    older.streams.append(None)
    assert (gateway.use("older__echo", HELLO), len(older.calls)) == (HELLO, 3)


def test_a_cards_remote_is_filled_in_from_the_settings(launch, closing, tmp_path):
    tools = closing(HttpTools())
    tools.path = b"/acme/mcp"
    remote = {"type": "streamable-http", "url": tools.url.replace("/mcp", "/{tenant}/mcp")}
    remote["headers"] = [{"name": "X-Tenant", "value": "{tenant}"}]
    card = {"name": "test.example/a", "version": "1", "description": "A", "remotes": [remote]}
    (tmp_path / "card.json").write_text(json.dumps(card))
    settings = NO_AGENT + entry("a", card=str(tmp_path / "card.json"), read=["*"])
    gateway = launch(settings + 'variables = { tenant = "acme" }').listening()
    assert gateway.use("a__echo", HELLO) == HELLO
    sent = {(request.line.split()[1], request.get("x-tenant")) for request in tools.requests}
    assert sent == {(b"/acme/mcp", b"acme")}


def test_a_session_is_ended_when_the_supervisor_stops(launch):
    with contextlib.closing(HttpTools()) as tools:
        gateway = launch(NO_AGENT + entry("old", url=tools.url, read=["*"])).listening()
        gateway.use("old__echo")
        gateway.stop()
        ended = [r.get("mcp-session-id") for r in tools.requests if r.line.startswith(b"DELETE")]
    assert ended == [b"1"]
