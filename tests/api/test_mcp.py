import json

import pytest
from mcp import Client
from mcp.shared.exceptions import MCPError

from tests.support.wire import Wire, request


@pytest.fixture(scope="module")
def supervisor(launch_shared, server):
    return launch_shared("[limits]\nmcp_request = 100_000", server=server).ready()


def post(supervisor, body, path="/", **headers):
    return supervisor.http.post(
        path, content=body, headers={"Fly-Forwarded-Port": "442", **headers}
    )


@pytest.mark.anyio
@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
async def test_the_sdks_client_works_in_both_eras(supervisor, mode, version):
    async with Client(f"{supervisor.url}/_supervisor/mcp", mode=mode) as client:
        assert client.protocol_version == version
        assert client.server_info.name == "fly-supervisor"
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert {"interaction_start", "interaction_views", "halt", "load"} <= names
        started = await client.call_tool("interaction_start", {"input": mode})
        awaited = await client.call_tool("interaction_await", started.structured_content)
        assert awaited.structured_content == {"value": mode}
        with pytest.raises(MCPError, match="Unknown tool 'nope'"):
            await client.call_tool("nope", {})


@pytest.mark.parametrize("path", ["/", "/mcp", "/_supervisor/mcp", "/status", "/anything"])
@pytest.mark.parametrize("accept", ["*/*", "application/json"])
def test_one_bare_post_works_on_any_path(supervisor, path, accept):
    call = {"name": "interaction_views"}
    body = json.dumps({"jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": call})
    form = {"content-type": "application/x-www-form-urlencoded"}  # as `curl -d` sends it
    answer = post(supervisor, body, path, accept=accept, **form)
    assert answer.headers["supervisor-flow"] == "supervisor-mcp"
    assert answer.json()["id"] == "a"
    assert answer.json()["result"]["structuredContent"] == {"views": []}


@pytest.mark.parametrize(
    ("body", "code", "named"),
    [
        (b"", -32700, "JSON"),
        (b"{not json", -32700, "column 2"),
        (b"\xff\xfe", -32700, "JSON"),
        (b"[" * 500 + b"]" * 500, -32700, "200 levels"),
        (b"[]", -32600, "one JSON-RPC object"),
        (b'{"id":1,"method":"ping"}', -32600, "jsonrpc"),
        (b'{"jsonrpc":"2.0","id":1}', -32600, "method"),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600, '"id"'),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":[]}', -32600, "params"),
        (b'{"jsonrpc":"2.0","id":1,"method":"nope"}', -32601, "nope"),
        (b'{"jsonrpc":"2.0","id":1,"method":"initialize"}', -32602, "protocolVersion"),
        (b'{"jsonrpc":"2.0","id":1,"method":"tools/call"}', -32602, "name"),
        (
            b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"x","arguments":1}}',
            -32602,
            "arguments",
        ),
        (
            b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"x","_meta":1}}',
            -32602,
            "_meta",
        ),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_malformed_message_gets_an_error_that_names_the_fault(supervisor, body, code, named):
    error = post(supervisor, body).json()["error"]
    assert error["code"] == code
    assert named in error["message"]


def test_an_unknown_protocol_version_is_refused(supervisor):
    version = {"mcp-protocol-version": "2099-01-01"}
    assert post(supervisor, '{"jsonrpc":"2.0","method":"x"}', **version).status_code == 400
    assert post(supervisor, '{"jsonrpc":"2.0","method":"x"}').status_code == 202


@pytest.mark.parametrize("chunked", [False, True])
def test_a_request_may_reach_the_limit_and_not_pass_it(supervisor, chunked):
    def ping(size):
        body = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'.ljust(size)
        return post(supervisor, iter([body]) if chunked else body)

    assert ping(100_000).json()["result"] == {}
    assert ping(100_001).status_code == 413
    assert "mcp_request" in ping(100_001).json()["detail"]


@pytest.mark.parametrize(
    ("line", "status", "content"),
    [
        (b"GET /ping", 200, b"pong"),
        (b"GET /_supervisor/healthz", 200, b"ok"),
        (b"GET /readyz", 200, b"ready"),
        (b"GET /status", 200, b'"kind": "demo"'),
        (b"GET /mcp", 405, b"method_not_allowed"),
        (b"DELETE /status", 405, b"method_not_allowed"),
        (b"GET /nope", 404, b"/status"),
    ],
)
def test_the_plain_routes(supervisor, line, status, content):
    with Wire.to(supervisor.port) as client:
        answer = client.ask(request(442, line=line + b" HTTP/1.1"))
    assert (answer.status, answer.get("supervisor-flow")) == (status, b"supervisor-mcp")
    assert content in answer.body


def test_the_agents_server_has_no_operators_tool_or_route(supervisor):
    as_agent = {"dc-agent-mcp": ""}
    assert (
        "Unknown tool"
        in supervisor.rpc("tools/call", {"name": "halt"}, as_agent)["error"]["message"]
    )
    refused = supervisor.http.get("/_supervisor/status", headers=as_agent)
    assert (refused.status_code, refused.headers["supervisor-flow"]) == (405, "agent-mcp")
