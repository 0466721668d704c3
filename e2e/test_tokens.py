"""Named tokens with the MCP SDK's client and the real agents, and through restarts."""

import asyncio
import contextlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import httpx2
import psutil
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp.types import ElicitResult

from e2e.agents import PATIENCE, agent_table, environment
from e2e.test_agents import LOOSE_MODES
from e2e.test_containment import contained, folder  # noqa: F401
from supervisor.agent.presets import PRESETS
from tests.support import puppet
from tests.support.holders import holder_of, holding, is_shut_out, post, try_tool
from tests.support.running import SCRIPTED, eventually, scripted
from tests.support.terminal import Terminal

TOKEN = {"SUPERVISOR_TOKEN": "t" * 32}
SDK_AGENT = [sys.executable, str(Path(SCRIPTED).with_name("sdk_agent.py"))]
CLIENTS = pytest.mark.parametrize("mode", ["auto", "legacy"], ids=["new client", "old client"])


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module", params=["auto", "2025"], ids=["new agent", "old agent"])
def mcp_agent(request, launch_shared):
    settings = f"[agent]\ncommand = {SDK_AGENT!r}\nera = '{request.param}'"
    return launch_shared(settings, env=TOKEN).ready()


@contextlib.asynccontextmanager
async def connected(holder, mode, asked):
    """The SDK's client, whose user accepts whatever is put to them. That is kept in `asked`."""

    async def accept(context, params):
        asked.append(params.message)
        return ElicitResult(action="accept", content={"name": "Ada", "option": "allow"})

    async with httpx2.AsyncClient(headers=holder.operator, trust_env=False, timeout=60) as http:
        transport = streamable_http_client(f"{holder.url}/_supervisor/mcp", http_client=http)
        async with Client(transport, mode=mode, elicitation_callback=accept) as client:
            yield client


@pytest.mark.anyio
@CLIENTS
@pytest.mark.parametrize("scopes", [["run"], ["run", "answer"]])
async def test_an_mcp_agents_question_reaches_only_who_may_answer(mcp_agent, mode, scopes):
    asked, greeted = [], False
    async with connected(holder_of(mcp_agent, *scopes), mode, asked) as client:
        with contextlib.suppress(MCPError):
            greeted = not (await client.call_tool("greet", {})).is_error
    assert (asked, greeted) == ((["Who?"], True) if "answer" in scopes else ([], False))


def test_an_answer_that_nobody_asked_for_is_refused_too(mcp_agent):
    answers = {"who": {"action": "accept", "content": {"name": "Ada"}}}
    params = {"name": "greet", "inputResponses": answers}
    assert post(holder_of(mcp_agent, "run"), "tools/call", params).status_code == 403


def test_an_mcp_agents_own_tools_prompts_and_resources_take_run(mcp_agent):
    uses = {
        "tools": ("tools/call", {"name": "media"}),
        "prompts": ("prompts/get", {"name": "review", "arguments": {"code": "x"}}),
        "resources": ("resources/read", {"uri": "note://fixed"}),
    }
    for scopes in (["run"], ["read", "answer", "workspace", "admin"]):
        holder, may = holder_of(mcp_agent, *scopes), "run" in scopes
        for kind, (method, params) in uses.items():
            name = params.get("name") or params["uri"]
            assert (f"'{name}'" in str(holder.rpc(f"{kind}/list")["result"])) == may
            assert post(holder, method, params).status_code == (200 if may else 403)


@pytest.mark.anyio
@CLIENTS
async def test_an_acp_agents_question_waits_for_one_who_may_answer(launch, mode):
    owner, asked = launch(puppet.puppet(), env=TOKEN).ready(), []
    runner, phone = holder_of(owner, "read", "run"), holder_of(owner, "answer", name="phone")
    started = puppet.start(runner, ["act", puppet.REMOVE])
    question = puppet.question(runner)
    async with connected(runner, mode, asked) as client:
        waiting = asyncio.create_task(client.call_tool("interaction_await", started))
        await client.list_tools()
        await asyncio.to_thread(phone.call, "question_answer", id=question["id"], option="deny")
        await waiting
    (answer,) = eventually(lambda: puppet.data(owner, "answer"))
    assert (asked, answer["by"]) == ([], f"phone ({phone.made['id']})")


def test_a_terminal_whose_token_may_not_answer_waits_for_the_owner(launch, closing):
    owner = launch(puppet.puppet(), env=TOKEN).ready()
    task = json.dumps([["act", puppet.REMOVE]])
    terminal = closing(Terminal("run", task, against=holder_of(owner, "read", "run")))
    terminal.expect("lacks the scope answer")
    owner.call("question_answer", id=puppet.question(owner)["id"], option="allow")
    assert (terminal.exit_code(), "Allow?" in terminal.text) == (0, False)


def test_an_mcp_agent_cannot_take_the_place_of_revoking(launch):
    owner = launch(scripted(), env=TOKEN).ready()
    holder = holder_of(owner, "read")
    owner.call("add_tool", name="token_revoke")
    eventually(lambda: "agent__token_revoke" in str(owner.get("/capabilities")))
    owner.call("token_revoke", id=holder.made["id"])
    assert is_shut_out(holder)


def test_a_tokens_event_stream_ends_with_it(launch, server):
    owner = launch(puppet.puppet(), server=server, env=TOKEN).ready()
    reader = holder_of(owner, "read")
    with reader.http.stream("GET", "/_supervisor/events", headers=reader.operator) as stream:
        assert stream.status_code == 200
        owner.call("token_revoke", id=reader.made["id"])
        with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
            stream.read()


def test_a_command_that_a_token_waits_for_ends_with_it(launch, server):
    owner = launch("[workspace]\nsnapshots = false", server=server, env=TOKEN).ready()
    holder = holder_of(owner, "workspace")
    line, file = "echo $$ > p; mv p pid; exec sleep 600", owner.folder / "pid"
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(try_tool, holder, "workspace_exec", command=["sh", "-c", line])
        eventually(file.exists)
        owner.call("token_revoke", id=holder.made["id"])
        eventually(lambda: not psutil.pid_exists(int(file.read_text())))
        assert waiting.exception() or waiting.result().status_code == 401


def test_a_token_lasts_through_restarts_until_the_owners_changes(launch, tmp_path):
    owner = launch(folder=tmp_path, env=TOKEN).ready()
    secret = holder_of(owner, "read").token
    shut_out = []
    for env in (TOKEN, {"SUPERVISOR_TOKEN": "u" * 32}, TOKEN):
        owner.stop()
        owner = launch(folder=tmp_path, env=env).ready()
        shut_out.append(is_shut_out(holding(owner, secret)))
    assert shut_out == [False, True, True]


def test_the_log_tells_that_a_new_owners_token_ended_the_others(launch, tmp_path):
    owner = launch(folder=tmp_path, env=TOKEN).ready()
    holder_of(owner, "read")
    owner.stop()
    changed = launch(folder=tmp_path, env={"SUPERVISOR_TOKEN": "u" * 32}).ready()
    eventually(lambda: "WARNING tokens that ended" in changed.log)


def test_an_undo_is_recorded_with_who_did_it(launch):
    settings = '[agent]\nkind = "command"\ncommand = ["touch", "{input}"]\n[workspace]'
    owner = launch(settings, env=TOKEN).ready()
    started = owner.call("interaction_start", input="new")
    owner.call("interaction_await", **started)
    holder = holder_of(owner, "workspace", name="Ada")
    holder.call("workspace_undo", **started)
    (record,) = eventually(lambda: puppet.data(owner, "notice"))
    assert (record["code"], record["by"]) == ("undo", f"Ada ({holder.made['id']})")


@pytest.mark.parametrize("name", PRESETS)
def test_run_finds_no_way_to_have_a_real_agent_write_unasked(launch, model, tmp_path, name):
    (home := tmp_path / "home").mkdir()
    env = environment(name, model, home) | TOKEN
    owner = launch(agent_table(model, preset=name), env=env).listening()
    eventually(lambda: owner.agent()["state"] == "ready", PATIENCE)
    runner, file = holder_of(owner, "read", "run"), owner.folder / "index.html"
    assert [text[:13] for text in runner.made["warnings"]] == ["In a checkout"]

    (main,) = runner.call("conversation_list")["conversations"]
    for mode in main["modes"]:
        status = try_tool(runner, "conversation_set", mode=mode["id"]).status_code
        assert status == (200 if mode["asks"] else 403), mode
    assert name not in LOOSE_MODES or not all(mode["asks"] for mode in main["modes"])
    runner.call("conversation_set", mode=PRESETS[name].asking_mode)
    assert "as a command" in runner.refusal("interaction_start", input="/init")

    runner.call("interaction_start", input=f"/a/path comes first. [[write {file}]]")
    (question,) = eventually(lambda: puppet.questions(runner), PATIENCE)
    refused = try_tool(runner, "question_answer", id=question["id"], option="allow")
    assert (refused.status_code, file.exists()) == (403, False)


def test_a_contained_workspace_holds_no_greater_token(contained, folder):  # noqa: F811
    owner = contained("[workspace]\nsnapshots = false").ready()
    holder = holder_of(owner, "workspace")
    line = f"env; cat /proc/{owner.process.pid}/environ {owner.state_dir}/tokens.sqlite3"
    found = holder.call("workspace_exec", command=["sh", "-c", line])
    assert holder.made["warnings"] == []
    assert "tokens.sqlite3: Permission denied" in found["stderr"]
    assert not [secret for secret in (owner.token, holder.token) if secret in found["stdout"]]


def test_a_start_with_a_named_token_is_refused_and_ends_nothing(launch, tmp_path):
    owner = launch(folder=tmp_path, env=TOKEN).ready()
    secret = holder_of(owner, "read").token
    owner.stop()
    mistaken = launch(folder=tmp_path, env={"SUPERVISOR_TOKEN": secret})
    assert (mistaken.exit_code(), "holds a named token" in mistaken.log) == (2, True)
    assert not is_shut_out(holding(launch(folder=tmp_path, env=TOKEN).ready(), secret))
