"""An ACP agent's conversations, modes and values."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.puppet import REMOVE, data, events, puppet, question, run, start, value
from tests.support.running import eventually

KEY = "sk-a-made-up-key-of-some-length"


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    settings = puppet(pass_env=["DATABASE_URL"], queue=2) + "[limits]\nacp_message = 100_000"
    return launch_shared(settings, env={"DATABASE_URL": KEY}).ready()


def phases(supervisor, **filters):
    rows = supervisor.call("interaction_list", state="pending", **filters)["interactions"]
    return [row["phase"] for row in reversed(rows)]


def listed(supervisor, conversation):
    rows = supervisor.call("conversation_list")["conversations"]
    return next((row for row in rows if conversation.items() <= row.items()), None)


def test_prompts_queue_in_a_conversation_while_another_runs_beside_it(supervisor):
    other = supervisor.call("conversation_new", title="beside")
    held = start(supervisor, ["gate", "first"], ["tell"])
    queued = [start(supervisor, ["tell"]) for _ in range(2)]
    assert "queue is full" in supervisor.refusal("interaction_start", input="one more")
    beside = run(supervisor, ["tell"], **other)
    assert phases(supervisor, conversationId="main") == ["running", "queued", "queued"]
    (supervisor.folder / "first").touch()
    assert {value(supervisor, each) for each in queued} == {value(supervisor, held)} != {beside}
    order = [e["interactionId"] for e in events(supervisor, conversationId="main")]
    assert order[-2:] == [queued[1]["interactionId"]] * 2


def test_closing_a_conversation_cancels_its_work_and_keeps_its_history(supervisor):
    doomed = supervisor.call("conversation_new")
    held = start(supervisor, ["gate", "never"], **doomed)
    assert supervisor.call("conversation_close", **doomed) == {"closed": True}
    assert data(supervisor, "end", **doomed) == [{"state": "cancelled"}]
    assert supervisor.call("interaction_status", **held) == {"state": "cancelled"}
    assert listed(supervisor, doomed) is None
    assert "is closed" in supervisor.refusal("interaction_start", input="hi", **doomed)


def test_modes_and_models_are_offered_and_chosen(supervisor):
    main = listed(supervisor, {"conversationId": "main"})
    assert [(mode["id"], mode["asks"]) for mode in main["modes"]] == [
        ("auto", False),
        ("default", True),
    ]
    assert (main["mode"], [model["id"] for model in main["models"]]) == (
        "default",
        ["small", "large"],
    )
    chosen = supervisor.call("conversation_new", model="large")
    assert run(supervisor, ["tell"], **chosen).endswith("default large")
    assert supervisor.call("conversation_set", mode="auto", **chosen)["mode"] == "auto"
    assert run(supervisor, ["act", REMOVE], **chosen) == "unasked"
    assert chosen["conversationId"] in supervisor.agent()["warnings"][0]
    supervisor.call("conversation_close", **chosen)
    assert supervisor.agent()["warnings"] == []


@pytest.mark.parametrize(
    ("tool", "arguments", "named"),
    [
        ("interaction_start", {"input": "hi", "conversationId": "nope"}, "Unknown conversation"),
        ("interaction_list", {"conversationId": "nope"}, "Unknown conversation"),
        ("conversation_close", {"conversationId": "nope"}, "Unknown conversation"),
        ("conversation_close", {"conversationId": "main"}, "cannot be closed"),
        ("conversation_new", {"mode": "wild"}, "has: auto, default"),
        ("conversation_set", {"model": "huge"}, "has: small, large"),
        ("event_list", {"conversationId": "nope"}, "Unknown conversation"),
        ("event_list", {"interactionId": "9" * 30}, "Unknown interaction"),
        ("event_list", {"after": 10**9}, "cursor"),
        ("event_list", {"after": -1}, "after"),
        ("question_answer", {"id": "nope", "option": "allow"}, "No open question"),
        ("interaction_views", {"agentId": "other"}, "agentId"),
    ],
)
def test_what_is_unknown_is_named(supervisor, tool, arguments, named):
    assert named in supervisor.refusal(tool, **arguments)


def test_messages_are_set_apart_and_a_link_is_kept(supervisor):
    link = {"type": "resource_link", "name": "report", "uri": "file:///report.md"}
    call = {"sessionUpdate": "tool_call", "toolCallId": "1", "title": "Look"}
    steps = [["say", "Let me ", "a"], ["say", "look.", "a"], ["say", "## Result\n", "b"]]
    assert run(supervisor, *steps, ["update", call], ["say", "See "], ["say", link]) == (
        "Let me look.\n\n## Result\n\nSee [report](file:///report.md)"
    )


@pytest.mark.parametrize("reason", ["max_tokens", "max_turn_requests"])
def test_a_turn_that_a_limit_cut_off_says_so(supervisor, reason):
    started = start(supervisor, ["say", "half"], ["stop", reason])
    cut = {"truncated": True, "stopReason": reason}
    assert supervisor.call("interaction_await", **started) == {"value": "half", **cut}
    assert data(supervisor, "end", **started) == [{"state": "completed", **cut}]


def test_an_update_is_logged_as_it_was_sent(supervisor):
    update = {"sessionUpdate": "from_the_future", "n": 2**70, "_meta": {"é": [None, 1.5]}}
    value(supervisor, started := start(supervisor, ["update", update]))
    assert [event["kind"] for event in events(supervisor, **started)] == ["prompt", "update", "end"]
    assert data(supervisor, "update", **started) == [update]


@pytest.mark.parametrize("step", [1, 5, 100])
def test_a_key_is_in_no_event_however_it_is_cut(supervisor, step):
    value(supervisor, started := start(supervisor, ["leak", "DATABASE_URL", step]))
    logged = "".join(update["content"]["text"] for update in data(supervisor, "update", **started))
    assert KEY[:7].startswith(logged.replace("[redacted]", ""))


@pytest.mark.parametrize(
    ("update", "padding", "why"),
    [
        ('"update": 7', 0, "without a `sessionUpdate`"),
        ('"update": {"a": }', 0, "not JSON"),
        (f'"update": {{"sessionUpdate": "\\ud83d", "a": {"[" * 300}{"]" * 300}}}', 0, "not JSON"),
        ('"update": {"sessionUpdate": "plan", "a": "PADDING"}', 200_000, "[limits] acp_message"),
    ],
)
def test_a_malformed_or_huge_update_is_a_notice_and_harms_nothing(supervisor, update, padding, why):
    line = '{"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "SESSION", %s}}'
    started = start(supervisor, ["line", line % update, padding], ["say", "still here"])
    assert value(supervisor, started) == "still here"
    assert why in data(supervisor, "notice", **started)[0]["text"]


def test_a_huge_request_is_refused_and_not_left_waiting(supervisor):
    assert "[limits] acp_message" in run(supervisor, ["act_large", 200_000])


def test_conversations_and_their_choices_outlast_a_restart_and_a_failed_load(launch):
    first = launch(puppet()).ready()
    other = first.call("conversation_new", model="large")
    before = run(first, ["tell"]), run(first, ["tell"], **other)
    first.stop()
    (first.folder / "bad-loads").write_text("busy")
    second = launch(puppet(), folder=first.folder).ready()
    assert (run(second, ["tell"]), run(second, ["tell"], **other)) == before
    assert "replayed" not in str(events(second))


def test_a_conversation_that_is_really_lost_says_so_and_keeps_its_old_id(launch):
    supervisor = launch(puppet()).ready()
    session = run(supervisor, ["tell"]).split()[0]
    (supervisor.folder / "bad-loads").write_text("gone\n" * 9)
    supervisor.refusal("interaction_await", **start(supervisor, ["die"]))
    assert run(supervisor, ["tell"]).split()[0] != session
    (lost,) = data(supervisor, "notice")
    assert (lost["code"], lost["sessionId"], "gone" in lost["text"]) == (
        "conversation_lost",
        session,
        True,
    )
    assert listed(supervisor, {"conversationId": "main"})["lostSessionId"] == session


def test_it_signs_in_when_asked_by_a_method_that_needs_nobody(launch):
    supervisor = launch(puppet("--login", pass_env=["KEY"]), env={"KEY": "k"}).ready()
    assert run(supervisor, ["say", "in"]) == "in"
    assert "oauth" not in (supervisor.folder / "methods").read_text()


def test_with_no_usable_method_the_error_says_how_to_sign_in(launch):
    supervisor = launch(puppet("--login")).listening()
    assert "api-key (Set KEY.)" in eventually(lambda: supervisor.agent()["error"])
    assert supervisor.agent()["state"] == "failed"
    assert supervisor.call("interaction_list") == {"interactions": []}


def test_deny_written_out_puts_the_agent_in_the_mode_that_asks_and_keeps_it_there(launch):
    supervisor = launch(puppet(permissions="deny")).ready()
    run(supervisor, ["update", {"sessionUpdate": "current_mode_update", "currentModeId": "auto"}])
    assert "may act without asking" in supervisor.agent()["warnings"][0]
    assert run(supervisor, ["act", REMOVE]) == "reject_once"
    assert (supervisor.folder / "methods").read_text().count("set_mode") == 2
    assert data(supervisor, "answer")[0]["by"] == "[agent] permissions"


def test_the_default_deny_denies(launch):
    supervisor = launch(puppet(permissions=None)).ready()
    assert run(supervisor, ["act", REMOVE]) == "reject_once"


def test_other_output_that_quotes_an_answer_ends_no_turn(supervisor):
    stray = (["line", f'debug: sent {{"id": {ident}}}'] for ident in range(200))
    assert run(supervisor, *stray, ["say", "still here"]) == "still here"


def test_a_conversation_that_is_closed_as_a_prompt_starts_has_no_work_left(supervisor):
    with ThreadPoolExecutor(2) as threads:
        for _ in range(10):
            doomed = supervisor.call("conversation_new")
            threads.submit(supervisor.result, "conversation_close", **doomed)
            supervisor.result("interaction_start", input='[["gate", "never"]]', **doomed)
    assert phases(supervisor) == []


def test_a_load_that_hangs_is_given_up_on(launch):
    supervisor = launch(puppet(start_timeout=1)).ready()
    run(supervisor, ["tell"])
    (supervisor.folder / "bad-loads").write_text("gone\ngone\nhang")
    supervisor.refusal("interaction_await", **start(supervisor, ["die"]))
    assert run(supervisor, ["say", "anew"]) == "anew"
    assert data(supervisor, "notice")[0]["code"] == "conversation_lost"


def test_deny_written_out_beats_a_mode_that_was_chosen_before(launch):
    first = launch(puppet()).ready()
    first.call("conversation_set", mode="auto")
    first.stop()
    second = launch(puppet(permissions="deny"), folder=first.folder).ready()
    assert run(second, ["act", REMOVE]) == "reject_once"
    assert "asks nothing" in second.refusal("conversation_set", mode="auto")


def test_closed_conversations_are_listed_apart(supervisor):
    closed = supervisor.call("conversation_new", title="done")
    supervisor.call("conversation_close", **closed)
    newest = supervisor.call("conversation_list", closed=True)["conversations"][0]
    assert newest.items() >= {**closed, "title": "done", "awake": False}.items()
    assert newest["closedAt"] >= newest["createdAt"]


def test_a_row_says_where_and_with_which_agent_it_works(supervisor):
    wanted = {"agent": "acp", "awake": True, "folder": str(supervisor.folder), "branch": None}
    assert listed(supervisor, {"conversationId": "main"}).items() >= wanted.items()


@pytest.mark.parametrize("next_is_queued", [False, True])
def test_a_chunk_that_comes_after_the_turns_end_is_in_its_own_value(supervisor, next_is_queued):
    late = ["later", ["pause", 0.02], ["say", "50 euros", f"m-{next_is_queued}"]]
    first = start(supervisor, ["say", "12", f"m-{next_is_queued}"], late)
    if not next_is_queued:
        value(supervisor, first)
    second = start(supervisor, ["pause", 0.05], ["say", "next", "another"])
    assert (value(supervisor, first), value(supervisor, second)) == ("1250 euros", "next")


def test_a_chunk_that_comes_much_later_is_still_in_no_other_value(supervisor):
    first = start(supervisor, ["say", "12", "m"], ["later", ["gate", "late"], ["say", "50", "m"]])
    value(supervisor, first)
    second = start(supervisor, ["shell", "touch late; sleep 0.3"], ["say", "next", "another"])
    assert value(supervisor, second) == "next"
    assert [each["content"]["text"] for each in data(supervisor, "update", **first)] == ["12", "50"]


@pytest.mark.parametrize("kind", ["allow_once", "reject_once"])
def test_several_choices_of_one_kind_are_each_offered_by_name(supervisor, kind):
    names, ours = ["Red", "Green", "Blue"], "allow" if kind == "allow_once" else "deny"
    options = [{"optionId": name.lower(), "name": name, "kind": kind} for name in names]
    started = start(supervisor, ["act", REMOVE, options])
    asked = question(supervisor)
    labels = {option["id"]: option["label"] for option in asked["options"]}
    assert [labels[ident] for ident in (ours, f"{ours}-2", f"{ours}-3")] == names
    answered = supervisor.call("question_answer", id=asked["id"], option=f"{ours}-3")
    assert answered["state"] == ("allowed" if ours == "allow" else "denied")
    assert value(supervisor, started) == "blue"


def test_an_agent_of_another_protocol_version_is_refused_by_name(launch):
    supervisor = launch(puppet("--version=2")).listening()
    error = eventually(lambda: supervisor.agent()["error"])
    assert "speaks version 2 of ACP, and the supervisor speaks version 1" in error


def test_another_preset_needs_a_preset(supervisor):
    assert "--preset" in supervisor.refusal("conversation_new", agent="codex")
