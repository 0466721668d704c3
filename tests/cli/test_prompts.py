"""Saying things to the agent from the commands, and seeing output as it comes."""

import json

import pytest
from click.testing import CliRunner

from supervisor.cli import main
from tests.support.commands import output, run
from tests.support.puppet import REMOVE, data, puppet, question, start, value
from tests.support.running import eventually
from tests.support.terminal import Terminal


@pytest.fixture(scope="module")
def agent(launch_shared):
    return launch_shared(puppet("--able") + "[workspace]\nsnapshots = false").ready()


@pytest.fixture
def terminal(agent, closing):
    return lambda *arguments: closing(Terminal(*arguments, against=agent))


def from_stdin(agent, content):
    return CliRunner().invoke(main, ["run", "-", "--url", agent.url], input=content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_is_read_from_stdin_however_it_was_saved(agent, encoding):
    result = from_stdin(agent, "Café\r\nsecond\r\n".encode(encoding))
    assert json.loads(result.stdout)["value"] == "Café\nsecond"


def test_what_cannot_be_sent_is_named_and_leaves_no_conversation(agent, tmp_path):
    (large := tmp_path / "large").write_bytes(bytes(24_000_001))
    assert "stdin is empty" in from_stdin(agent, b"\n").stderr
    assert "--attach" in from_stdin(agent, b"ab\xff\xfe\xfa").stderr
    for options, why in (
        (["--attach", str(tmp_path / "none")], "does not exist"),
        (["--attach", str(tmp_path)], "is a directory"),
        (["--attach", str(large)], "24,000,000 bytes"),
        (["--comment", "no line"], "src/app.py:12:"),
        (["--mode", "wild"], "auto, default"),
    ):
        result = run("run", "--new", "x", *options, against=agent)
        assert (bool(result.exit_code), why in result.stderr) == (True, True), result.stderr
    assert len(agent.call("conversation_list")["conversations"]) == 1


def test_files_comments_and_a_search(agent, tmp_path):
    (tmp_path / "log.txt").write_text("boom")
    (agent.folder / "a.py").write_text("one\ntwo\n")
    options = ("--attach", str(tmp_path / "log.txt"), "--comment", "a.py:2: Rename: it")
    said = output("run", "Zebra", *options, against=agent)["value"]
    assert "a.py:2\n> two\nRename: it" in said
    assert "log.txt (text/plain, 4 bytes)" in said
    (row,) = output("history", "--search", "zebra", against=agent)["interactions"]
    assert row["excerpt"].startswith("Zebra")


def test_a_comment_that_cannot_be_quoted_is_sent_and_the_user_is_told(agent):
    (agent.folder / "a.py").write_text("one\n")
    (agent.folder / "a.bin").write_bytes(b"\xff\0")
    places = ("a.py:1", "a.py:2", "a.bin:1", "gone.py:1")
    result = run("run", "x", *(f"--comment={each}: Why?" for each in places), against=agent)
    assert [f"{each} goes without" in result.stderr for each in places] == [False, *[True] * 3]
    assert (result.exit_code, result.stdout.count("Why?")) == (0, 4)


def test_an_empty_prompt_is_refused_and_leaves_no_conversation(agent):
    before = agent.call("interaction_list")
    for words in (["run", ""], ["start", " \n"], ["run", "--new", ""]):
        result = run(*words, against=agent)
        assert (result.exit_code, "input is empty" in result.stderr) == (1, True), result.stderr
    assert agent.call("interaction_list") == before
    assert len(agent.call("conversation_list")["conversations"]) == 1


def test_last_is_steered_asked_about_and_cancelled(agent):
    started = start(agent, ["say", "x"], ["gate", "never"])
    eventually(lambda: data(agent, "update", **started))
    assert output("steer", "last", "left", against=agent) == {"steered": True}
    assert output("status", "last", against=agent) == {"state": "pending"}
    assert output("cancel", "last", against=agent)["cancelled"]
    stopped = run("run", '[["gate", "never"]]', "--timeout", "0.1", against=agent)
    assert (stopped.exit_code, "its timeout" in stopped.stderr) == (1, True)


def test_a_denial_takes_a_reason(agent, terminal):
    started = start(agent, ["act", REMOVE], ["gate", "never"])
    output("answer", question(agent)["id"], "deny", "--reason", "Use git clean", against=agent)
    assert value(agent, started).endswith("Use git clean")
    shown = terminal("run", json.dumps([["act", REMOVE], ["gate", "never"]]))
    shown.expect("? Allow? [y/n/always] ").type("no need for that\n")
    shown.expect("Denied by you. no need for that").expect("I said no to this")
    assert shown.exit_code() == 0


def test_several_lasting_options_go_by_their_own_words(terminal):
    options = [{"optionId": n, "name": f"Yes, {n}", "kind": "allow_always"} for n in "abc"]
    shown = terminal("run", json.dumps([["act", REMOVE, options]]))
    shown.expect("2: Yes, c").expect("? Allow? [y/n/1/2] ").type("2\n")
    shown.expect("Allowed (Yes, c) by you")
    assert "always" not in shown.text


def test_a_line_that_is_typed_in_chat_steers_or_follows(agent, terminal):
    chat = terminal("chat").expect("» ").type('[["say", "Beg"], ["say", "un"], ["gate", "go"]]\n')
    chat.expect("Begun").type("go le").expect("» go le").type("ft\n").expect("  go left")
    chat.type("promptRequired\n").expect("this is its next prompt")
    (agent.folder / "go").touch()
    chat.expect("  promptRequired").expect("» ").type("\x04")
    assert (chat.exit_code(), chat.echoes) == (0, True)
    assert data(agent, "steer")[-1]["text"] == "go left"


@pytest.mark.parametrize("whole", [False, True], ids=["in pieces", "all each time"])
def test_a_long_commands_output_is_shown_as_it_comes_and_once(agent, terminal, whole):
    def update(piece, before="", status="in_progress"):
        text = [{"type": "content", "content": {"type": "text", "text": before + piece}}]
        told = {"content": text} if whole else {"_meta": {"terminal_output_delta": {"data": piece}}}
        call = {"toolCallId": "1", "title": "make", "kind": "execute", "status": status}
        return ["update", {"sessionUpdate": "tool_call_update", **call, **told}]

    steps = [update("first\n"), ["gate", f"on-{whole}"], update("second\n", "first\n", "completed")]
    shown = terminal("run", json.dumps(steps)).expect("│ first")
    (agent.folder / f"on-{whole}").touch()
    assert shown.expect("│ second").exit_code() == 0
    assert (shown.text.count("first"), shown.text.count("second")) == (1, 1)


def test_exec_shows_its_output_as_it_comes_and_gives_a_pipe_all_of_it(agent, closing):
    line = "echo early; until [ -e late ]; do sleep 0.02; done; echo after >&2"
    command = ("exec", "--url", agent.url, "--", "sh", "-c", line)
    shown = closing(Terminal(*command)).expect("early")
    (agent.folder / "late").touch()
    assert (shown.exit_code(), shown.text.count("early"), shown.text.count("after")) == (0, 1, 1)
    piped = run("exec", "--url", agent.url, "--", "sh", "-c", "yes é | head -n 300000")
    assert piped.stdout == "é\n" * 300_000
