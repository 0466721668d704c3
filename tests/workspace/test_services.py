"""Services: kept alive, remembered, and out of the agent's hands if they are the operator's."""

import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.commands import run
from tests.support.running import closed_port, eventually, is_gone, scripted

pytestmark = pytest.mark.slow

SLEEP = ["sleep", "1000"]
AGENT = scripted() + 'services = true\npermissions = "allow"\npass_env = ["MODEL_API_KEY"]\n'
CONFIGURED = """
[[services]]
name = "configured"
command = "sh -c 'env; exec sleep 1000'"
env = {COLOUR = "blue"}
pass_env = ["DATABASE"]
"""
ENV = {"MODEL_API_KEY": "model-key-0123", "DATABASE": "postgres://user:password@db"}


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    return launch_shared(AGENT + CONFIGURED, env=ENV).ready()


def listed(supervisor):
    return {each["name"]: each for each in supervisor.call("service_list")["services"]}


def logs(supervisor, name):
    return supervisor.call("service_logs", name=name)["lines"]


def text_of(result):
    return result["content"][0]["text"]


def test_a_service_that_dies_is_started_again_in_its_folder(supervisor):
    (supervisor.folder / "site").mkdir()
    command = ["sh", "-c", "pwd; exec sleep 1000"]
    started = supervisor.call("service_start", name="again", command=command, cwd="site")
    assert (started["state"], started["cwd"], started["owner"]) == ("ready", "site", "operator")
    psutil.Process(started["pid"]).kill()
    eventually(lambda: len(logs(supervisor, "again")) == 3)
    first, death, second = logs(supervisor, "again")
    assert first == second == f"{supervisor.folder}/site"
    assert "killed by signal 9" in death


def test_stopping_ends_all_that_it_started(supervisor):
    command = ["sh", "-c", "setsid sleep 1000 & echo $!; wait"]
    supervisor.call("service_start", name="family", command=command)
    stray = psutil.Process(int(eventually(lambda: logs(supervisor, "family"))[0]))
    supervisor.call("service_stop", name="family")
    assert is_gone(stray)
    assert listed(supervisor)["family"]["state"] == "stopped"
    supervisor.call("service_stop", name="family", remove=True)
    assert "family" not in listed(supervisor)


def test_a_service_has_its_own_variables_and_no_model_key(supervisor):
    eventually(lambda: "COLOUR=blue" in logs(supervisor, "configured"))
    env = psutil.Process(listed(supervisor)["configured"]["pid"]).environ()
    assert (env["DATABASE"], env.get("MODEL_API_KEY")) == (ENV["DATABASE"], None)
    assert "DATABASE=[redacted]" in logs(supervisor, "configured")


def test_logs_keep_the_newest_lines(supervisor):
    supervisor.call("service_start", name="loud", command=["sh", "-c", "seq 9999; exec sleep 1000"])
    eventually(lambda: logs(supervisor, "loud")[-1] == "9999")
    assert len(logs(supervisor, "loud")) == 200


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"command": ["no-such"]}, "No such file"),
        ({"command": ["npm run dev"]}, "sh -c"),
        ({"command": ["sh", "-c", "echo port in use; exit 1"]}, "port in use"),
        ({"command": ["sh", "-c", "sleep 1000", *[""] * 9000]}, "characters long"),
        ({"command": SLEEP, "cwd": ".."}, "out of the workspace"),
        ({"command": SLEEP, "cwd": "nowhere"}, "No such file"),
        ({}, "There is no service wrong"),
    ],
)
def test_a_start_that_fails_says_why_and_leaves_nothing(supervisor, arguments, cause):
    assert cause in supervisor.refusal("service_start", name="wrong", **arguments)
    assert "wrong" not in listed(supervisor)


def test_a_failed_replacement_brings_back_the_old_service(supervisor):
    supervisor.call("service_start", name="kept", command=SLEEP)
    supervisor.refusal("service_start", name="kept", command=["false"])
    eventually(lambda: listed(supervisor)["kept"]["state"] == "ready")
    assert listed(supervisor)["kept"]["command"] == SLEEP


def test_one_from_the_settings_can_be_stopped_and_started_but_not_changed(supervisor):
    assert "settings" in supervisor.refusal("service_start", name="configured", command=SLEEP)
    supervisor.call("service_stop", name="configured")
    assert listed(supervisor)["configured"]["state"] == "stopped"
    assert supervisor.call("service_start", name="configured")["state"] == "ready"


def test_the_agent_cannot_replace_restart_or_stop_the_operators(supervisor):
    supervisor.call("service_start", name="mine", command=SLEEP)
    for name in ("mine", "configured"):
        pid = listed(supervisor)[name]["pid"]
        for result in (
            supervisor.as_agent("service_start", name=name, command=SLEEP),
            supervisor.as_agent("service_start", name=name),
            supervisor.as_agent("service_stop", name=name),
        ):
            assert "is the operator's" in text_of(result)
        assert listed(supervisor)[name]["pid"] == pid


def test_the_agent_has_no_service_tools_unless_the_settings_say(launch):
    supervisor = launch(scripted() + CONFIGURED).ready()
    tools = supervisor.rpc("tools/list", headers=supervisor.agents_headers)["result"]["tools"]
    assert not [tool for tool in tools if tool["name"].startswith("service_")]
    assert list(listed(supervisor)) == ["configured"]


def test_the_agents_services_rest_while_it_may_not_start_them(launch):
    supervisor = launch(AGENT).ready()
    supervisor.as_agent("service_start", name="its", command=SLEEP)
    for settings, names in ((AGENT.replace('"allow"', '"deny"'), []), (AGENT, ["its"])):
        supervisor.stop()
        supervisor = launch(settings, folder=supervisor.folder).ready()
        assert list(listed(supervisor)) == names


def test_a_service_that_keeps_failing_is_a_warning(launch):
    supervisor = launch(scripted() + '[[services]]\nname = "db"\ncommand = "no-such"').ready()
    eventually(lambda: "The service db did not start" in " ".join(supervisor.agent()["warnings"]))


def test_doctor_does_not_start_a_stored_service(launch):
    supervisor = launch(f'state_dir = "state"\n{scripted()}cwd = "."\n[workspace]').ready()
    command = ["sh", "-c", "echo started >> starts; exec sleep 1000"]
    supervisor.call("service_start", name="web", command=command)
    assert run("doctor", "--config", str(supervisor.folder / "supervisor.toml")).exit_code == 0
    assert (supervisor.folder / "starts").read_text() == "started\n"


def test_the_agents_start_is_a_question_that_shows_the_command_and_the_folder(launch):
    supervisor = launch(scripted() + 'services = true\npermissions = "ask"').ready()
    for option in ("deny", "allow"):
        with ThreadPoolExecutor() as pool:
            call = pool.submit(supervisor.as_agent, "service_start", name="dev", command=SLEEP)
            (question,) = eventually(lambda: supervisor.call("question_list")["questions"])
            assert "sleep 1000" in str(question["detail"])
            assert str(supervisor.folder) in str(question["detail"])
            assert not listed(supervisor)
            supervisor.call("question_answer", id=question["id"], option=option)
        assert bool(call.result().get("isError")) == (option == "deny")
    assert listed(supervisor)["dev"]["owner"] == "agent"


def test_a_service_is_a_view_lets_the_supervisor_go_idle_and_is_back_after_it(launch):
    port = closed_port()
    command = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", str(port)]
    first = launch("idle_timeout = 1\n" + AGENT).ready()
    started = first.as_agent("service_start", name="web", command=command)["structuredContent"]
    server = psutil.Process(started["pid"])
    assert first.exit_code() == 0
    assert is_gone(server)

    second = launch(AGENT, folder=first.folder).ready()
    (first.folder / "page").write_text("served")
    eventually(lambda: second.http.get("/page").text == "served")
    second.stop()

    # Once the agent has lost the right, what it started before stays down.
    assert not listed(launch(scripted() + "[workspace]", folder=first.folder).ready())
