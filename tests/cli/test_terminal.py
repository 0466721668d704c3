"""The commands as a person uses them, on a real terminal."""

import pytest

from tests.support.terminal import Terminal

pytestmark = pytest.mark.slow

COLOUR, ALLOW = "? Answer [1-3, decline] ", "? Allow? [y/n] "


@pytest.fixture
def terminal(preset, closing):
    return lambda *arguments, **options: closing(Terminal(*arguments, against=preset, **options))


def test_a_run_shows_its_steps_and_asks_in_place(preset, terminal):
    run = terminal("run", "hello").expect("I am a script").expect("≡ Plan").expect(COLOUR)
    run.type("7\n").expect("from 1 to 3").expect(COLOUR).type("2\n")
    run.expect("Answered by you: tomato").expect('+<h1 style="color: tomato">').expect(ALLOW)
    run.type("\n").expect("Type y or n").expect(ALLOW).type("y\n").expect("Allowed by you")
    run.expect("http.server").expect(ALLOW).type("n\n").expect("Denied by you")
    assert run.exit_code() == 0
    assert "tomato" in preset.page.read_text()
    assert b"\x1b[32m+<title>" in run.raw
    assert run.text.count("not allowed to serve") == 1


def test_what_was_typed_ahead_answers_nothing(preset, terminal):
    run = terminal("run", "hello").type("1\ny\n").expect(COLOUR).type("3\ny\ny")
    run.expect("Answered by you: purple").expect(ALLOW).type("\n").expect("Type y or n")
    assert preset.question()["kind"] == "permission"
    assert not preset.page.exists()


def test_a_question_that_is_answered_elsewhere_stops_being_asked(preset, terminal):
    run = terminal("run", "hello").expect(COLOUR)
    preset.answer("teal")
    run.expect("Answered by the owner: teal").expect(ALLOW)


def test_ctrl_c_at_a_question_leaves_it_for_await(preset, terminal):
    run = terminal("run", "hello").expect(COLOUR).type("\x03")
    assert run.exit_code() == 130
    assert run.echoes
    ident = preset.question()["interactionId"]
    assert f"supervisor await {ident}" in run.text
    terminal("await", ident).expect("» hello").expect(COLOUR).type("decline\n").expect("Declined")


def test_ctrl_d_at_a_question_says_how_to_answer_and_waits(preset, terminal):
    run = terminal("run", "hello").expect(COLOUR).type("\x04")
    run.expect(f"supervisor answer {preset.question()['id']} teal")
    preset.answer("teal")
    run.expect(ALLOW)


def test_a_queued_run_says_what_it_waits_behind(preset, terminal):
    first = preset.client.start("the first task")
    preset.question()
    run = terminal("run", "second").expect(f"Queued behind interaction {first}, which waits for an")
    preset.client.cancel(first)
    run.expect("the first task").expect(COLOUR)


def test_chat_goes_on_after_a_cancelled_prompt(preset, terminal):
    chat = terminal("chat").expect("» ").type("one\n").expect(COLOUR)
    preset.cancel_all()
    chat.expect("was cancelled").expect("» ").type("two\n").expect('you asked: "one"')
    chat.expect(COLOUR).type("1\n").expect(ALLOW).type("n\n").expect("» ").type("\x04")
    assert chat.exit_code() == 0


def test_watch_shows_work_that_others_start(preset, terminal):
    watch = terminal("watch").expect("Watching")
    ident = preset.client.start("from elsewhere")
    watch.expect(f"Interaction {ident} in main").expect("» from elsewhere")
    watch.expect(f"supervisor answer {preset.question()['id']} teal")


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["history"], "waiting"),
        (["history", "ID"], "≡ Plan"),
        (["questions"], "2. tomato"),
        (["conversations"], "Only make a plan"),
    ],
)
def test_lists_are_readable_on_a_narrow_terminal(preset, terminal, arguments, shown):
    ident = preset.client.start("a task with a rather long description, for a narrow terminal")
    preset.question()
    listing = terminal(*(ident if word == "ID" else word for word in arguments), columns=40)
    assert listing.exit_code() == 0
    assert shown in listing.text
    assert max(len(line.rpartition("\x1b[2K")[2]) for line in listing.text.split("\n")) < 40


def test_a_run_outlasts_a_killed_supervisor_and_says_what_became_of_it(start_demo, closing):
    demo = start_demo()
    run = closing(Terminal("run", "hello", against=demo)).expect(COLOUR)
    demo.supervisor.process.kill()
    run.expect("The supervisor is gone")
    start_demo(arguments=["--port", str(demo.supervisor.port)])
    assert run.exit_code() == 1
    assert "cut off" in run.text
