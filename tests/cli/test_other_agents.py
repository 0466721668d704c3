"""On a terminal: forms, the gateway's questions, and a command's output."""

import json

import pytest

from tests.support.puppet import puppet
from tests.support.terminal import Terminal
from tests.support.toolbox import Toolbox, tool


@pytest.fixture(scope="module")
def supervisor(launch_shared, tmp_path_factory):
    box = Toolbox(tmp_path_factory.mktemp("box"), "box", tool("wipe")).entry(approve=["wipe"])
    return launch_shared(f"{puppet()}[gateway]\napproval_wait = 60\n{box}").ready()


def test_a_gateway_question_shows_the_arguments_that_its_event_lacks(supervisor, closing):
    steps = json.dumps([["gateway", "box__wipe", {"text": "every note"}]])
    run = closing(Terminal("run", steps, against=supervisor))
    run.expect("The gateway asks").expect("every note").expect("? Allow? [y/n] ").type("y\n")
    assert run.expect("Allowed by you").exit_code() == 0


def test_a_form_is_filled_in_field_by_field(supervisor, closing):
    fields = {"size": {"type": "integer"}, "note": {}, "ok": {"type": "boolean", "default": True}}
    steps = json.dumps([["elicit", "Details?", {"properties": fields, "required": ["size"]}]])
    run = closing(Terminal("run", steps, against=supervisor))
    run.expect("[a number, decline] ").type("big\n").expect("Type a whole number")
    run.expect("decline] ").type("3\n").expect("Enter skips, decline] ").type("\n")
    run.expect("[y/n, decline] ").type("\n")
    assert run.expect('"content": {"size": 3, "ok": true}').exit_code() == 0


def test_a_commands_two_streams_are_shown_and_its_value_is_not_repeated(launch, closing):
    shell = launch('[agent]\nkind = "command"\ncommand = ["sh"]\n').ready()
    run = closing(Terminal("run", "echo result; echo warning >&2", against=shell))
    assert run.exit_code() == 0
    assert (run.text.count("result"), run.text.count("  warning")) == (1, 1)
