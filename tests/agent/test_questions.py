"""The one inbox, from outside."""

import asyncio
import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult

from supervisor.agent.acp.inbound import our_options
from supervisor.agent.acp.tool_calls import describe
from supervisor.journal.questions import Answer, Question
from supervisor.journal.service import Journal
from supervisor.runtime.errors import SupervisorError
from supervisor.settings.model import Settings
from tests.support.puppet import (
    REMOVE,
    data,
    events,
    puppet,
    question,
    questions,
    run,
    start,
    value,
)
from tests.support.running import eventually
from tests.support.toolbox import Toolbox, tool

COLOUR = {"type": "string", "title": "Colour", "enum": ["red", "blue"]}
FORM = {"properties": {"colour": COLOUR, "size": {"type": "integer"}}, "required": ["colour"]}


def with_gateway(folder, wait):
    box = Toolbox(folder, "box", tool("wipe")).entry(approve=["wipe"])
    return f"{puppet()}[gateway]\napproval_wait = {wait}\n{box}"


@pytest.fixture(scope="module")
def supervisor(launch_shared, tmp_path_factory):
    return launch_shared(with_gateway(tmp_path_factory.mktemp("box"), 60)).ready()


@contextlib.asynccontextmanager
async def sdk_client(supervisor, **options):
    async with httpx2.AsyncClient(headers=supervisor.operator) as http:
        transport = streamable_http_client(f"{supervisor.url}/_supervisor/mcp", http_client=http)
        async with Client(transport, **options) as client:
            yield client


def answer(supervisor, asked, option=None, **more):
    return supervisor.call("question_answer", id=asked["id"], option=option, **more)["state"]


@pytest.mark.parametrize(
    ("option", "state", "told"),
    [
        ("allow", "allowed", "allow_once"),
        ("always", "allowed", "allow_always"),
        ("deny", "denied", "reject_once"),
    ],
)
def test_an_answer_lets_the_work_go_on(supervisor, option, state, told):
    started = start(supervisor, ["act", REMOVE])
    asked = question(supervisor)
    assert (asked["kind"], asked["title"], asked["detail"]) == (
        "permission",
        "Tidy up",
        "rm -r build",
    )
    assert supervisor.call("interaction_list", limit=1)["interactions"][0]["phase"] == "waiting"
    assert answer(supervisor, asked, option) == state
    assert value(supervisor, started) == told
    logged = events(supervisor, **started)
    assert [event["kind"] for event in logged] == ["prompt", "question", "answer", "update", "end"]
    assert logged[2]["data"] == {"id": asked["id"], "state": state, "option": option, "by": "owner"}


def test_a_diff_from_an_earlier_update_is_shown(supervisor):
    diff = {"type": "diff", "path": "a.txt", "oldText": "one\ntwo\n", "newText": "one\n2\n"}
    call = {"sessionUpdate": "tool_call", "toolCallId": "7", "title": "Edit", "content": [diff]}
    started = start(supervisor, ["update", call], ["act", {"toolCallId": "7"}])
    asked = question(supervisor)
    assert asked["detail"] == "--- a.txt\n+++ a.txt\n@@ -1,2 +1,2 @@\n one\n-two\n+2"
    supervisor.call("interaction_cancel", **started)


def test_of_many_answers_at_once_the_first_wins_and_a_wrong_one_harms_nothing(supervisor):
    started = start(supervisor, ["act", REMOVE])
    ident = question(supervisor)["id"]
    assert "allow, deny, always" in supervisor.refusal("question_answer", id=ident, option="yes")
    assert "no content" in supervisor.refusal("question_answer", id=ident, content={})
    assert "either" in supervisor.refusal("question_answer", id=ident)
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(
            lambda option: supervisor.result("question_answer", id=ident, option=option),
            ["allow", "deny"] * 4,
        )
        (won,) = (each["structuredContent"] for each in answers if not each.get("isError"))
    told = {"allowed": "allow_once", "denied": "reject_once"}
    assert value(supervisor, started) == told[won["state"]]
    assert f"already {won['state']}" in supervisor.refusal(
        "question_answer", id=ident, option="deny"
    )


def test_a_cancel_closes_the_question_and_tells_the_agent(supervisor):
    started = start(supervisor, ["act", REMOVE])
    asked = question(supervisor)
    assert supervisor.call("interaction_cancel", **started)["cancelled"]
    assert (questions(supervisor), supervisor.agent()["restarts"]) == ([], 0)
    assert "was stopped" in supervisor.refusal("question_answer", id=asked["id"], option="allow")
    assert data(supervisor, "update", **started)[0]["content"]["text"] == "cancelled"


def test_what_the_agent_asks_and_says_between_turns_is_kept(supervisor):
    run(supervisor, ["later", ["gate", "built"], ["act", REMOVE]])
    after = supervisor.call("event_list", after="latest")["next"]
    (supervisor.folder / "built").touch()
    answer(supervisor, question(supervisor), "allow")
    (update,) = eventually(lambda: events(supervisor, "update", after=after))
    assert (update["conversationId"], update["interactionId"]) == ("main", None)


@pytest.mark.parametrize(
    ("sent", "told"),
    [
        ({"option": "blue"}, {"action": "accept", "content": {"colour": "blue"}}),
        (
            {"content": {"colour": "red", "size": 2}},
            {"action": "accept", "content": {"colour": "red", "size": 2}},
        ),
        ({"option": "decline"}, {"action": "decline"}),
    ],
)
def test_the_agents_own_question_takes_a_choice_or_a_sound_form(supervisor, sent, told):
    started = start(supervisor, ["elicit", "Which one?", FORM])
    asked = question(supervisor)
    assert [option["id"] for option in asked["options"]] == ["red", "blue", "decline"]
    wrong = {"lacks": {}, "one of": {"colour": "x"}, "integer": {"colour": "red", "size": "2"}}
    for named, content in wrong.items():
        assert named in supervisor.refusal("question_answer", id=asked["id"], content=content)
    answer(supervisor, asked, **sent)
    assert json.loads(value(supervisor, started)) == told


def test_the_gateways_tools_are_not_asked_about_and_a_title_cannot_pose_as_one(supervisor):
    meta = {"gemini-cli": {"mcp": {"server_name": "supervisor"}}}
    assert run(supervisor, ["act", {"toolCallId": "8", "_meta": meta}]) == "allow_once"
    posing = {"title": "mcp__supervisor__capability_search", "rawInput": {"server": "supervisor"}}
    reused = {"sessionUpdate": "tool_call", "toolCallId": "8", **posing}
    started = start(supervisor, ["update", reused], ["act", {"toolCallId": "8"}])
    answer(supervisor, question(supervisor), "deny")
    assert value(supervisor, started) == "reject_once"


@pytest.mark.parametrize(("option", "told"), [("allow", "wipe"), ("deny", "denied")])
def test_a_gateway_call_waits_for_its_answer_and_goes_on(supervisor, option, told):
    started = start(supervisor, ["gateway", "box__wipe", {"text": f"private {option}"}])
    asked = question(supervisor)
    assert (asked["kind"], asked["interactionId"]) == ("tool_call", started["interactionId"])
    assert f"private {option}" in asked["detail"]
    answer(supervisor, asked, option)
    assert value(supervisor, started) == told
    assert "private" not in str(data(supervisor, "question", **started))
    assert supervisor.call("interaction_list")["interactions"][0].items() >= started.items()


def test_a_late_approval_reaches_its_conversation_as_a_prompt_even_after_a_restart(
    launch, tmp_path
):
    first = launch(settings := with_gateway(tmp_path, 0.05)).ready()
    other = first.call("conversation_new")
    assert run(first, ["gateway", "box__wipe", {}], **other) == "approval_required"
    first.process.kill()
    second = launch(settings, folder=first.folder).ready()
    second.call("question_answer", option="allow", id=question(second)["id"])
    assert "approved your call" in data(second, "prompt", **other)[1]["text"]
    assert (questions(second), len(events(second, "question"))) == ([], 1)


def test_silence_denies(launch):
    supervisor = launch(puppet(question_ttl=0.05)).ready()
    assert run(supervisor, ["act", REMOVE]) == "reject_once"
    assert data(supervisor, "answer")[0]["state"] == "expired"


@pytest.mark.parametrize("victim", ["agent", "supervisor"])
def test_a_question_whose_asker_has_died_is_closed_and_says_so(launch, victim):
    supervisor = launch(puppet()).ready()
    start(supervisor, ["later", ["gate", "die"], ["die"]], ["act", REMOVE])
    asked = question(supervisor)
    if victim == "agent":
        (supervisor.folder / "die").touch()
    else:
        supervisor.process.kill()
        supervisor = launch(puppet(), folder=supervisor.folder).ready()
    (closed,) = eventually(lambda: data(supervisor, "answer"))
    assert (closed["state"], f"The {victim} stopped" in closed["reason"]) == ("closed", True)
    assert "was closed" in supervisor.refusal("question_answer", id=asked["id"], option="allow")
    assert eventually(lambda: data(supervisor, "end"))[0]["state"] == "rejected"


@pytest.mark.anyio
@pytest.mark.parametrize("era", ["legacy", "auto"])
async def test_a_client_that_can_elicit_is_asked_during_an_await(supervisor, era):
    async def fill_in(context, params):
        if "rm -r build" in params.message:
            return ElicitResult(action="accept", content={"option": "allow"})
        return ElicitResult(action="accept", content={"colour": "red"})

    started = start(supervisor, ["act", REMOVE], ["elicit", "Which one?", FORM])
    async with sdk_client(supervisor, mode=era, elicitation_callback=fill_in) as client:
        result = await client.call_tool("interaction_await", started)
    told = json.dumps({"action": "accept", "content": {"colour": "red"}})
    assert result.structured_content == {"value": "allow_once" + told}


@pytest.mark.anyio
@pytest.mark.parametrize("era", ["legacy", "auto"])
async def test_a_client_that_dismisses_a_question_leaves_it_in_the_inbox(supervisor, era):
    async def dismiss(context, params):
        threads.submit(lambda: answer(supervisor, question(supervisor), "always"))
        return ElicitResult(action="cancel")

    started = start(supervisor, ["act", REMOVE])
    with ThreadPoolExecutor() as threads:
        async with sdk_client(supervisor, mode=era, elicitation_callback=dismiss) as client:
            result = await client.call_tool("interaction_await", started)
    assert result.structured_content == {"value": "allow_always"}


def test_a_command_cannot_inherit_the_mark_of_a_gateway_call_with_its_id(supervisor):
    marked = {"toolCallId": "9", "_meta": {"gemini-cli": {"mcp": {"server_name": "supervisor"}}}}
    announced = ["update", {"sessionUpdate": "tool_call", **marked}]
    for steps in (
        [announced, ["act", {**REMOVE, "toolCallId": "9"}]],
        [announced, ["act", {"toolCallId": "9"}], ["act", {"toolCallId": "9"}]],
    ):
        started = start(supervisor, *steps)
        answer(supervisor, question(supervisor), "deny")
        assert value(supervisor, started).endswith("reject_once")


def test_gateway_calls_at_once_each_get_one_answer_and_their_own_conversation(supervisor):
    conversations = [supervisor.call("conversation_new") for _ in range(4)]
    started = [
        start(supervisor, ["gate", "together"], ["gateway", "box__wipe", {"text": each}], **each)
        for each in conversations
    ]
    eventually(lambda: "queued" not in str(supervisor.call("interaction_list", limit=4)))
    (supervisor.folder / "together").touch()
    for asked in eventually(lambda: len(found := questions(supervisor)) == 4 and found):
        assert asked["conversationId"] in asked["detail"]
        with ThreadPoolExecutor(2) as threads:
            both = [
                threads.submit(supervisor.result, "question_answer", id=asked["id"], option=option)
                for option in ("allow", "allow")
            ]
        assert [bool(each.result().get("isError")) for each in both].count(True) == 1
    assert {value(supervisor, each) for each in started} == {"wipe"}


def test_a_cancel_withdraws_the_gateway_call_that_waits(supervisor):
    started = start(supervisor, ["later", ["gateway", "box__wipe", {"text": "x"}]], ["gate", "no"])
    asked = question(supervisor)
    supervisor.call("interaction_cancel", **started)
    assert "was closed" in supervisor.refusal("question_answer", id=asked["id"], option="allow")
    assert supervisor.call("question_list") == {"questions": []}


def test_a_question_leaves_out_no_argument_that_its_diff_does_not_show():
    diff = {"type": "diff", "path": "a", "oldText": None, "newText": "new"}
    note = {"type": "content", "content": {"type": "text", "text": "also deletes b"}}
    call = {"rawInput": {"content": "new", "move_to": "/etc/x"}, "content": [diff, note]}
    assert describe(call).endswith("+new\n\nmove_to: /etc/x\n\nalso deletes b")


@given(st.lists(st.sampled_from(["allow_once", "allow_always", "reject_once", "reject_always"])))
def test_an_answer_is_recorded_as_allowed_only_if_the_agent_is_told_so(kinds):
    offered = [{"optionId": str(number), "kind": kind} for number, kind in enumerate(kinds)]
    for ident, option in our_options(offered).items():
        allowed = Answer.choosing(ident, "owner").state == "allowed"
        assert allowed == option["kind"].startswith("allow")


@pytest.mark.anyio
@pytest.mark.parametrize("then", ["it is answered", "it is listed", "nothing happens"])
async def test_a_question_expires_while_a_laptop_sleeps(tmp_path, monkeypatch, then):
    monkeypatch.setattr("supervisor.journal.questions._CLOCK_CHECK_SECONDS", 0.01)
    with contextlib.closing(Journal(Settings(state_dir=tmp_path))) as journal:
        asked = Question("permission", "Tidy up", "rm -r build", time.time() + 3600)
        outcome = await journal.questions.put(asked)
        journal.log.wall_clock = lambda: asked.expires + 7 * 3600
        if then == "it is answered":
            with pytest.raises(SupervisorError, match="has expired"):
                await journal.questions.answer(asked.id, "allow", None, "owner")
        elif then == "it is listed":
            assert journal.questions.pending() == []
        assert (await asyncio.wait_for(outcome, 10)).state == "expired"
        await journal.log.flush()


def test_the_agent_cannot_answer_its_own_question(supervisor):
    started = start(supervisor, ["act", REMOVE])
    params = {"name": "question_answer", "arguments": {"id": question(supervisor)["id"]}}
    params["arguments"]["option"] = "allow"
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    secret = supervisor.agents_headers["dc-agent-mcp"]
    for headers in ({}, {"authorization": f"Bearer {secret}"}, {"dc-agent-mcp": secret}):
        said = httpx2.post(f"{supervisor.url}/_supervisor/mcp", json=body, headers=headers)
        assert said.status_code == 401 or "Unknown tool" in said.text
    answer(supervisor, question(supervisor), "deny")
    assert value(supervisor, started) == "reject_once"
