import os
import pty
import signal
import subprocess
import sys

import pytest

from supervisor.cli import main
from tests.support.commands import output, run
from tests.support.running import closed_port
from tests.support.wire import Recorder, response


@pytest.fixture(scope="module")
def demo(launch_shared):
    return launch_shared().ready()


def test_each_command_prints_the_structured_result(demo):
    ident = output("start", "sleep 300", against=demo)["interactionId"]
    assert output("status", ident, against=demo) == {"state": "pending"}
    assert output("cancel", ident, against=demo) == {"cancelled": True, "wasActive": True}
    assert output("run", "serve x", against=demo) == {"value": "serve x"}
    assert output("views", against=demo) == output("call", "interaction_views", against=demo)
    assert output("status", against=demo)["agent"]["state"] == "ready"
    started = output("call", "interaction_start", '{"input": "hi"}', against=demo)
    assert output("await", started["interactionId"], against=demo) == {"value": "hi"}


@pytest.mark.parametrize(
    ("arguments", "status", "named"),
    [
        (["run", "reject"], 1, "reject"),
        (["await", "999"], 1, "999"),
        (["call", "nope"], 1, "nope"),
        (["call", "interaction_start", "{"], 2, "not JSON"),
        (["call", "interaction_start", "[]"], 2, "object"),
        (["start"], 2, "TEXT"),
    ],
)
def test_a_failure_has_its_exit_status_and_prints_no_result(demo, arguments, status, named):
    result = run(*arguments, against=demo)
    assert (result.exit_code, result.stdout) == (status, "")
    assert named in result.stderr


def test_a_server_that_is_not_running_is_named_without_the_urls_secrets():
    port = closed_port()
    result = run("status", "--url", f"http://me:hunter2@localhost:{port}/?k=hunter2")
    assert result.exit_code == 3
    assert f"localhost:{port}" in result.stderr
    assert "supervisor serve" in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("body", [b"<html>", b"{}", b"[1]", b'{"result": 1}'])
def test_another_program_on_the_port_is_told_apart(closing, body):
    result = run("run", "x", "--url", f"localhost:{closing(Recorder(response(body))).port}")
    assert result.exit_code == 3
    assert "not as a supervisor" in result.stderr


@pytest.mark.parametrize("url", ["ftp://x", "http://", "http://localhost:99999", "http://x:y"])
def test_a_wrong_url_is_a_usage_error(url):
    assert run("status", "--url", url).exit_code == 2


def test_a_port_in_use_is_named(launch, demo):
    second = launch(arguments=["--port", str(demo.port)])
    assert second.exit_code() == 2
    assert f"port {demo.port}" in second.log
    assert "in use" in second.log


@pytest.mark.parametrize("name", main.commands)
def test_every_command_has_help(name):
    assert main.commands[name].help.split()[0] in run(name, "--help").stdout


def test_a_terminal_gets_a_spinner_and_ctrl_c_leaves_the_interaction_running(demo):
    ident = demo.call("interaction_start", input="sleep 300")["interactionId"]
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "supervisor", "await", ident, "--url", demo.url]
    env = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        while shown.count(b"waiting for") < 2:
            shown += os.read(ours, 1000)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    os.close(ours)
    assert demo.call("interaction_status", interactionId=ident) == {"state": "pending"}
    demo.call("interaction_cancel", interactionId=ident)


def test_the_package_and_its_commands_import_nothing_slow():
    code = "import sys, supervisor.cli; print({'mcp', 'pydantic', 'uvicorn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"
