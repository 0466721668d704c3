"""Each real coding agent, from its preset alone, through `supervisor serve`.

The tests of one agent share a supervisor. The model is scripted.
"""

import contextlib
import json

import pytest

from e2e.agents import KEY, PATIENCE, Operator, agent_table, environment
from e2e.scripted_model import PAGE, QUESTION, ScriptedModel
from supervisor.agent.presets import PRESETS
from tests.support.running import Supervisor, closed_port, eventually
from tests.support.toolbox import Toolbox, tool

LOOSE_MODES = {"claude": "acceptEdits", "codex": "agent-full-access", "gemini": "yolo"}


class Deployment:
    """A supervisor with a preset, its model, and a tool server behind its gateway."""

    def __init__(self, name, model, root):
        self.name = name
        self.model = model
        self.folder = root / "project"
        self.home = root / "home"
        self.folder.mkdir()
        self.home.mkdir()
        self.box = Toolbox(root, "box", tool("look", "Look at the weather."), tool("send"))

    def start(self):
        self.supervisor = Supervisor(
            self.folder,
            agent_table(self.model) + self.box.entry(read=["look"], approve=["send"]),
            env=environment(self.name, self.model, self.home),
            arguments=("--port", "0", "--preset", self.name),
        )
        self.operator = Operator.of(self.supervisor)
        self.operator.ready()

    def stop(self):
        self.operator.close()
        self.supervisor.stop()


@pytest.fixture(scope="module", params=PRESETS)
def deployment(request, tmp_path_factory):
    with ScriptedModel() as model, contextlib.ExitStack() as stack:
        deployment = Deployment(request.param, model, tmp_path_factory.mktemp(request.param))
        stack.callback(deployment.stop)
        deployment.start()
        yield deployment


@pytest.fixture
def operator(deployment):
    return deployment.operator


def test_it_starts_with_no_warning(operator):
    assert operator.warnings() == []


def test_it_shows_the_diff_and_writes_after_an_allow(operator):
    file = operator.folder / "index.html"
    interaction = operator.client.start(f"[[write {file}]]")
    question = operator.next_question()
    assert (question["kind"], file.exists()) == ("permission", False)
    assert f"+{PAGE.strip()}" in question["detail"]
    assert "index.html" in question["detail"]
    operator.client.answer(question["id"], "allow")
    operator.finish(interaction)
    assert file.read_text() == PAGE


def test_it_shows_the_command_and_runs_it_after_an_allow(operator):
    (question,) = operator.task("[[run touch made-by-command]]", "allow").questions
    assert "touch made-by-command" in question["detail"]
    assert (operator.folder / "made-by-command").exists()


@pytest.mark.parametrize("step", ["write", "run touch"])
def test_it_writes_nothing_after_a_deny(operator, step):
    file = operator.folder / "denied.html"
    assert len(operator.task(f"[[{step} {file}]]", "deny").questions) == 1
    assert not file.exists()


def test_its_steps_are_events(operator):
    interaction = operator.client.start("[[run touch a-step]]")
    operator.finish(interaction, "allow")
    events = operator.client.events(interaction=interaction, follow=False)
    kinds = {event["data"].get("sessionUpdate", event["kind"]) for event in events}
    assert kinds >= {"prompt", "tool_call", "question", "answer", "agent_message_chunk", "end"}


def test_it_calls_the_gateway_with_no_question(deployment, operator):
    outcome = operator.task('[[search weather]] [[call box__look {"text": "sunny"}]]')
    assert "box__look" in outcome.value
    assert "sunny" in str(deployment.box.calls)


def test_a_tool_to_approve_makes_one_question_and_the_call_goes_on(deployment, operator):
    result = {"content": [{"type": "text", "text": "it was posted"}]}
    arguments = json.dumps({"text": "a letter", "result": result}, indent=1)
    outcome = operator.task(f"[[call box__send {arguments}]]", "allow")
    (question,) = outcome.questions
    assert (question["kind"], "a letter" in question["detail"]) == ("tool_call", True)
    assert str(deployment.box.calls).count("a letter") == 1
    assert "it was posted" in outcome.value


def test_what_it_serves_is_the_only_view(operator):
    (operator.folder / "served.html").write_text(PAGE)
    port = closed_port()
    operator.task(f"[[serve {port}]]", "allow")
    assert eventually(operator.view_ports) == [port]
    assert operator.supervisor.http.get("/served.html").text == PAGE


def test_a_cancel_ends_the_models_request_and_the_agent_goes_on(deployment, operator):
    interaction = operator.client.start("[[hang]]")
    assert deployment.model.hanging.wait(PATIENCE)
    operator.client.cancel(interaction)
    assert "still here" in operator.task("[[say still here]]").value
    eventually(lambda: not deployment.model.hanging.is_set())
    assert operator.state(interaction) == "cancelled"
    assert operator.supervisor.agent()["restarts"] == 0


def test_a_cancel_closes_the_open_question(operator):
    interaction = operator.client.start("[[run touch never]]")
    operator.next_question()
    operator.client.cancel(interaction)
    assert "still here" in operator.task("[[say still here]]").value
    assert not (operator.folder / "never").exists()


def test_one_conversation_works_while_another_waits(operator):
    other = operator.client.call("conversation_new")["conversationId"]
    waiting = operator.client.start("[[run touch from-other]]", conversation=other)
    assert operator.next_question()["conversationId"] == other
    assert "meanwhile" in operator.client.run("[[say meanwhile]]")["value"]
    operator.finish(waiting, "allow")
    assert (operator.folder / "from-other").exists()
    assert "meanwhile" not in operator.task("[[recall]]", conversation=other).value


@pytest.mark.agents("claude", "codex")
def test_its_own_question_is_put_to_the_user(operator):
    outcome = operator.task("[[ask]]", "blue")
    (question,) = outcome.questions
    assert (question["kind"], QUESTION in question["detail"]) == ("input", True)
    assert "blue" in outcome.value


@pytest.mark.agents(*LOOSE_MODES)
def test_a_mode_that_asks_less_is_obeyed_and_warned_of(deployment, operator):
    mode, file = LOOSE_MODES[deployment.name], operator.folder / "unasked.html"
    loose = operator.client.call("conversation_new", {"mode": mode})
    operator.task(f"[[write {file}]]", conversation=loose["conversationId"])
    assert file.read_text() == PAGE
    assert operator.warnings() == [
        f"The agent may act without asking: the conversation {loose['conversationId']} is in the "
        f"mode {mode!r}."
    ]
    operator.client.call("conversation_close", {"conversationId": loose["conversationId"]})
    assert operator.warnings() == []


def test_a_chosen_model_is_the_one_that_is_called(deployment, operator):
    main = operator.conversation("main")
    model = [each["id"] for each in main["models"] if each["id"] != main["model"]][-1]
    chosen = operator.client.call("conversation_new", {"model": model})["conversationId"]
    operator.task("[[say another model]]", conversation=chosen)
    called = [
        request.body.get("model") or request.path
        for request in deployment.model.requests
        if request.offers_tools and "another model" in str(request.body)
    ]
    assert model.rpartition("/")[2] in str(called)


@pytest.mark.agents("claude")
def test_a_background_job_may_ask_after_the_turn(operator):
    job = '{"command": "until [ -e built ]; do sleep 0.2; done", "run_in_background": true}'
    file = operator.folder / "late.html"
    operator.task(f"[[tool Bash {job}]] [[later write {file}]]", "allow")
    cursor = operator.client.newest_seq()
    (operator.folder / "built").touch()
    question = operator.next_question()
    assert (question["interactionId"], question["conversationId"]) == (None, "main")
    operator.client.answer(question["id"], "allow")
    eventually(lambda: "Done." in str(list(operator.client.events(cursor, follow=False))))
    assert file.read_text() == PAGE


def test_the_key_reaches_the_model_and_no_log(deployment, operator):
    operator.task("[[run touch shown; env]]", "allow")
    assert {request.key for request in deployment.model.requests if request.offers_tools} == {KEY}
    assert KEY not in str(list(operator.client.events(follow=False))) + operator.supervisor.log


def test_it_remembers_and_still_asks_after_a_restart(deployment):
    deployment.operator.task("[[say marmalade]]")
    deployment.stop()
    deployment.start()
    outcome = deployment.operator.task("[[recall]] [[run touch after-restart]]", "allow")
    assert "marmalade" in outcome.value
    assert len(outcome.questions) == 1
