"""Each conversation has a process of its own, which ends while it is idle."""

import sys

import psutil
import pytest

from tests.support.puppet import REMOVE, data, puppet, question, run, start, value
from tests.support.running import closed_port, eventually, is_gone

OPEN_CALL = {"sessionUpdate": "tool_call", "toolCallId": "open", "kind": "execute"}


def awake(supervisor):
    rows = supervisor.call("conversation_list")["conversations"]
    return [row["conversationId"] for row in rows if row["awake"]]


def process_of(supervisor, **conversation):
    return psutil.Process(int(run(supervisor, ["pid"], **conversation)))


def pending(supervisor):
    return supervisor.call("interaction_list", state="pending")["interactions"]


def sleeps_after_another_has(supervisor):
    """Whether `main`, which was used first, is asleep once a later conversation is."""
    other = supervisor.call("conversation_new")
    run(supervisor, ["tell"], **other)
    eventually(lambda: other["conversationId"] not in awake(supervisor))
    return "main" not in awake(supervisor)


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    return launch_shared(puppet() + "[limits]\ncancel_timeout = 1").ready()


def test_an_idle_conversation_sleeps_and_wakes_with_its_session_mode_and_model(launch):
    supervisor = launch(puppet(sleep_after=0.2)).ready()
    supervisor.call("conversation_set", model="large")
    before, process = run(supervisor, ["tell"]), process_of(supervisor)
    eventually(lambda: is_gone(process))
    agent = supervisor.agent()
    assert (awake(supervisor), agent["state"], agent["pid"]) == ([], "ready", None)
    assert run(supervisor, ["tell"]) == before
    assert before.endswith("default large")
    assert (supervisor.agent()["restarts"], data(supervisor, "notice")) == (0, [])


def test_a_mode_that_is_chosen_during_its_sleep_holds_when_it_wakes(launch):
    supervisor = launch(puppet(sleep_after=0.2)).ready()
    eventually(lambda: not awake(supervisor))
    assert supervisor.call("conversation_set", mode="auto")["awake"] is False
    assert run(supervisor, ["act", REMOVE]) == "unasked"


def test_one_that_serves_a_view_stays_awake_and_the_view_is_its_own(launch):
    supervisor, port = launch(puppet(sleep_after=0.2)).ready(), closed_port()
    other = supervisor.call("conversation_new")
    serve = f"{sys.executable} -m http.server {port} -b 127.0.0.1 >/dev/null 2>&1 &"
    run(supervisor, ["shell", serve], **other)
    (view,) = eventually(lambda: supervisor.get("/status")["views"])
    assert (view["port"], view["conversationId"]) == (port, other["conversationId"])
    assert sleeps_after_another_has(supervisor)
    assert awake(supervisor) == [other["conversationId"]]


def test_one_with_a_background_job_sleeps_only_once_that_has_ended(launch):
    supervisor = launch(puppet(sleep_after=0.2)).ready()
    run(supervisor, ["shell", "while [ ! -e done ]; do sleep 0.1; done >/dev/null &"])
    assert not sleeps_after_another_has(supervisor)
    (supervisor.folder / "done").touch()
    eventually(lambda: not awake(supervisor))


def test_one_that_waits_for_an_answer_between_turns_stays_awake(launch):
    supervisor = launch(puppet(sleep_after=0.5)).ready()
    run(supervisor, ["later", ["pause", 0.1], ["act", REMOVE]])
    asked = question(supervisor)
    assert not sleeps_after_another_has(supervisor)
    assert supervisor.call("question_answer", id=asked["id"], option="allow")["state"] == "allowed"


def test_an_agent_that_cannot_load_sessions_never_loses_one_to_sleep(launch):
    supervisor = launch(puppet("--forgetful", sleep_after=0.2)).ready()
    eventually(lambda: not awake(supervisor))  # It has had no prompt, so nothing is lost.
    before = run(supervisor, ["tell"])
    assert run(supervisor, ["later", ["pause", 0.8], ["shell", "touch lived"]]) == ""
    eventually((supervisor.folder / "lived").exists)
    assert run(supervisor, ["tell"]) == before


def test_past_max_awake_the_longest_idle_sleeps(launch):
    supervisor = launch(puppet(max_awake=2)).ready()
    first, second = (supervisor.call("conversation_new") for _ in range(2))
    for conversation in (first, {}, second):
        run(supervisor, ["tell"], **conversation)
    assert awake(supervisor) == ["main", second["conversationId"]]


def test_with_none_that_can_sleep_a_task_is_queued_and_says_why(launch):
    supervisor = launch(puppet(max_awake=1)).ready()
    held = start(supervisor, ["gate", "go"])
    cancelled, queued = (
        start(supervisor, ["say", "ran"], **supervisor.call("conversation_new")) for _ in range(2)
    )
    eventually(lambda: sum("reason" in row for row in pending(supervisor)) == 2)
    row = pending(supervisor)[1]
    assert row["phase"] == "queued"
    assert "[agent] max_awake" in row["reason"]
    assert "main has a task" in row["reason"]
    assert data(supervisor, "notice", **cancelled)[-1] == {"code": "queued", "text": row["reason"]}
    assert supervisor.call("interaction_cancel", **cancelled)["cancelled"]
    (supervisor.folder / "go").touch()
    assert (value(supervisor, held), value(supervisor, queued)) == ("", "ran")


def test_many_conversations_share_little_room_and_each_keeps_its_session(launch):
    supervisor = launch(puppet(max_awake=2)).ready()
    conversations = [supervisor.call("conversation_new") for _ in range(5)]
    rounds = [[start(supervisor, ["tell"], **each) for each in conversations] for _ in range(2)]
    first, second = ([value(supervisor, each) for each in started] for started in rounds)
    assert (first, len(set(first))) == (second, 5)
    assert len(awake(supervisor)) <= 2


def test_each_conversation_has_a_secret_of_its_own_which_ends_with_it(supervisor):
    other, step = supervisor.call("conversation_new"), ["variable", "SUPERVISOR_MCP_SECRET"]
    mains, others = run(supervisor, step), run(supervisor, step, **other)
    supervisor.call("conversation_close", **other)
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    answers = [
        supervisor.http.post("/mcp", json=ping, headers={"dc-agent-mcp": secret}).status_code
        for secret in (mains, others)
    ]
    assert answers == [200, 401]


@pytest.mark.parametrize("dying", ["main", "another"])
def test_a_crash_ends_one_conversations_task_only(supervisor, dying):
    victim, spared = {}, supervisor.call("conversation_new")
    if dying == "another":
        victim, spared = spared, victim
    process, session = process_of(supervisor, **spared), run(supervisor, ["tell"], **victim)
    held = start(supervisor, ["gate", dying], ["pid"], **spared)
    doomed = start(supervisor, ["die"], **victim)
    queued = start(supervisor, ["tell"], **victim)
    assert "status 5" in supervisor.refusal("interaction_await", **doomed)
    (supervisor.folder / dying).touch()
    assert (value(supervisor, held), value(supervisor, queued)) == (str(process.pid), session)


def test_a_slow_cancel_holds_up_its_own_conversation_only(launch):
    supervisor = launch(puppet()).ready()
    slow, process = supervisor.call("conversation_new"), process_of(supervisor)
    its_process = process_of(supervisor, **slow)
    held = start(supervisor, ["gate", "go"], ["pid"])
    stubborn = start(supervisor, ["say", "begun"], ["pause", 6], **slow)
    eventually(lambda: data(supervisor, "update", **stubborn))
    assert supervisor.call("interaction_cancel", **stubborn)["cancelled"]
    (supervisor.folder / "go").touch()
    assert value(supervisor, held) == str(process.pid)
    assert process_of(supervisor, **slow) == its_process


def test_an_agent_that_ignores_a_cancel_loses_its_own_process_only(supervisor):
    slow, process = supervisor.call("conversation_new"), process_of(supervisor)
    its_process = process_of(supervisor, **slow)
    stubborn = start(supervisor, ["say", "begun"], ["pause", 600], **slow)
    eventually(lambda: data(supervisor, "update", **stubborn))
    assert supervisor.call("interaction_cancel", **stubborn)["cancelled"]
    eventually(lambda: is_gone(its_process))
    assert process_of(supervisor) == process
    assert run(supervisor, ["say", "again"], **slow) == "again"


def test_a_cancel_ends_the_command_that_was_running_and_no_earlier_job(supervisor):
    def process_in(name):
        file = supervisor.folder / name
        return psutil.Process(int(eventually(lambda: file.exists() and file.read_text())))

    own = supervisor.call("conversation_new")
    run(supervisor, ["shell", "sleep 600 >/dev/null & echo $! > job"], ["pause", 0.1], **own)
    started = start(supervisor, ["abandon", "echo $$ > command; exec sleep 600"], **own)
    job, command = process_in("job"), process_in("command")
    supervisor.call("interaction_cancel", **started)
    assert (is_gone(command), is_gone(job)) == (True, False)
    supervisor.call("conversation_close", **own)
    assert is_gone(job)


@pytest.mark.parametrize("beside", [[], [["update", OPEN_CALL]]])
def test_a_cancel_spares_a_job_that_the_same_turn_has_just_started(supervisor, beside):
    own, file = supervisor.call("conversation_new"), supervisor.folder / f"job-{len(beside)}"
    job = ["shell", f"sleep 600 >/dev/null & echo $! > {file}"]
    started = start(supervisor, *beside, job, ["abandon", f"touch {file}-next; sleep 600"], **own)
    eventually(file.with_name(f"{file.name}-next").exists)
    process = psutil.Process(int(file.read_text()))
    supervisor.call("interaction_cancel", **started)
    assert not is_gone(process)
    supervisor.call("conversation_close", **own)


def test_one_that_works_between_turns_is_not_put_to_sleep_for_room(launch):
    supervisor = launch(puppet(max_awake=1, queue=1)).ready()
    run(supervisor, ["later", ["pause", 0.2], ["say", "still here"]])
    eventually(lambda: "still here" in str(data(supervisor, "update")))
    start(supervisor, ["tell"], **supervisor.call("conversation_new"))
    assert "main is working" in eventually(lambda: pending(supervisor)[0].get("reason"))
    another = supervisor.call("conversation_new")
    assert "queue is full" in supervisor.refusal("interaction_start", input="[]", **another)
