import pytest

from tests.support.commands import output, run
from tests.support.running import eventually, scripted_acp

TOKEN = {"SUPERVISOR_TOKEN": "t" * 16}


def value(supervisor, text):
    return output("run", text, against=supervisor)["value"]


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    return launch_shared(scripted_acp("--resumes"), env=TOKEN).ready()


def cancelled(supervisor, text):
    started = supervisor.call("interaction_start", input=text)
    eventually((supervisor.folder / "waiting").exists)
    (supervisor.folder / "waiting").unlink()
    return started


def test_prompts_share_one_conversation_and_a_cancelled_one_leaves_no_words(supervisor):
    session, count = value(supervisor, "hi").split()
    assert supervisor.call("interaction_cancel", **cancelled(supervisor, "wait"))["wasActive"]
    assert value(supervisor, "again") == f"{session} {int(count) + 2}"


def test_it_is_denied_by_default_refused_our_files_and_given_the_gateway(supervisor):
    assert value(supervisor, "permission") == "reject_once"
    assert value(supervisor, "file") == "-32601"
    listed = value(supervisor, "gateway")
    assert (listed[:5], "capability_search" in listed) == ("stdio", True)
    assert value(supervisor, "halves") == "\U0001f600 \ufffd."
    assert "refusal" in run("run", "refuse", against=supervisor).stderr


def test_a_death_rejects_the_prompt_and_the_conversation_is_taken_up_again(supervisor):
    session, restarts = value(supervisor, "hi").split()[0], supervisor.agent()["restarts"]
    assert "status 5" in run("run", "die", against=supervisor).stderr
    eventually(lambda: supervisor.agent()["restarts"] > restarts)
    assert value(supervisor, "hi") == f"{session} 1"


@pytest.mark.slow
def test_allowed_it_gets_permission_once_and_one_that_ignores_a_cancel_is_ended(launch):
    supervisor = launch(scripted_acp("--http") + 'permissions = "allow"', env=TOKEN).ready()
    assert value(supervisor, "permission") == "allow_once"
    listed = value(supervisor, "gateway")
    assert (listed[:4], "capability_search" in listed) == ("http", True)
    assert supervisor.call("interaction_cancel", **cancelled(supervisor, "ignore"))["cancelled"]
    eventually(lambda: supervisor.agent()["restarts"])


def test_an_agent_that_is_not_logged_in_says_so(launch):
    supervisor = launch(scripted_acp("--no-login")).listening()
    assert "Authentication required" in eventually(lambda: supervisor.agent()["error"])
