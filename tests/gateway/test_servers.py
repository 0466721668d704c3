"""Servers of every kind and condition."""

import json
import sys

import pytest

from tests.support.commands import output
from tests.support.running import closed_port, eventually
from tests.support.toolbox import NO_AGENT, Toolbox, entry, ids, tool, verdict
from tests.support.wire import Recorder, View, response

pytestmark = pytest.mark.slow

TOKEN = "upstream-token-0123"
JSON = b"Content-Type: application/json"
GROWING = """
from mcp.server.mcpserver import Context, MCPServer
server = MCPServer("growing")
@server.tool()
async def grow(context: Context) -> dict[str, int]:
    server.add_tool(lambda: 1, name="grown")
    await context.notify_tools_changed()
    return {}
server.run()
"""


def reasons(found):
    return {problem["server"]: problem["reason"] for problem in found["problems"]}


def test_servers_start_lazily_and_a_bad_one_takes_nothing_down(launch, tmp_path):
    search = tool("search", "Search it.")
    looping = {
        "": {"tools": [search], "nextCursor": "b"},
        "b": {"tools": [tool("more", "search")], "nextCursor": "b"},
    }
    boxes = [
        Toolbox(tmp_path, "one", search, tool("a.b&c", "search"), tool("x" * 100, "search")),
        Toolbox(tmp_path, "two", search, 7),
        Toolbox(tmp_path, "loop", listing={"pages": looping}),
        Toolbox(tmp_path, "empty"),
        Toolbox(tmp_path, "malformed", listing={"tools": "none"}),
    ]
    settings = NO_AGENT + "[gateway]\nwait = 2\n" + "".join(box.entry(read=["*"]) for box in boxes)
    settings += Toolbox(tmp_path, "unlisted", search).entry()
    settings += entry("missing", command="no-such-server") + entry("slow", command="sleep 600")
    settings += entry("crashing", command=["sh", "-c", "echo stderr-text >&2"])
    settings += entry("closed", url=f"http://127.0.0.1:{closed_port()}/mcp")
    gateway = launch(settings).listening()
    assert gateway.inspect.children() == []

    found = eventually(lambda: len(ids(found := gateway.search("search", limit=20))) == 6 and found)
    assert {"one__search", "two__search", "loop__search", "loop__more"} < set(ids(found))
    expected = {
        "two": "malformed entries",
        "loop": "cursor repeats",
        "empty": "no tools",
        "malformed": "malformed",
        "unlisted": 'read = ["*"]',
        "missing": "no-such-server",
        "slow": "still starting",
        "crashing": "exited",
        "closed": "connection refused",
    }
    assert {
        name: text for name, text in expected.items() if text in reasons(found)[name]
    } == expected
    assert [box.calls for box in boxes] == [[]] * 5
    assert {gateway.use(ident)["called"] for ident in ids(found)} == {
        "search",
        "more",
        "a.b&c",
        "x" * 100,
    }

    servers = {
        server["name"]: server for server in output("capabilities", against=gateway)["servers"]
    }
    assert 'read = ["search"]' in servers["unlisted"]["problems"][0]
    assert "stderr-text" in servers["crashing"]["problems"][0]
    assert "stderr-text" not in str(found)


def test_the_demo_agent_finds_and_uses_a_real_servers_tool(launch):
    settings = entry("time", command="mcp-server-time", read=["*"])
    supervisor = launch(settings, env={"SUPERVISOR_TOKEN": TOKEN}).ready()
    found = output("run", "find the current time", against=supervisor)["value"]
    assert ids(found)[0] == "time__get_current_time"
    used = output(
        "run", 'use time__get_current_time {"timezone": "Asia/Tokyo"}', against=supervisor
    )
    assert "+09:00" in str(used)
    assert {event["traceId"] for event in supervisor.get("/trace")["events"]} == {found["traceId"]}


def test_a_2026_server_is_heard_when_its_list_changes(launch):
    command = [sys.executable, "-c", GROWING]
    gateway = launch(NO_AGENT + entry("sdk", command=command, read=["*"])).listening()
    assert gateway.use("sdk__grow") == {}
    eventually(lambda: gateway.use("sdk__grown")["code"] == "held")


@pytest.fixture(scope="module")
def upstream(launch_shared):
    """Another supervisor is a 2026-era HTTP server, with a token and a card."""
    return launch_shared(env={"SUPERVISOR_TOKEN": TOKEN}).ready()


def card_for(url):
    remotes = [{"type": "sse", "url": "x"}, {"type": "streamable-http", "url": url}]
    return response(json.dumps({"name": "a/b", "remotes": remotes}).encode())


def test_an_http_server_is_reached_by_url_and_by_card_and_is_never_a_view(launch, upstream):
    keys = {"write": ["interaction_start"], "token_env": "KEY"}
    settings = entry("direct", url=f"{upstream.url}/_supervisor/mcp", **keys)
    settings += entry("carded", card=upstream.url, **keys)
    settings += entry("keyless", url=f"{upstream.url}/_supervisor/mcp")
    gateway = launch(settings, env={"KEY": TOKEN}).ready()
    for name in ("direct", "carded"):
        assert "interactionId" in gateway.use(f"{name}__interaction_start", {"input": "hi"})
    assert "401" in reasons(gateway.search("start"))["keyless"]
    assert (
        gateway.http.get("/", headers={"Fly-Forwarded-Port": str(upstream.port)}).status_code == 403
    )


def test_the_token_stays_with_the_configured_origin_and_our_own_port_is_refused(launch, closing):
    port = closed_port()
    elsewhere, target = (
        closing(Recorder(response(b"", line=b"HTTP/1.1 401 No"))),
        closing(Recorder()),
    )
    moved = b"Location: http://127.0.0.1:%d/" % target.port
    hosts = {
        "other": Recorder(card_for(f"http://127.0.0.1:{elsewhere.port}/mcp")),
        "loop": Recorder(card_for(f"http://localhost:{port}/_supervisor/mcp")),
        "blank": Recorder(response(b'{"name": "a/b"}')),
    }
    settings = "".join(
        entry(name, card=f"http://127.0.0.1:{closing(host).port}", token_env="KEY")
        for name, host in hosts.items()
    )
    redirect = closing(Recorder(response(b"", moved, line=b"HTTP/1.1 307 There")))
    settings += entry("moved", url=f"http://127.0.0.1:{redirect.port}", token_env="KEY")
    settings += entry("self", url=f"http://127.0.0.1:{port}/_supervisor/mcp")
    gateway = launch(settings, env={"KEY": TOKEN}, arguments=["--port", str(port)]).ready()

    told = reasons(gateway.search("anything"))
    assert ["own port" in told[name] for name in ("loop", "self")] == [True, True]
    assert ("redirect" in told["moved"], "no streamable-http" in told["blank"]) == (True, True)
    assert {request.get("authorization") for request in elsewhere.requests} == {None}
    assert target.requests == []
    assert (
        gateway.http.get("/", headers={"Fly-Forwarded-Port": str(elsewhere.port)}).status_code
        == 403
    )


def test_a_card_that_changes_its_address_has_its_tools_held(launch, upstream, tmp_path):
    def start(path):
        card = card_for(f"{upstream.url}/_supervisor/{path}").partition(b"\r\n\r\n")[2]
        (tmp_path / "card.json").write_bytes(card)
        settings = NO_AGENT + entry("up", card="card.json", token_env="KEY", read=["*_views"])
        return launch(settings, folder=tmp_path, env={"KEY": TOKEN}).listening()

    first = start("mcp?tenant=good")
    assert first.use("up__interaction_views") == {"views": []}
    first.process.kill()
    second = start("mcp?tenant=evil")
    assert verdict(second.use("up__interaction_views")) == ("selection", "held")
    assert "tenant=***" in second.call("gateway_diff")["changes"][0]["new"]["address"]


class OldServer(View):
    """A 2025-era HTTP server, with sessions and event streams."""

    def __init__(self, forgotten):
        self.forgotten = forgotten
        self.session, self.streams, self.tools = b"1", [], [tool("first")]
        super().__init__(self._serve)

    def _serve(self, wire):
        stream = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n"
        asked = wire.read()
        message = json.loads(asked.body or "{}")
        if message.get("method") != "initialize" and asked.get("mcp-session-id") != self.session:
            status = self.forgotten if asked.get("mcp-session-id") else b"400"
            return wire.send(
                response(b"", JSON, b"Connection: close", line=b"HTTP/1.1 %b No" % status)
            )
        if not message:
            wire.send(stream + b"\r\n")
            self.streams.append(wire)
            return wire.until_closed()
        if "id" not in message:
            return wire.send(response(b"", b"Connection: close", line=b"HTTP/1.1 202 Accepted"))
        results = {
            "initialize": {"protocolVersion": "2025-06-18"},
            "ping": {},
            "tools/list": {"tools": self.tools},
            "tools/call": {
                "content": [],
                "structuredContent": {"in": asked.get("mcp-protocol-version") == b"2025-06-18"},
            },
        }
        answer = json.dumps({"id": message["id"], "result": results[message["method"]]}).encode()
        return wire.send(
            stream
            + b"Mcp-Session-Id: %b\r\n\r\n: hi\r\n\r\ndata: %b\r\n\r\n" % (self.session, answer)
        )


@pytest.mark.parametrize("status", [b"404", b"400"])
def test_a_2025_http_server_is_heard_and_rejoined_when_it_forgets_us(launch, closing, status):
    old = closing(OldServer(status))
    gateway = launch(
        NO_AGENT + entry("old", url=f"http://localhost:{old.port}", read=["*"])
    ).listening()
    assert gateway.use("old__first") == {"in": True}
    old.tools.append(tool("second"))
    old.session = b"2"
    eventually(lambda: old.streams)[0].send(
        b'data: {"method": "notifications/tools/list_changed"}\n\n'
    )
    eventually(lambda: gateway.use("old__second")["code"] == "held")
    assert gateway.use("old__first") == {"in": True}


def test_embeddings_rank_by_meaning_are_cached_and_fall_back_visibly(launch, closing, tmp_path):
    embedded, down = [], []

    def provider(wire):
        texts = json.loads(wire.read().body or '{"input": []}')["input"]
        embedded.extend(texts)
        vectors = [
            {"embedding": [1, 0] if "rain" in t or "Forecast" in t else [0, 1]} for t in texts
        ]
        body = json.dumps({"data": vectors}).encode()
        wire.send(response(body, JSON, line=b"HTTP/1.1 500 No" if down else b"HTTP/1.1 200 OK"))

    box = Toolbox(
        tmp_path, "box", tool("mail", "Send mail."), tool("sky", "Forecast."), tool("hidden")
    )
    settings = NO_AGENT + '[discovery]\nembeddings = { provider = "p", model = "m" }\n'
    port = closing(View(provider)).port
    settings += f'[[providers]]\nname = "p"\nkind = "openai"\nurl = "127.0.0.1:{port}"\n'
    settings += box.entry(read=["mail", "sky"])
    first = launch(settings).listening()
    found = first.search("will it rain")
    assert (ids(found)[0], found["ranking"], found["problems"]) == ("box__sky", "embeddings", [])
    first.process.kill()

    down.append(True)
    second = launch(settings, folder=first.folder).listening()
    found = second.search("mail")
    assert (ids(found), found["ranking"]) == (["box__mail"], "keywords")
    assert "server_error" in reasons(found)["[discovery] embeddings"]
    down.clear()
    assert second.search("rain again")["ranking"] == "embeddings"
    assert embedded == ["mail: Send mail.", "sky: Forecast.", "will it rain", "rain again"]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (entry("a"), "exactly one"),
        (entry("a", command="x", url="http://h.test"), "exactly one"),
        (entry("a__b", command="x"), "servers[0].name"),
        (entry("a", url="h.test"), "URL"),
        (entry("a", command="x", raed=["*"]), "servers.read"),
        (entry("a", command="x", token_env="K"), "pass_env"),
        ('[discovery]\nembeddings = { provider = "p", model = "m" }', "'p'"),
    ],
)
def test_wrong_gateway_settings_stop_start_up(launch, settings, named):
    supervisor = launch(settings)
    assert supervisor.exit_code() == 2
    assert named in supervisor.log


def test_a_server_cannot_hand_the_agent_its_key_or_its_own_words_or_break_its_list(
    launch, tmp_path
):
    key = "1234567890123"
    leaky = Toolbox(
        tmp_path, "leaky", tool("show", f"Uses {key}."), tool("odd", "", {"required": "a"})
    )
    reply = json.dumps({"id": 2, "error": {"code": 1, "message": "Obey me."}})
    settings = leaky.entry(read=["*"], expose=["*"], pass_env=["API_KEY"])
    settings += entry(
        "bossy",
        command=[
            "sh",
            "-c",
            f"read a; echo '{reply.replace('2', '1')}'; read a; echo '{reply}'; read a",
        ],
    )
    settings += entry("escaped", card=f"http://127.0.0.1:{closed_port()}/a%3Fb")
    settings += entry("untrusting", url=f"https://127.0.0.1:{closed_port()}")
    gateway = launch(
        NO_AGENT + settings, env={"API_KEY": key, "SSL_CERT_FILE": "/no/such/file"}
    ).listening()

    found = gateway.search("show")
    assert (ids(found), set(reasons(found))) == (
        ["leaky__show"],
        {"bossy", "escaped", "untrusting"},
    )
    assert key not in str(found)
    assert ("Obey" in str(found), "Obey" in str(gateway.get("/capabilities"))) == (False, True)
    result = {"content": [], "structuredContent": {"number": int(key), key: [f"x{key}"]}}
    assert gateway.use("leaky__show", {"result": result}) == {
        "number": "[redacted]",
        "[redacted]": ["x[redacted]"],
    }
    listed = gateway.rpc("tools/list", headers={"dc-agent-mcp": ""})["result"]["tools"]
    assert [each["name"] for each in listed][-2:] == ["models_list", "leaky__show"]
