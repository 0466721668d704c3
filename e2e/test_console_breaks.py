"""The console through long runs, lost connections, and a supervisor or an agent that is down."""

import signal

import pytest
from playwright.sync_api import expect

from e2e.console import (
    address,
    button,
    no_errors,  # noqa: F401
    open_console,
    open_signed_in,
    send,
)
from e2e.console.edge import Edge
from tests.support.running import closed_port

SHELL = '[agent]\nkind = "command"\ncommand = ["sh", "-c", "{input}"]\nconcurrency = 30\n'
LOSE_REQUESTS = """wanted => {
    const send = window.fetch;
    window.fetch = (url, options) => !window.isMended && `${url} ${options.body}`.includes(wanted)
        ? Promise.reject(new TypeError("Failed to fetch"))
        : send(url, options);
}"""


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    return launch_shared("heartbeat = 0.5\n" + SHELL).ready()


@pytest.fixture
def conversation(supervisor):
    made = supervisor.call("conversation_new")
    yield made
    supervisor.call("conversation_close", **made)


def place(conversation):
    return f"#/c/{conversation['conversationId']}"


def output(page):
    return "".join(page.locator(".terminal").all_text_contents())


def test_six_long_runs_freeze_nothing_and_each_can_be_cancelled(page, supervisor, conversation):
    open_console(page, supervisor, place(conversation))
    for number in range(7):
        send(page, f"echo run-{number}; sleep 300")
    expect(page.locator(".terminal")).to_have_text([f"run-{number}" for number in range(7)])
    button(page.locator(".turn").last, "Cancel").click()
    expect(page.locator(".turn").last).to_contain_text("Stopped")
    button(page, "Stop").click()
    expect(page.locator(".turn").first).to_contain_text("Stopped")


@pytest.mark.parametrize("fault", [Edge.cut, Edge.silence_streams])
def test_it_catches_up_after_a_break(page, supervisor, conversation, closing, tmp_path, fault):
    edge = closing(Edge(supervisor.port))
    open_signed_in(page, supervisor, f"{edge.url}/_supervisor/console{place(conversation)}")
    send(page, f"seq 50; until [ -e {tmp_path}/go ]; do sleep 0.1; done; seq 51 100")
    expect(page.locator(".terminal")).to_contain_text("50")
    fault(edge)
    (tmp_path / "go").touch()
    expect(page.locator(".receipt")).to_contain_text("Done")
    assert output(page).split() == [str(number) for number in range(1, 101)]


def test_a_frozen_supervisor_is_unreachable_and_then_all_is_clean(page, supervisor):
    open_console(page, supervisor)
    supervisor.inspect.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#state")).to_have_text("unreachable")
        expect(page.locator(".banner")).to_contain_text("catches up by itself")
    finally:
        supervisor.inspect.send_signal(signal.SIGCONT)
    expect(page.locator("#state")).to_have_text("ready")
    expect(page.locator(".note.bad, .toast")).to_have_count(0)


@pytest.mark.parametrize("behind_edge", [False, True])
def test_a_restart_loses_no_prompt_and_leaves_no_stale_error(page, launch, closing, behind_edge):
    arguments = ["--port", str(closed_port())]
    first = launch(SHELL, arguments=arguments).ready()
    url = closing(Edge(first.port)).url if behind_edge else first.url
    open_signed_in(page, first, f"{url}/_supervisor/console")
    send(page, "echo before")
    expect(page.locator(".terminal")).to_have_text("before")
    first.stop()
    expect(page.locator("#state")).to_have_text("unreachable")
    send(page, "echo after")
    expect(page.get_by_role("status").filter(has_text="echo after")).to_contain_text("kept here")

    launch(SHELL, folder=first.folder, arguments=arguments).ready()
    expect(page.locator("#state")).to_have_text("ready")
    expect(page.locator(".note.bad, .toast")).to_have_count(0)
    expect(page.locator(".terminal")).to_have_text(["before", "after"])


@pytest.mark.parametrize("wanted", ["interaction_receipt", "events?conversationId"])
def test_a_part_that_failed_to_load_comes_by_itself(page, supervisor, conversation, wanted):
    started = supervisor.call("interaction_start", input="echo hello", **conversation)
    supervisor.call("interaction_await", **started)
    page.add_init_script(f"({LOSE_REQUESTS})({wanted!r})")
    open_console(page, supervisor, place(conversation))
    expect(page.locator(".scroller .note.bad")).to_contain_text("cannot be reached")
    page.evaluate("window.isMended = true")
    page.locator(".outcome summary").click()
    expect(page.locator(".receipt .facts")).to_be_visible()
    expect(page.locator(".note.bad")).to_have_count(0)


def test_a_running_task_is_not_hidden_by_later_ones(page, supervisor, conversation):
    supervisor.call("interaction_start", input="sleep 300", **conversation)
    for number in range(21):
        started = supervisor.call("interaction_start", input=f"echo {number}", **conversation)
        supervisor.call("interaction_await", **started)
    open_console(page, supervisor, place(conversation))
    button(page, "Stop").click()
    expect(page.locator(".turn")).to_have_count(22)
    expect(page.locator(".turn").first).to_contain_text("Stopped")


def test_all_of_a_long_output_is_there(page, supervisor, conversation):
    open_console(page, supervisor, place(conversation))
    send(page, "seq -w 1 60000")
    for _ in ("as it streams", "from the history"):
        expect(page.locator(".receipt")).to_be_in_viewport()
        expect(page.locator(".bubble")).to_be_attached()
        assert output(page) == "".join(f"{number:05}\n" for number in range(1, 60001))
        page.reload()


def test_the_history_is_shown_while_the_agent_is_down(page, launch):
    first = launch(SHELL).ready()
    first.call("interaction_await", **first.call("interaction_start", input="echo yesterday"))
    first.stop()
    down = launch(SHELL + "autoload = false", folder=first.folder).listening()
    open_signed_in(page, down, address(down))
    expect(page.locator(".terminal")).to_have_text("yesterday")
    expect(page.locator(".banner")).to_contain_text("not loaded")
