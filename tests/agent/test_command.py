import contextlib
import json
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.commands import output, run
from tests.support.puppet import data
from tests.support.running import closed_port, eventually, is_gone
from tests.support.wire import Recorder

GATE = "while [ ! -e gate ]; do sleep 0.02; done"


def agent(*command, more=""):
    return f'[agent]\nkind = "command"\ncommand = {json.dumps(command)}\n{more}\n'


@pytest.fixture(scope="module")
def shell(launch_shared):
    """Here the agent itself is a shell, which reads its input."""
    return launch_shared(agent("sh", more="output_limit = 1000")).ready()


def start(supervisor, text):
    return supervisor.call("interaction_start", input=text)


def result(supervisor, text):
    return supervisor.call("interaction_await", **start(supervisor, text))


def states(supervisor):
    return [each["state"] for each in reversed(supervisor.call("interaction_list")["interactions"])]


def process_in(file):
    return psutil.Process(int(eventually(lambda: file.exists() and file.read_text())))


def test_the_input_is_one_argument_that_no_shell_reads(launch):
    supervisor = launch(agent("printf", "%s|%s", "{input}", "x{input}")).ready()
    text = "$(touch a) `touch b`; 'é' \"*\"\n{input}"
    assert result(supervisor, text) == {"value": text + "|x{input}"}
    for text, why in (("a\0b", "NUL"), ("x" * 3_000_000, "too long")):
        assert why in supervisor.refusal("interaction_await", **start(supervisor, text))


def test_output_is_bounded_and_may_be_any_bytes(shell):
    assert result(shell, r"printf 'a\377\303'; sleep 0.05; printf '\251\303'") == {
        "value": "a\ufffdé\ufffd"
    }
    flood = result(shell, "yes | head -c 20000000; echo end")
    assert (len(flood["value"]), flood["value"][-4:], flood["truncated"]) == (1000, "end\n", True)
    assert result(shell, "exit 0\n" + "#" * 1_000_000) == {"value": ""}


@pytest.mark.parametrize(("end", "told"), [("exit 3", "status 3"), ("kill -9 $$", "signal 9")])
def test_a_rejection_has_the_status_and_the_end_of_stderr(shell, end, told):
    failed = run("run", f"yes | head -c 99999 >&2; echo why >&2; {end}", against=shell)
    assert failed.exit_code == 1
    assert told in failed.stderr
    assert failed.stderr.endswith("why\n")
    assert len(failed.stderr) < 3000


def test_cancel_ends_the_whole_tree(shell):
    script = "trap '' TERM; sleep 600 & echo $! >child; (setsid sleep 600 & echo $! >daemon); wait"
    running = start(shell, script.replace("setsid", "$(command -v setsid)"))
    family = [process_in(shell.folder / name) for name in ("child", "daemon")]
    assert shell.call("interaction_cancel", **running) == {"cancelled": True, "wasActive": True}
    assert all(map(is_gone, family))


def test_run_shows_output_while_it_comes(launch):
    supervisor = launch(agent("sh")).ready()
    script = f"printf 'first\\033[2J\\n'; {GATE}; echo second"
    command = [sys.executable, "-m", "supervisor", "run", script, "--url", supervisor.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as client:
        assert client.stderr.readline() == b"first\\x1b[2J\n"
        (supervisor.folder / "gate").touch()
        printed, rest = client.communicate()
    assert (json.loads(printed), rest) == ({"value": "first\x1b[2J\nsecond\n"}, b"second\n")


def test_runs_take_turns_in_a_bounded_queue(launch):
    supervisor = launch(agent("sh", more="queue = 3")).ready()
    first, *queued = (start(supervisor, f"{GATE}; echo {n} >>order") for n in range(4))
    assert "queue is full" in supervisor.refusal("interaction_start", input="true")
    supervisor.call("interaction_cancel", **queued[1])
    (supervisor.folder / "gate").touch()
    supervisor.call("interaction_await", **queued[2])
    assert (supervisor.folder / "order").read_text().split() == ["0", "1", "3"]
    assert states(supervisor) == ["completed", "completed", "cancelled", "completed"]
    page = supervisor.call("interaction_list", limit=1, before="3", state="completed")[
        "interactions"
    ]
    assert [each["interactionId"] for each in page] == ["1"]
    assert "limit" in supervisor.refusal("interaction_list", limit="all")
    assert "Unknown" in supervisor.refusal(
        "interaction_status", interactionId=first["interactionId"] + ".0"
    )


def test_concurrency_runs_them_side_by_side(launch):
    supervisor = launch(agent("sh", more="concurrency = 2")).ready()
    waiting = start(supervisor, GATE)
    result(supervisor, "touch gate")
    assert supervisor.call("interaction_await", **waiting) == {"value": ""}


@pytest.mark.parametrize("victim", ["supervisor", "agent"])
def test_results_outlive_a_kill_and_a_cut_off_run_is_not_repeated(launch, victim):
    supervisor = launch(agent("sh")).ready()
    result(supervisor, "echo kept")
    cut = start(supervisor, "echo ran >>count; echo $$ >pid; sleep 600")
    start(supervisor, "echo ran >>count")
    running = process_in(supervisor.folder / "pid")
    if victim == "agent":
        psutil.Process(supervisor.agent()["pid"]).kill()
    else:
        supervisor.process.kill()
        supervisor = launch(agent("sh"), folder=supervisor.folder).ready()
    eventually(lambda: is_gone(running))
    assert output("await", "0", against=supervisor) == {"value": "kept\n"}
    assert "cut off" in supervisor.refusal("interaction_await", **cut)
    assert start(supervisor, "true") == {"interactionId": "3"}
    assert states(supervisor)[:3] == ["completed", "rejected", "rejected"]
    assert (supervisor.folder / "count").read_text() == "ran\n"
    assert (supervisor.state_dir / "journal.sqlite3").exists()


def test_an_idle_exit_waits_for_the_run_and_keeps_its_result(launch):
    first = launch(agent("sh"), env={"SUPERVISOR_IDLE_TIMEOUT": "1"}).listening()
    start(first, "sleep 2; echo late")
    assert first.exit_code() == 0
    second = launch(agent("sh"), folder=first.folder).ready()
    assert output("await", "0", against=second) == {"value": "late\n"}


def test_servers_left_running_are_views_oldest_first_until_they_close(launch, closing):
    supervisor = launch(agent("sh")).ready()
    closing(Recorder())  # somebody else's
    high, low, mute = sorted((closed_port() for _ in range(3)), reverse=True)

    def views():
        return [view["port"] for view in supervisor.call("interaction_views")["views"]]

    ssh = f"import socket; s = socket.create_server(('127.0.0.1', {mute}))\n"
    ssh += "while 1: s.accept()[0].send(b'SSH-2.0-x')"
    result(supervisor, f'{sys.executable} -c "{ssh}" &')
    for port, address in ((high, "127.0.0.1"), (low, "::1")):
        result(
            supervisor, f"{sys.executable} -u -m http.server -b {address} {port} & echo $! >{port}"
        )
        eventually(lambda: port in views())  # noqa: B023
    assert views() == [high, low]
    with ThreadPoolExecutor(4) as threads:  # enough log lines to fill a pipe that nobody reads
        pages = threads.map(supervisor.http.get, ["/?" + "x" * 2000] * 60)
        assert {page.status_code for page in pages} == {200}
    process_in(supervisor.folder / str(high)).kill()
    eventually(lambda: views() == [low])


def test_a_missing_program_fails_the_agent_by_name(launch):
    supervisor = launch(agent("no-such-program")).listening()
    assert "no-such-program" in eventually(lambda: supervisor.agent()["error"])


def test_a_failed_run_keeps_the_end_of_its_stdout(shell):
    assert "useful" in shell.refusal("interaction_await", **start(shell, "echo useful; exit 1"))


def printed(supervisor, started):
    return [(each["stream"], each["text"]) for each in data(supervisor, "output", **started)]


def test_what_a_cancelled_run_printed_is_in_its_events(shell):
    started = start(shell, "seq 7; sleep 600")
    eventually(lambda: printed(shell, started))
    shell.call("interaction_cancel", **started)
    assert printed(shell, started) == [("stdout", "1\n2\n3\n4\n5\n6\n7\n")]


def test_a_successful_runs_stderr_is_in_its_events_without_secrets(shell):
    started = start(shell, "echo warning $SUPERVISOR_MCP_SECRET >&2")
    assert shell.call("interaction_await", **started) == {"value": ""}
    assert printed(shell, started) == [("stderr", "warning [redacted]\n")]


def test_a_timeout_ends_a_run_that_blocks_the_queue(launch):
    supervisor = launch(agent("sh", more="timeout = 0.5")).ready()
    endless, behind = start(supervisor, "sleep 600"), start(supervisor, "echo next")
    assert "[agent] timeout" in supervisor.refusal("interaction_await", **endless)
    assert supervisor.call("interaction_await", **behind) == {"value": "next\n"}


def test_an_argument_past_the_systems_limit_names_it_and_suggests_stdin(launch):
    supervisor = launch(agent("true", "{input}")).ready()
    assert result(supervisor, "x" * 131_071) == {"value": ""}
    told = supervisor.refusal("interaction_await", **start(supervisor, "x" * 131_072))
    assert ("131,071" in told, "stdin" in told) == (True, True)


@pytest.mark.parametrize("signal", ["terminate", "kill"])
def test_a_server_that_sheds_its_environment_and_session_is_a_view_and_ends_too(launch, signal):
    supervisor, port = launch(agent("sh")).ready(), closed_port()
    server = f"{sys.executable} -m http.server -b 127.0.0.1 {port}"
    result(supervisor, f"(setsid env -i /bin/sh -c 'echo $$ >pid; exec {server}' &)")
    eventually(lambda: supervisor.http.get("/").status_code == 200)
    hidden = process_in(supervisor.folder / "pid")
    getattr(supervisor.process, signal)()
    eventually(lambda: is_gone(hidden))


def test_a_run_that_nobody_awaits_has_the_drain_time_and_a_queued_one_never_begins(launch):
    first = launch(agent("sh")).ready()
    running = start(first, f"touch begun; {GATE}; echo done")
    queued = start(first, "touch too-late")
    eventually((first.folder / "begun").exists)
    first.process.terminate()
    assert "before its turn" in first.refusal("interaction_await", **queued)
    (first.folder / "gate").touch()
    assert first.exit_code() == 0
    second = launch(agent("sh", more="autoload = false"), folder=first.folder).listening()
    assert second.call("interaction_await", **running) == {"value": "done\n"}
    assert not (first.folder / "too-late").exists()


def test_a_runs_last_words_are_kept_while_the_journal_is_slow(shell):
    flood = "head -c 60000 /dev/zero; sleep 0.05"  # As JSON, that is more than may be queued.
    started = start(
        shell, f"while [ ! -e locked ]; do sleep 0.02; done; {flood}; {flood}; echo end"
    )
    with contextlib.closing(sqlite3.connect(shell.state_dir / "journal.sqlite3")) as other:
        other.execute("BEGIN EXCLUSIVE")
        (shell.folder / "locked").touch()
        time.sleep(0.8)
    assert shell.call("interaction_await", **started)["value"].endswith("end\n")
