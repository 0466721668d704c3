"""The guard within a supervisor. No agent has a user here, so no kernel rule is ever set."""

import re
import sys
from functools import partial

import pytest

from tests.support.commands import output, run
from tests.support.running import eventually, scripted
from tests.support.wire import Recorder, Wire, request

SETTINGS = '[network]\nallow = ["127.0.0.1", "*.listed.test"]\n'


def environment(supervisor):
    lines = supervisor.call("shell", line="env")["output"].splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line)


def proxy_port(supervisor):
    return int(environment(supervisor)["HTTPS_PROXY"].rpartition(":")[2])


def connect(supervisor, authority):
    wire = Wire.to(proxy_port(supervisor))
    wire.send(request(line=b"CONNECT %b HTTP/1.1" % authority.encode()))
    return wire


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    return launch_shared(scripted() + 'env = {https_proxy = "http://own"}\n' + SETTINGS).ready()


def test_the_agent_gets_the_proxy_in_both_letter_cases_whatever_its_settings_say(supervisor):
    env, url = environment(supervisor), f"http://127.0.0.1:{proxy_port(supervisor)}"
    assert {env[n] for n in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")} == {url}
    assert env["NO_PROXY"] == env["no_proxy"] == "localhost,127.0.0.1,::1,0.0.0.0,.localhost"


def test_without_a_user_the_status_says_that_it_is_advice_only(supervisor):
    assert "advice only" in " ".join(supervisor.agent()["warnings"])


def test_the_agent_is_told_what_a_bare_403_means(supervisor):
    client = {"name": "agent", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    greeting = supervisor.rpc("initialize", hello, headers={"dc-agent-mcp": ""})["result"]
    assert "The operator can allow it" in greeting["instructions"]


def test_the_proxy_is_not_proxied(supervisor):
    with Wire.to(supervisor.port) as wire:
        assert wire.ask(request(proxy_port(supervisor))).code == "port_not_allowed"


def test_the_proxy_is_no_view_even_if_the_agent_lists_it(supervisor):
    supervisor.call("set_views", ports=[proxy_port(supervisor), 4321])
    assert [view["port"] for view in supervisor.get("/status")["views"]] == [4321]


def test_listing_loopback_opens_neither_our_port_nor_the_proxys(supervisor):
    for port in (supervisor.port, proxy_port(supervisor)):
        with connect(supervisor, f"127.0.0.1:{port}") as wire:
            assert b"the supervisor's own port" in wire.read().body


def test_an_answer_is_listed_and_revoked_from_the_command_line(supervisor):
    with connect(supervisor, "unknown.test:443") as wire:
        (question,) = eventually(lambda: supervisor.call("question_list")["questions"])
        supervisor.call("question_answer", id=question["id"], option="deny")
        assert wire.read().status == 403

    def listed():
        return {row["host"]: row["source"] for row in output("hosts", against=supervisor)["hosts"]}

    settings = {"127.0.0.1": "settings", "*.listed.test": "settings"}
    assert listed() == {**settings, "unknown.test": "deny"}
    assert output("hosts", "--revoke", "unknown.test", against=supervisor) == {"revoked": True}
    assert listed() == settings


def test_without_the_table_the_agent_gets_no_proxy_and_the_command_says_why(launch):
    supervisor = launch(scripted()).ready()
    assert not [name for name in environment(supervisor) if "proxy" in name.lower()]
    result = run("hosts", against=supervisor)
    assert (result.exit_code, "guard is off" in result.stderr) == (1, True)


def test_an_open_connection_and_an_open_question_do_not_keep_the_machine_awake(launch, closing):
    site = closing(Recorder())
    supervisor = launch("idle_timeout = 1\n" + scripted() + SETTINGS).ready()
    assert closing(connect(supervisor, f"127.0.0.1:{site.port}")).head().status == 200
    closing(connect(supervisor, "unknown.test:443"))
    assert supervisor.exit_code() == 0


def test_a_question_belongs_to_the_interaction_that_caused_it(launch):
    fetch = "import urllib.request; urllib.request.urlopen('http://unknown.test')"
    agent = f'[agent]\nkind = "command"\ncommand = {[sys.executable, "-c", fetch]!r}\n'
    supervisor = launch(agent, env={"SUPERVISOR_NETWORK": "ask"}).ready()
    started = supervisor.call("interaction_start", input="")["interactionId"]
    (question,) = eventually(lambda: supervisor.call("question_list")["questions"])
    supervisor.call("question_answer", id=question["id"], option="deny")
    assert (question["kind"], question["interactionId"]) == ("host", started)


def test_commands_and_services_get_a_proxy_too(launch, closing):
    site = closing(Recorder())
    service = '[[services]]\nname = "env"\ncommand = ["sh", "-c", "echo $https_proxy; sleep 60"]\n'
    supervisor = launch(scripted() + SETTINGS + "[workspace]\n" + service).ready()
    printed = supervisor.call("workspace_exec", command=["printenv", "https_proxy"])["stdout"]
    assert printed.startswith("http://127.0.0.1:")
    logs = partial(supervisor.call, "service_logs", name="env")
    url = eventually(lambda: re.search(r"http://127.0.0.1:\d+", str(logs())))[0]
    with Wire.to(int(url.rpartition(":")[2])) as wire:
        assert wire.ask(request(line=b"GET http://127.0.0.1:%d HTTP/1.1" % site.port)).body == b"ok"
