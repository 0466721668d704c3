"""What an interaction did, from outside."""

import sys

import pytest

from supervisor.cli.history import describe
from tests.support.commands import output
from tests.support.puppet import REMOVE, puppet, question, start, value
from tests.support.running import closed_port, eventually
from tests.support.toolbox import Toolbox, tool

CALL = {"sessionUpdate": "tool_call", "toolCallId": "5", "title": "Write\x1b[2J", "kind": "edit"}
DONE = {"sessionUpdate": "tool_call_update", "toolCallId": "5", "status": "completed"}


@pytest.fixture(scope="module")
def supervisor(launch_shared, tmp_path_factory):
    box = Toolbox(tmp_path_factory.mktemp("box"), "box", tool("look"), tool("save"))
    work = str(tmp_path_factory.mktemp("work"))
    settings = puppet(cwd=work) + "[workspace]\n" + box.entry(read=["look"], write=["save"])
    supervisor = launch_shared(settings).ready()
    supervisor.call("file_write", path=".gitignore", content="methods\n")
    return supervisor


def receipt(supervisor, started):
    return output("receipt", started["interactionId"], against=supervisor)


def test_a_receipt_has_all_that_one_interaction_did_and_an_undo_says_what_stays(supervisor):
    port = closed_port()
    started = start(
        supervisor,
        *(["update", CALL], ["shell", "echo hi >page.html"], ["update", DONE], ["act", REMOVE]),
        *(["gateway", f"box__{name}", {}] for name in ("look", "save", "absent")),
        ["shell", f"{sys.executable} -m http.server -b 127.0.0.1 {port} >/dev/null 2>&1 &"],
    )
    supervisor.call("question_answer", id=question(supervisor)["id"], option="deny")
    value(supervisor, started)
    found = eventually(lambda: (found := receipt(supervisor, started))["views"] and found)
    assert (found["state"], found["hosts"], found["usage"]) == ("completed", None, None)
    assert found["files"] == [
        {"path": "page.html", "status": "added", "shared": False, "unsure": True}
    ]
    own, *through_gateway = (c for c in found["toolCalls"] if c.get("title") != "Shell")
    assert own == {"title": CALL["title"], "kind": "edit", "status": "completed", "shared": False}
    assert [(each["capability"], each["outcome"], each["wrote"]) for each in through_gateway] == [
        ("box__look", "ok", False),
        ("box__save", "ok", True),
        ("box__absent", "not_offered", False),
    ]
    assert [(each["title"], each["state"]) for each in found["questions"]] == [
        ("Tidy up", "denied")
    ]
    assert [(view["port"], view["shared"]) for view in found["views"]] == [(port, False)]
    assert "Write\\x1b[2J" in "".join(describe(found))

    stays = supervisor.call("workspace_undo", **started)["notUndone"]
    assert [each["capability"] for each in stays] == ["box__save"]
    value(supervisor, later := start(supervisor, ["say", "nothing"]))
    assert [receipt(supervisor, later)[part] for part in ("files", "toolCalls", "views")] == [
        []
    ] * 3


def test_a_call_is_on_its_own_receipt_alone_though_another_task_runs(supervisor):
    other = supervisor.call("conversation_new")
    waiting = start(supervisor, ["say", "begun"], ["gate", "go"], **other)
    eventually(lambda: len(supervisor.call("event_list", **waiting)["events"]) == 2)
    acting = start(supervisor, ["gateway", "box__save", {}], ["shell", "touch go"])
    for started in (acting, waiting):
        value(supervisor, started)
        found = receipt(supervisor, started)
        assert [each["shared"] for each in found["toolCalls"] if "capability" in each] == (
            [False] if started is acting else []
        )
        assert [each["path"] for each in found["files"]] == (["go"] if started is acting else [])


def test_a_flood_of_calls_is_bounded_and_pushes_out_no_write(supervisor):
    flood = (["update", {**CALL, "toolCallId": str(number)}] for number in range(1100))
    value(supervisor, started := start(supervisor, *flood, ["gateway", "box__save", {}]))
    # The write comes by HTTP, and so may overtake updates that are still in the pipe.
    calls = receipt(supervisor, started)["toolCalls"]
    assert [sum(key in each for each in calls) for key in ("title", "truncated")] == [1000, 1]
    assert [each["wrote"] for each in calls if "wrote" in each] == [True]


def test_an_unknown_interaction_is_named(supervisor):
    assert "Unknown interaction" in supervisor.refusal("interaction_receipt", interactionId="99")


GUARD = '[network]\n[[providers]]\nname = "p"\nkind = "ollama"\nrelay = true\n'
FETCH = f"{sys.executable} -c 'import urllib.request as r; r.urlopen(\"http://asked.test/\")'"


def test_a_question_about_a_host_is_on_the_receipt_of_the_task_that_caused_it(launch, tmp_path):
    supervisor = launch(puppet(cwd=str(tmp_path)) + GUARD).ready()
    waiting = start(
        supervisor, ["say", "begun"], ["gate", "go"], **supervisor.call("conversation_new")
    )
    eventually(lambda: len(supervisor.call("event_list", **waiting)["events"]) == 2)
    acting = start(supervisor, ["shell", f"{FETCH} 2>/dev/null; touch go"])
    supervisor.call("question_answer", id=question(supervisor)["id"], option="deny")
    for started in (acting, waiting):
        value(supervisor, started)
    [asked] = receipt(supervisor, acting)["questions"]
    assert (asked["kind"], asked["state"], asked["shared"]) == ("host", "denied", False)
    assert [receipt(supervisor, waiting)[part] for part in ("questions", "hosts")] == [[], []]


def test_a_part_that_was_off_at_the_time_is_not_shown_as_empty(launch):
    before = launch(puppet()).ready()
    value(before, old := start(before, ["say", "one"]))
    before.stop()
    supervisor = launch(puppet() + GUARD, folder=before.folder).ready()
    value(supervisor, new := start(supervisor, ["say", "two"]))
    old, new = receipt(supervisor, old), receipt(supervisor, new)
    assert (old["hosts"], old["usage"], new["hosts"], new["usage"]["calls"]) == (None, None, [], 0)
    assert "did not run with the network guard on" in str(old["notes"])

    row = {"name": "p", "inputTokens": 4, "outputTokens": 2}
    new["usage"]["providers"] = [row | {"cacheReadTokens": 9000, "cacheWriteTokens": 0}]
    assert "  p: 4 in, 2 out, 9,000 read from the cache" in describe(new)


def test_last_names_the_newest_interaction_and_an_empty_cursor_the_first_page(supervisor):
    value(supervisor, started := start(supervisor, ["say", "newest"]))
    assert output("receipt", "last", against=supervisor) == receipt(supervisor, started)
    assert "newest" in str(output("history", "last", against=supervisor)["events"])
    assert supervisor.call("interaction_list", before="") == supervisor.call("interaction_list")


def test_a_call_that_ends_during_a_later_task_stays_on_its_own_receipt(supervisor):
    call = {"sessionUpdate": "tool_call", "toolCallId": "slow", "title": "Publish"}
    end = {"sessionUpdate": "tool_call_update", "toolCallId": "slow", "status": "completed"}
    tasks = [start(supervisor, ["update", update]) for update in (call, end)]
    value(supervisor, tasks[1])
    first, second = (receipt(supervisor, each)["toolCalls"] for each in tasks)
    assert (first, second) == ([{"title": "Publish", "status": "completed", "shared": False}], [])
