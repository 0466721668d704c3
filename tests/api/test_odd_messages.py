"""Numbers, cursors and tools that are unusual, and that agents and servers do send."""

import pytest

from tests.support.running import eventually, scripted
from tests.support.toolbox import Toolbox, tool

NEEDS_TASKS = {"execution": {"taskSupport": "required"}}
FIRST = {"tools": [tool("first")], "nextCursor": ""}
LISTINGS = {
    "goes-on": {"first": FIRST, "pages": {"": {"tools": [tool("second")], "nextCursor": ""}}},
    "restarts": {"pages": {"": FIRST}},
    "refuses": {"first": FIRST, "pages": {"": {"error": {"code": -32602, "message": "no"}}}},
    "tasks": {"tools": [tool("slow", **NEEDS_TASKS)]},
}


@pytest.fixture(scope="module")
def supervisor(launch_shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes")
    boxes = [Toolbox(folder, name, listing=listing) for name, listing in LISTINGS.items()]
    return launch_shared(scripted() + "".join(box.entry(read=["*"]) for box in boxes)).ready()


@pytest.mark.parametrize("number", ["1e999", "-1e999", '[{"deep": 1.5E+400}]', "NaN", "Infinity"])
@pytest.mark.parametrize(
    ("params", "headers"),
    [
        ('"name": "echo", "arguments": {"x": %s}', {}),
        ('"name": "restarts__first", "arguments": {"text": %s}', {"dc-agent-mcp": ""}),
    ],
)
def test_a_number_that_json_cannot_carry_on_is_refused(supervisor, number, params, headers):
    body = f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {{{params % number}}}}}'
    response = supervisor.http.post("/_supervisor/mcp", content=body, headers=headers)
    assert (response.status_code, response.json()["error"]["code"]) == (400, -32700)


@pytest.mark.parametrize(
    ("name", "tools"),
    [("goes-on", ["first", "second"]), ("restarts", ["first"]), ("refuses", ["first"])],
)
def test_an_empty_cursor_is_followed_and_may_end_the_list_quietly(supervisor, name, tools):
    (server,) = (s for s in supervisor.get("/capabilities")["servers"] if s["name"] == name)
    assert (server["tools"], server["problems"]) == ([f"{name}__{each}" for each in tools], [])


def test_an_agents_tool_that_requires_tasks_is_left_out_with_a_reason(supervisor):
    supervisor.call("add_tool", name="slow", **NEEDS_TASKS)
    pages = [supervisor.rpc("tools/list")["result"]]
    while cursor := pages[-1].get("nextCursor"):
        pages.append(supervisor.rpc("tools/list", {"cursor": cursor})["result"])
    assert "slow" not in [each["name"] for page in pages for each in page["tools"]]
    eventually(lambda: "'slow' is left out of the list: it requires MCP tasks" in supervisor.log)
    eventually(lambda: "requires MCP tasks" in str(supervisor.result("slow")))
    assert "slow" not in [each["name"] for each in supervisor.get("/capabilities")["tools"]]


def test_a_servers_tool_that_requires_tasks_is_refused_with_a_reason(supervisor):
    refusal = supervisor.use("tasks__slow")
    assert (refusal["code"], "requires MCP tasks" in refusal["message"]) == ("tool_refused", True)
