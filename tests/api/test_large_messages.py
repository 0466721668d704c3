"""Messages that are too large to parse in one go pass unchanged, and through every check."""

import json

import pytest

from supervisor.runtime.bulk_reader import LARGE_BYTES
from tests.support.running import eventually, scripted
from tests.support.toolbox import Toolbox, tool, verdict

pytestmark = pytest.mark.slow

KEY = "key-0123456789"
COUNT = LARGE_BYTES // 25
ROWS = [{"id": n, "name": "row", "ok": True} for n in range(COUNT)]
BLOCKS = [{"type": "text", "text": f"block {n}"} for n in range(COUNT)]
ROW = {"properties": {"id": {"type": "integer"}}}
TABLE = {"type": "object", "properties": {"rows": {"items": ROW}, "result": {}}}
META = "io.modelcontextprotocol/"


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    tools = [
        tool("any"),
        tool("typed", schema=TABLE, outputSchema=TABLE),
        tool("risky", schema=TABLE),
    ]
    return Toolbox(tmp_path_factory.mktemp("box"), "box", *tools)


@pytest.fixture(scope="module")
def supervisor(launch_shared, box):
    server = box.entry(read=["*"], approve=["risky"], expose=["*"], pass_env=["API_KEY"])
    settings = scripted() + "[limits]\njson_depth = 20\n" + server
    return launch_shared(settings, env={"API_KEY": KEY}).ready()


def modern_call(supervisor, name, arguments, **headers):
    meta = {META + "protocolVersion": "2026-07-28", META + "clientCapabilities": {}}
    headers |= {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": name}
    return supervisor.rpc(
        "tools/call", {"name": name, "arguments": arguments, "_meta": meta}, headers
    )


@pytest.mark.parametrize(
    "value", [ROWS, {str(row): 1 for row in ROWS}, str(ROWS), [[ROWS], "x"]], ids=type
)
def test_a_large_value_reaches_the_agent_and_comes_back_in_either_era(supervisor, value):
    assert supervisor.call("echo", value=value) == {"value": value}
    answer = modern_call(supervisor, "echo", {"value": value})
    assert answer["result"]["structuredContent"] == {"value": value}


@pytest.mark.parametrize("place", ["envelope", "params", "_meta", "arguments", "a tool's"])
def test_a_flood_of_fields_is_refused_before_they_are_checked(supervisor, place):
    flood = {f"key-{number}": 1 for number in range(30_000)}
    inner = {"id": "box__any", "arguments": flood if place == "a tool's" else {}}
    params = {"name": "capability_call", "arguments": inner, "_meta": {}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    {"envelope": message, "params": params, **params}.get(place, {}).update(flood)
    answer = supervisor.http.post("/", json=message, headers={"dc-agent-mcp": ""})
    assert "over 10,000 fields" in answer.text


@pytest.mark.parametrize("value", [ROWS * 10, {"deep": [ROWS * 10]}], ids=type)
def test_our_own_tools_parse_no_huge_container(supervisor, value):
    assert "2 MiB" in supervisor.refusal("question_answer", id="none", content=value)


def test_a_large_answer_is_one_event_for_a_client_that_takes_only_events(supervisor):
    params = {"name": "rows", "arguments": {"count": COUNT}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"accept": "text/event-stream"}
    text = supervisor.http.post("/_supervisor/mcp", json=message, headers=headers).text
    answer = json.loads(text.removeprefix("event: message\ndata: "))
    assert (answer["result"]["structuredContent"]["rows"], text.count("\n")) == (ROWS, 3)


def test_a_large_answer_counts_though_the_agent_exits_right_after_it(launch):
    supervisor = launch(scripted()).ready()
    assert len(supervisor.call("rows", count=COUNT * 20, then_exit=True)["rows"]) == COUNT * 20


def test_each_of_many_blocks_is_held_to_its_shape(supervisor):
    extended = [*BLOCKS, {"type": "text", "text": "x" * LARGE_BYTES, "unknown": 1}]
    content = supervisor.result("echo", raw={"content": extended})["content"]
    assert content == [*BLOCKS, {"type": "text", "text": "x" * LARGE_BYTES}]
    broken = {"content": [*BLOCKS, {"type": "text"}]}
    answer = supervisor.rpc("tools/call", {"name": "echo", "arguments": {"raw": broken}})
    assert "is not valid MCP" in answer["error"]["message"]
    assert supervisor.use("box__any", {"result": broken})["code"] == "invalid_result"


@pytest.mark.parametrize(
    ("last", "named"),
    [
        (b"[" * 20 + b"]" * 20, "json_depth"),
        (b"1e999", "too large"),
        (b'"\xff"', "unicode"),
        (b"tru", "near byte"),
    ],
)
def test_a_fault_in_the_last_row_is_found(supervisor, last, named):
    params = {"name": "echo", "arguments": {"rows": [*ROWS, "LAST"]}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    response = supervisor.http.post(
        "/_supervisor/mcp", content=body.encode().replace(b'"LAST"', last)
    )
    assert (response.status_code, named in response.json()["error"]["message"]) == (400, True)


def test_a_header_that_repeats_part_of_a_large_argument_is_checked(supervisor):
    region = {"region": {"type": "string", "x-mcp-header": "Region"}}
    schema = {"type": "object", "properties": {"job": {"type": "object", "properties": region}}}
    supervisor.call("add_tool", name="routed", inputSchema=schema)
    arguments = {"job": {"rows": ROWS, "region": "north"}}
    eventually(lambda: "error" in modern_call(supervisor, "routed", arguments))
    assert "result" in modern_call(supervisor, "routed", arguments, **{"mcp-param-region": "north"})


def test_the_gateway_passes_large_arguments_and_results_and_hides_secrets_in_them(supervisor, box):
    blocks = [*BLOCKS, {"type": "text", "text": KEY}]
    result = {"content": blocks, "structuredContent": {"rows": [*ROWS, {KEY: KEY}]}}
    shown = supervisor.as_agent("box__typed", result=result)
    assert box.calls[-1]["arguments"] == {"result": result}
    del shown["_meta"]
    assert shown == json.loads(json.dumps(result).replace(KEY, "[redacted]"))


def test_the_gateway_holds_large_arguments_and_results_to_their_schemas(supervisor):
    wrong = {"rows": [*ROWS, {"id": "text"}]}
    assert verdict(supervisor.use("box__typed", wrong)) == ("validation", "invalid_arguments")
    result = {"content": [], "structuredContent": wrong}
    assert supervisor.use("box__typed", {"result": result})["code"] == "invalid_result"


def test_large_arguments_can_be_approved_up_to_the_limit_for_review(supervisor):
    ident = supervisor.use("box__risky", {"result": None, "rows": ROWS})["approvalId"]
    assert json.loads(supervisor.call("question_list")["questions"][0]["detail"])["rows"] == ROWS
    supervisor.call("question_answer", option="allow", id=ident)
    assert supervisor.use("box__risky", {"rows": ROWS, "result": None})["called"] == "risky"
    assert supervisor.use("box__risky", {"result": ROWS * 4})["code"] == "too_large_to_review"
