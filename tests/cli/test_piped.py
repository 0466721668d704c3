"""The commands as a program uses them."""

import json
import subprocess
import sys

import pytest

from tests.support.commands import output, run


def piped(*arguments, against):
    command = [sys.executable, "-m", "supervisor", *arguments, "--url", against.url]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, **pipes, encoding="utf-8")


def test_a_run_prints_how_to_answer_and_waits(preset):
    with piped("run", "hello", against=preset) as process:
        for wanted in (" teal\n", " deny\n"):
            line = next(x for x in process.stderr if "answer " in x and x.endswith(wanted))
            output(*line.split()[2:], against=preset)
        printed, _ = process.communicate()
    assert "I wrote nothing" in json.loads(printed)["value"]


def test_watch_prints_an_event_a_line(preset):
    after = str(preset.client.newest_seq())
    preset.client.start("watched")
    with piped("watch", "--after", after, "--conversation", "main", against=preset) as process:
        events = (json.loads(line) for line in process.stdout)
        prompt = next(event for event in events if event["kind"] == "prompt")
        process.kill()
    assert prompt["data"] == {"text": "watched", "by": "owner"}


def test_chat_runs_each_line_in_the_conversation(preset):
    ident = output("conversations", "new", "--mode", "plan", against=preset)["conversationId"]
    with piped("chat", "--conversation", ident, against=preset) as process:
        printed, _ = process.communicate("one\n\ntwo\n")
    _, second = map(json.loads, printed.splitlines())
    assert 'you asked: "one"' in second["value"]
    rows = output("history", "--conversation", ident, against=preset)["interactions"]
    assert [row["input"] for row in rows] == ["two", "one"]


def test_history_gives_an_interactions_events(preset):
    preset.client.cancel(ident := preset.client.start("hello"))
    kinds = [event["kind"] for event in output("history", ident, against=preset)["events"]]
    assert (kinds[0], kinds[-1]) == ("prompt", "end")


def test_a_form_is_answered_with_json_and_only_once(preset):
    preset.client.start("hello")
    ident = preset.question()["id"]
    assert [q["id"] for q in output("questions", against=preset)["questions"]] == [ident]
    assert output("answer", ident, '{"colour": "teal"}', against=preset)["state"] == "answered"
    again = run("answer", ident, "teal", against=preset)
    assert (again.exit_code, "already answered" in again.stderr) == (1, True)


def test_a_conversation_is_opened_changed_and_closed(preset):
    ident = output("conversations", "new", "my", "page", against=preset)["conversationId"]
    changed = output("conversations", "set", ident, "--mode", "plan", against=preset)
    assert (changed["title"], changed["mode"]) == ("my page", "plan")
    assert output("conversations", "close", ident, against=preset) == {"closed": True}
    listed = output("conversations", against=preset)["conversations"]
    assert ident not in [each["conversationId"] for each in listed]


@pytest.mark.parametrize(
    ("arguments", "status", "named"),
    [
        (["history", "999"], 1, "999"),
        (["history", "0", "--limit", "3"], 2, "--limit"),
        (["await", "999"], 1, "999"),
        (["answer", "nope", "allow"], 1, "nope"),
        (["watch", "--after", "999999"], 1, "999999"),
        (["conversations", "set", "--mode", "wild"], 1, "default, plan"),
        (["conversations", "set"], 2, "--mode"),
        (["conversations", "close", "main"], 1, "main"),
        *(
            ([*command, "--conversation", "nope"], 1, "nope")
            for command in (["run", "x"], ["chat"], ["watch"], ["history"], ["questions"])
        ),
    ],
)
def test_bad_input_is_named(preset, arguments, status, named):
    result = run(*arguments, against=preset)
    assert (result.exit_code, result.stdout) == (status, "")
    assert named in result.stderr
