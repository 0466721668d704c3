"""All that can be said to an agent: attachments, comments, steers and reasons, each once."""

import base64
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor import Client, Settings
from supervisor.agent.acp.reports import commands_in, with_usage
from supervisor.agent.acp.tool_calls import ToolCalls, describe
from supervisor.agent.attachments import Attachments, Upload, file_name
from supervisor.runtime.errors import SupervisorError
from tests.support.holders import holder_of, try_tool
from tests.support.puppet import REMOVE, data, events, puppet, question, run, start, value
from tests.support.running import eventually

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["name", "input", "hint", "amount", "currency"]), inner, max_size=3
        )
    ),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def able(launch_shared):
    return launch_shared(puppet("--able") + "[workspace]\nsnapshots = false").ready()


@pytest.fixture(scope="module")
def plain(launch_shared):
    return launch_shared(puppet()).ready()


def file(name, content, mime_type=None):
    return {"name": name, "mimeType": mime_type, "data": base64.b64encode(content).decode()}


def heard(supervisor):
    return json.loads((supervisor.folder / "prompts").read_text().splitlines()[-1])


def paths_in(text):
    return re.findall(r"^- (/.*) \(", text, re.MULTILINE)


def hold(supervisor, gate, **where):
    """Start a task that runs until the file `gate` is there."""
    started = start(supervisor, ["say", "begun "], ["gate", gate], **where)
    eventually(lambda: events(supervisor, "update", **started))
    return started


def test_an_image_goes_as_one_and_any_other_file_by_its_path(able):
    files = [file("shot.png", PNG), file("../a b.csv", b"1,2", "text/csv")]
    files += [file("fake.png", b"<script>", "image/png")]
    value(able, started := able.call("interaction_start", input="Look", attachments=files))
    words, listed, image = heard(able)
    assert (words["text"], image["mimeType"]) == ("Look", "image/png")
    assert base64.b64decode(image["data"]) == PNG
    paths = [able.folder / path for path in paths_in(listed["text"])]
    assert [path.read_bytes() for path in paths] == [PNG, b"1,2", b"<script>"]
    assert not any(path.is_relative_to(able.folder) for path in paths)
    (prompt,) = data(able, "prompt", **started)
    assert [(each["name"], each["mimeType"]) for each in prompt["attachments"]] == [
        ("shot.png", "image/png"),
        ("a_b.csv", "text/csv"),
        ("fake.png", "application/octet-stream"),
    ]
    assert image["data"] not in json.dumps(events(able))
    got = able.http.get(f"/_supervisor/attachments/main/{prompt['attachments'][2]['id']}")
    assert (got.content, got.headers["content-type"]) == (b"<script>", "application/octet-stream")
    for wrong in ("main/" + "0" * 16, "*/*", "main/%2e%2e"):
        assert able.http.get(f"/_supervisor/attachments/{wrong}").status_code == 404


def test_an_agent_that_takes_no_images_is_told_the_path_and_so_is_the_user(plain, launch):
    command = launch('[agent]\nkind = "command"\ncommand = ["cat"]').ready()
    for supervisor in (plain, command):
        started = supervisor.call("interaction_start", input="", attachments=[file("a.png", PNG)])
        (path,) = paths_in(value(supervisor, started))
        assert (supervisor.folder / path).read_bytes() == PNG
        assert [each["code"] for each in data(supervisor, "notice", **started)] == ["no_images"]


def test_the_limits_of_attachments(able):
    photos = [file(f"{n}.jpg", b"\xff\xd8\xff" + bytes(11_999_997)) for n in range(2)]
    before = len(able.call("interaction_list")["interactions"])
    for files, why in (
        ([*photos, file("x", b"1")], "24,000,001 bytes"),
        ([file("x", b"")] * 11, "10 at most"),
        ([{"name": "x", "data": "data:image/png;base64,AAAA"}], "is not base64"),
        ([{"name": "x"}], "data"),
    ):
        assert why in able.refusal("interaction_start", input="x", attachments=files)
    assert len(able.call("interaction_list")["interactions"]) == before
    value(able, able.call("interaction_start", input="x", attachments=photos))
    assert [block["type"] for block in heard(able)] == ["text", "text", "image", "image"]


def test_a_file_is_stored_once_and_the_oldest_make_room(tmp_path):
    settings = Settings(state_dir=tmp_path / "state", limits={"attachments": 35_000})
    store = Attachments(settings).store
    first, again, second = store("main", [Upload(n, None, bytes(10_000)) for n in "aab"])
    assert first == again
    third = [Upload("c", None, bytes(20_000))]
    with pytest.raises(SupervisorError, match=r"\[limits\] attachments"):
        store("other", third)
    os.utime(first.path, (0, 0))
    store("other", third)
    assert (first.path.exists(), second.path.exists()) == (False, True)


@given(st.text() | st.text("./\\-é\0 ", min_size=150))
def test_any_name_becomes_a_plain_one(name):
    plain = file_name(name)
    assert re.fullmatch(r"\w[\w.-]*", plain)
    assert len(plain.encode()) <= 120
    assert file_name(f"{name}a.png").endswith("a.png")


def test_comments_go_with_their_lines(able, closing):
    comments = [{"path": "a.py", "line": 3, "quote": "+x\n+y", "text": "Why?"}]
    comments += [{"path": "b.py", "text": "Split it."}]
    said = closing(Client(able.url)).run("Also", comments=comments)["value"]
    assert (
        said == "Also\n\nMy comments on these lines:\n\na.py:3\n> +x\n> +y\nWhy?\n\nb.py\nSplit it."
    )


def test_a_steer_joins_the_running_task(able, closing):
    started = hold(able, "steered")
    steer = closing(Client(able.url)).steer
    assert steer(started["interactionId"], "left", attachments=[("a.png", PNG)]) == {
        "steered": True
    }
    assert heard(able)[-1]["type"] == "image"
    (able.folder / "steered").touch()
    assert value(able, started).startswith("begun left")
    assert [(e["text"], e["by"]) for e in data(able, "steer", **started)] == [("left", "owner")]


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        ("plain", "left", "cannot be steered"),
        ("able", "promptRequired", "not at work"),
        ("able", "failed", "refused it"),
        ("able", "/compact", "only between tasks"),
    ],
)
def test_a_steer_that_cannot_be_taken_is_the_next_prompt(request, name, text, why):
    supervisor = request.getfixturevalue(name)
    started = hold(supervisor, "never")
    result = supervisor.call("interaction_steer", input=text, **started)
    assert (result["steered"], why in result["notes"][0]) == (False, True)
    supervisor.call("interaction_cancel", **started)
    assert value(supervisor, {"interactionId": result["interactionId"]}) == text
    assert data(supervisor, "steer", **started) == []


def test_a_steer_after_the_end_is_the_next_prompt_of_its_conversation(able):
    where = able.call("conversation_new")
    value(able, started := start(able, ["say", "x"], **where))
    following = able.call("interaction_steer", input="more", **started)["interactionId"]
    assert value(able, {"interactionId": following}) == "more"
    assert [each["text"] for each in data(able, "prompt", **where)][1:] == ["more"]
    assert "empty" in able.refusal("interaction_steer", input=" ", **started)
    able.call("conversation_close", **where)
    assert "is closed" in able.refusal("interaction_steer", input="more", **started)


def test_a_steer_obeys_the_scopes_of_a_prompt(able):
    runner, where = holder_of(able, "read", "run"), able.call("conversation_new", mode="auto")
    loose, asking = hold(able, "never", **where), hold(able, "never")
    assert "scope answer" in runner.refusal("interaction_steer", input="rm", **loose)
    assert "scope answer" in runner.refusal("interaction_steer", input="/init", **asking)
    assert runner.call("interaction_steer", input="$x", **asking) == {"steered": True}
    assert heard(able)[0]["text"] == "Task: $x"
    assert try_tool(runner, "interaction_start", input="rm", mode="auto").status_code == 403
    able.call("conversation_close", **where)
    able.call("interaction_cancel", **asking)


def test_a_reason_reaches_the_agent_before_it_tries_another_way(plain):
    started = start(plain, ["act", REMOVE], ["gate", "never"], ["say", "another way"])
    asked = question(plain)["id"]
    assert "goes with a denial" in plain.refusal(
        "question_answer", id=asked, option="allow", reason="x"
    )
    plain.call("question_answer", id=asked, option="deny", reason="Keep build/cache")
    said = value(plain, started)
    assert said.endswith("I said no to this: Tidy up\n\nKeep build/cache")
    assert "another way" not in said
    assert data(plain, "answer", **started)[0]["reason"] == "Keep build/cache"


@pytest.mark.parametrize("reason", ["Why", None], ids=["we end the turn", "the agent does"])
def test_a_steer_that_a_denial_would_drop_unread_is_given_again(able, reason):
    rest = ["gate", "never"] if reason else ["stop", "cancelled"]
    started = start(able, ["act", REMOVE], rest)
    asked = question(able)["id"]
    able.call("interaction_steer", input="Mind the gap", **started)
    able.call("question_answer", id=asked, option="deny", reason=reason)
    assert value(able, started).count("Mind the gap") == 2


@pytest.mark.parametrize("status", ["completed", "failed"])
@pytest.mark.parametrize("is_asking", [False, True])
def test_a_steer_is_read_when_a_call_ends_unless_the_agent_is_asking(able, status, is_asking):
    gate = f"end-{status}-{is_asking}"
    ended = {"sessionUpdate": "tool_call_update", "toolCallId": "slow", "status": status}
    call = [["gate", gate], ["update", ended]]
    steps = [["later", *call]] if is_asking else [["say", "begun"], *call]
    started = start(able, *steps, ["act", REMOVE], ["gate", "never"])
    eventually(lambda: events(able, "question" if is_asking else "update", **started))
    able.call("interaction_steer", input="Mind the gap", **started)
    (able.folder / gate).touch()
    eventually(lambda: ended in data(able, "update", **started))
    able.call("question_answer", id=question(able)["id"], option="deny", reason="Why")
    assert value(able, started).count("Mind the gap") == 1 + is_asking


def test_a_reason_between_tasks_is_a_prompt_of_its_own(plain):
    run(plain, ["later", ["gate", "ask-now"], ["act", REMOVE]])
    (plain.folder / "ask-now").touch()
    plain.call("question_answer", id=question(plain)["id"], option="deny", reason="Not now")
    eventually(lambda: data(plain, "prompt")[-1]["text"].endswith("Not now"))


def test_a_mode_and_a_timeout_hold_for_one_task(plain):
    assert run(plain, ["act", REMOVE], mode="auto") == "unasked"
    stopped = start(plain, ["gate", "never"], mode="auto", timeoutSeconds=0.2)
    assert "after 0.2 s (its timeout)" in plain.refusal("interaction_await", **stopped)
    assert plain.call("conversation_list")["conversations"][0]["mode"] == "default"
    assert run(plain, ["tell"]).split()[1] == "default"
    assert "auto, default" in plain.refusal("interaction_start", input="x", mode="wild")


def test_a_repeated_request_takes_effect_once_even_across_a_restart(launch):
    first = launch(puppet("--able")).ready()
    held = hold(first, "never")
    calls = [
        ("interaction_start", {"input": "one", "requestId": "a"}),
        ("interaction_start", {"input": "two", "requestId": "a"}),
        ("interaction_steer", {"input": "three", "requestId": "b", **held}),
        ("conversation_new", {"requestId": "c"}),
    ]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda each: first.call(each[0], **each[1]), calls * 2))
    assert results[:4] == results[4:]
    first.call("interaction_cancel", **held)
    first.stop()
    second = launch(None, first.folder).ready()
    assert [second.call(tool, **arguments) for tool, arguments in calls] == results[:4]
    assert (len(data(second, "prompt")), len(data(second, "steer"))) == (3, 1)


def test_the_agents_commands_and_figures(plain):
    commands = [{"name": "init", "description": "Set up", "input": {"hint": "what"}}, {"name": 1}]
    limit = {"status": "allowed_warning", "rateLimitType": "five_hour", "utilization": 0.9}
    usage = {"sessionUpdate": "usage_update", "used": 10, "size": 100}
    started = start(
        plain,
        ["update", {"sessionUpdate": "available_commands_update", "availableCommands": commands}],
        ["update", usage | {"cost": {"amount": 0.5, "currency": "USD"}}],
        ["update", usage | {"used": 20, "_meta": {"_claude/rateLimit": limit}}],
    )
    value(plain, started)
    run(plain, ["say", "It reports nothing this time."])
    reported = {
        "context": {"used": 20, "size": 100},
        "cost": {"amount": 0.5, "currency": "USD"},
        "limits": [{"name": "five_hour", "status": "allowed_warning", "used": 0.9}],
    }
    assert plain.call("interaction_receipt", **started)["reported"] == reported
    assert plain.call("conversation_list")["conversations"][0]["reported"] == reported
    assert plain.call("command_list", **plain.call("conversation_new"))["commands"] == [
        {"name": "init", "description": "Set up", "hint": "what"}
    ]


@given(JSON, JSON)
def test_whatever_an_agent_reports_stays_plain_json(one, other):
    limit = {"status": "x", "utilization": one, "resetsAt": other}
    update = {"used": one, "size": other, "cost": one, "_meta": {"_claude/rateLimit": limit}}
    report = with_usage({}, update)
    assert json.loads(json.dumps(report, allow_nan=False)) == report
    assert report.get("context", {"size": 1})["size"] > 0
    assert all(type(each["name"]) is str for each in commands_in({"availableCommands": one}))


@pytest.mark.parametrize("repeats", [True, False])
def test_a_plan_is_shown_once(repeats):
    plan = "# Plan\n1. Sort"
    content = [{"type": "content", "content": {"type": "text", "text": plan}}]
    call = {
        "toolCallId": "1",
        "kind": "switch_mode",
        "rawInput": {"plan": plan},
        "content": content,
    }
    (calls := ToolCalls()).merge({"sessionUpdate": "tool_call", **call})
    asked = call if repeats else call | {"rawInput": {}, "content": []}
    assert describe(calls.asked_about(asked)) == plan


def test_files_are_found_by_parts_of_their_paths(able):
    for path in ("src/app.py", "src/apple/core.py", "docs/my app.md", "node_modules/x/app.js"):
        able.call("file_write", path=path, content="")
    found = able.call("file_search", query="APP")["paths"]
    assert found == ["src/app.py", "docs/my app.md", "src/apple/core.py"]
    (able.folder / ".gitignore").write_text("docs/\nnode_modules/\n")
    able.call("workspace_exec", command=["git", "init"])
    assert able.call("file_search", query="app")["paths"] == ["src/app.py", "src/apple/core.py"]
    assert able.call("file_search", query="src core")["paths"] == ["src/apple/core.py"]
