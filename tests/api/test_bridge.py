"""The whole of MCP, with either era on either side."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from mcp import Client
from mcp.shared.exceptions import MCPError
from mcp.types import ElicitResult, PromptReference

from tests.support.running import SCRIPTED, eventually, scripted
from tests.support.wire import Wire, request

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")]
SDK_AGENT = [sys.executable, str(Path(SCRIPTED).with_name("sdk_agent.py"))]
LOG = {"method": "notifications/message", "params": {"level": "error", "data": "private"}}
QUESTION = {"id": "q", "method": "sampling/createMessage", "params": {}}


@pytest.fixture(scope="module", params=["auto", "2025"], ids=["new agent", "old agent"])
def supervisor(request, launch_shared):
    return launch_shared(f"[agent]\ncommand = {SDK_AGENT!r}\nera = '{request.param}'").ready()


@pytest.fixture(params=["auto", "legacy"], ids=["new client", "old client"])
def connect(request, supervisor):
    return lambda **options: Client(
        f"{supervisor.url}/_supervisor/mcp", mode=request.param, **options
    )


async def test_resources_prompts_completion_and_content(connect):
    async with connect() as client:
        assert client.instructions == "Be kind."
        uris = [resource.uri for resource in (await client.list_resources()).resources]
        assert {"note://fixed", "supervisor://intelligence"} <= set(uris)
        (template,) = (await client.list_resource_templates()).resource_templates
        assert template.uri_template == "note://by/{name}"
        assert (await client.read_resource("note://by/me")).contents[0].text == "about me"
        assert (await client.read_resource("note://fixed")).contents[0].blob == "/w=="
        with pytest.raises(MCPError, match="note://none"):
            await client.read_resource("note://none")

        assert [prompt.name for prompt in (await client.list_prompts()).prompts] == ["review"]
        assert (await client.get_prompt("review", {"code": "x"})).messages[
            0
        ].content.text == "Review x"
        done = await client.complete(
            PromptReference(name="review"), {"name": "code", "value": "py"}
        )
        assert done.completion.values == ["python"]
        result = await client.call_tool("media", {})
        assert [(block.type, block.data) for block in result.content] == [
            ("image", "aQ=="),
            ("audio", "YQ=="),
        ]
        assert "sdk-agent" not in str(result.meta)


async def test_progress_logs_meta_and_input(connect):
    heard = []

    async def hear(*what):
        heard.append(getattr(what[0], "data", what))

    async def answer(context, params):
        return ElicitResult(action="accept", content={"name": params.message.upper()})

    async with connect(
        logging_callback=hear, log_level="info", elicitation_callback=answer
    ) as client:
        result = await client.call_tool(
            "chatty", {}, progress_callback=hear, meta={"example.com/trace": 7}
        )
        assert (result.content[0].text, set(heard)) == ("7", {(1, 2, "halfway"), "careful"})
        assert (await client.call_tool("greet", {})).content[0].text == "Hello, WHO?"


async def test_a_client_that_cannot_give_input_gets_an_error_and_no_hang(connect):
    async with connect() as client:
        try:
            failed = (await client.call_tool("greet", {})).is_error
        except MCPError:
            failed = True
    assert failed


async def test_a_listener_hears_of_its_own_resources_alone(supervisor):
    async with (
        Client(f"{supervisor.url}/_supervisor/mcp") as client,
        client.listen(resource_subscriptions=["note://fixed"]) as events,
    ):
        await client.call_tool("change", {})
        assert (await asyncio.wait_for(anext(aiter(events)), 20)).uri == "note://fixed"


def post(supervisor, tool, **params):
    """Start a 2025-era call with the id 1, and return its connection."""
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, **params}}
    wire = Wire.to(supervisor.port)
    accept = b"Accept: application/json, text/event-stream"
    wire.send(request(442, accept, line=b"POST / HTTP/1.1", body=json.dumps(call).encode()))
    return wire


def test_leaving_cancels_and_a_cancellation_by_id_touches_nobody(supervisor):
    before = supervisor.call("cancellations")["result"]
    with post(supervisor, "hang", _meta={"progressToken": 1}) as wire:
        wire.head()
        notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        assert supervisor.http.post("/_supervisor/mcp", json=notice).status_code == 202
        assert supervisor.call("cancellations")["result"] == before
    eventually(lambda: supervisor.call("cancellations")["result"] == before + 1)


@pytest.mark.parametrize("other", ["waits", "has just left"])
def test_what_cannot_be_tied_to_one_caller_reaches_none(launch, other):
    supervisor = launch(scripted()).ready()
    with post(supervisor, "speak", arguments={"message": LOG}) as alone:
        assert b"private" in alone.read().body
    with post(supervisor, "wait") as bystander:
        eventually(lambda: supervisor.call("state")["waiting"])
        if other == "has just left":
            bystander.close()
            eventually(lambda: supervisor.call("state")["cancelled"])
        with post(supervisor, "speak", arguments={"message": LOG}) as wire:
            assert b"private" not in wire.read().body
        with post(supervisor, "speak", arguments={"message": QUESTION}) as wire:
            assert b"cannot be tied" in wire.read().body
        if other == "waits":
            supervisor.call("release")
            assert json.loads(bystander.read().body)["result"]["structuredContent"] == {
                "released": True
            }


def test_pages_pass_through_with_ours_on_the_first_and_a_shadowed_tool_left_out(launch):
    supervisor = launch(scripted()).ready()
    supervisor.call("add_tool", name="halt")
    pages = [supervisor.rpc("tools/list")["result"]]
    while cursor := pages[-1].get("nextCursor"):
        pages.append(supervisor.rpc("tools/list", {"cursor": cursor})["result"])
    names = [tool["name"] for page in pages for tool in page["tools"]]
    assert len(pages) > 5
    assert len(names) == len(set(names))
    assert names.index("halt") < len(pages[0]["tools"])
    assert supervisor.rpc("prompts/list")["result"] == {"prompts": []}
    assert supervisor.rpc("custom/method")["error"]["message"] == "no such method"
