"""Answering in the console: one gesture answers one question, and only one that was seen."""

import json

import pytest
from playwright.sync_api import Locator, expect

from e2e.console import (
    PHONE,
    address,
    ask_to_run,
    box,
    button,
    no_errors,  # noqa: F401
    open_console,
    open_signed_in,
    press_when_live,
    send,
)
from tests.support.puppet import puppet, questions, start, value
from tests.support.running import eventually

# Clicks Allow in the very moment in which it appears.
CLICK_AT_ONCE = """() => new Promise(resolve => new MutationObserver((_, observer) => {
    const allow = document.querySelector(".choices button");
    if (allow) { observer.disconnect(); allow.click(); resolve(allow.ariaDisabled); }
}).observe(document.body, {childList: true, subtree: true}))"""
# How far from the left each of some characters is drawn.
LEFT_EDGES = """(node, characters) => [...characters].map(character => {
    const texts = document.createTreeWalker(node, NodeFilter.SHOW_TEXT);
    while (!texts.nextNode().data.includes(character));
    const [range, at] = [new Range(), texts.currentNode.data.indexOf(character)];
    range.setStart(texts.currentNode, at);
    range.setEnd(texts.currentNode, at + 1);
    return range.getBoundingClientRect().left;
})"""
# Keeps each list of questions from the page, until a function in `window.held` lets it through.
HOLD_LISTS = """() => {
    const send = window.fetch;
    window.held = [];
    window.fetch = async (url, options) => {
        const response = await send(url, options);
        if (!options.body?.includes("question_list")) return response;
        const body = await response.text();
        await new Promise(resolve => window.held.push(resolve));
        return new Response(body, response);
    };
}"""


@pytest.fixture(scope="module")
def shared(launch_shared):
    return launch_shared(puppet()).ready()


@pytest.fixture
def supervisor(shared):
    yield shared
    for row in shared.call("interaction_list", state="pending")["interactions"]:
        shared.call("interaction_cancel", interactionId=row["interactionId"])
    eventually(lambda: not questions(shared))


@pytest.fixture
def answers(page):
    """The answers that the page has sent."""
    sent = []
    page.on("request", lambda r: "question_answer" in (r.post_data or "") and sent.append(r))
    return sent


def ask(supervisor, *steps):
    """Asks in a conversation of its own, and waits until the question is open."""
    before = len(questions(supervisor))
    started = start(supervisor, *steps, **supervisor.call("conversation_new"))
    eventually(lambda: len(questions(supervisor)) > before)
    return started


def test_the_first_screen_shows_what_waits_and_the_title_counts_it(page, supervisor):
    ask(supervisor, ask_to_run("rm -r build"))
    ask(supervisor, ask_to_run("git push\u202e"))
    open_console(page, supervisor)
    expect(page.locator(".question pre")).to_have_text(["rm -r build", "git push\\u{202e}"])
    expect(page).to_have_title("(2) Supervisor")


def test_a_character_that_only_looks_like_a_space_is_spelled_out(page, supervisor):
    ask(supervisor, ask_to_run("echo a\u00a0#\u2003\u2800; rm b"))
    open_console(page, supervisor, "#/inbox")
    expect(page.locator(".question pre")).to_have_text("echo a\\u{a0}#\\u{2003}\\u{2800}; rm b")


@pytest.mark.parametrize("words", ["\u05d0\u05d1", "\u0628\u062a", "\u0661\u0662"])
def test_words_of_a_right_to_left_script_keep_their_order_in_a_command(page, supervisor, words):
    command = "cat {} > {} 3".format(*words)
    ask(supervisor, ask_to_run(command, command))
    open_console(page, supervisor, "#/inbox")
    for part in ("h3", "pre"):
        edges = page.locator(f".question {part}").evaluate(LEFT_EDGES, ">".join(words) + "3")
        assert edges == sorted(edges)


def test_a_forms_words_hide_nothing(page, supervisor):
    text = "a\u202eb"
    fields = {
        "one": {"type": "string", "title": text, "description": text, "enum": [text]},
        "some": {"type": "array", "title": text, "items": {"enum": [text]}},
    }
    ask(supervisor, ["elicit", "Which?", {"properties": fields}])
    open_console(page, supervisor, "#/inbox")
    assert page.locator(".question form").text_content().count("a\\u{202e}b") == 5


def test_a_list_that_was_read_before_an_answer_does_not_bring_its_question_back(page, supervisor):
    ask(supervisor, ask_to_run("once"))
    open_console(page, supervisor, "#/inbox")
    page.evaluate(HOLD_LISTS)
    start(supervisor, ["tell"])  # Its events make the page read the list.
    eventually(lambda: page.evaluate("held.length") == 1)
    press_when_live(page, "Allow")
    expect(page.locator(".question")).to_have_count(0)
    page.evaluate("held[0]()")
    eventually(lambda: page.evaluate("held.length") == 2)
    assert page.locator(".question").count() == 0


def test_a_hidden_tab_counts_questions_and_wakes_no_button(page, supervisor):
    hide = """hidden => {
        Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    open_console(page, supervisor, "#/inbox")
    page.evaluate(hide, True)
    ask(supervisor, ask_to_run("unseen"))
    expect(page).to_have_title("(1) Supervisor")
    page.wait_for_event("response", lambda response: "overview" in response.url)
    expect(button(page, "Allow")).to_be_disabled()
    page.evaluate(hide, False)
    expect(button(page, "Allow")).to_be_enabled()


@pytest.mark.parametrize("pause", [0, 250])
def test_a_double_click_answers_one_question(page, supervisor, answers, pause):
    first = ask(supervisor, ask_to_run("first"))
    ask(supervisor, ask_to_run("second"))
    open_console(page, supervisor, "#/inbox")
    expect(button(page, "Allow").last).to_be_enabled()
    press_when_live(page, "Allow", lambda allow: allow.dblclick(delay=pause))
    assert value(supervisor, first) == "allow_once"
    expect(page).to_have_title("(1) Supervisor")
    expect(button(page, "Allow")).to_be_enabled()
    assert ([each["detail"] for each in questions(supervisor)], len(answers)) == (["second"], 1)


def test_a_new_button_is_not_live_at_once(page, supervisor, answers):
    open_console(page, supervisor, "#/inbox")
    page.evaluate(f"window.clicked = ({CLICK_AT_ONCE})(); null")
    ask(supervisor, ask_to_run("unseen"))
    assert page.evaluate("window.clicked") == "true"
    expect(button(page, "Allow")).to_be_enabled()
    assert answers == []


def test_a_press_that_began_before_the_question_answers_nothing(page, supervisor, answers):
    first = ask(supervisor, ask_to_run("first"))
    open_console(page, supervisor, "#/inbox")
    button(page, "Allow").hover()
    supervisor.call("interaction_cancel", **first)
    expect(button(page, "Allow")).to_have_count(0)
    page.mouse.down()
    ask(supervisor, ask_to_run("other"))
    expect(button(page, "Allow")).to_be_enabled()
    page.mouse.up()
    page.wait_for_event("response")
    assert answers == []


def test_a_press_that_outlasts_a_dim_moment_answers_nothing(page, supervisor, answers):
    ask(supervisor, ask_to_run("first"))
    open_console(page, supervisor, "#/inbox")
    allow = button(page, "Allow")
    expect(allow).to_be_enabled()
    allow.hover()
    page.mouse.down()
    cover = page.evaluate_handle("document.body.appendChild(document.createElement('div'))")
    cover.evaluate("node => { node.style.cssText = 'position: fixed; inset: 0; z-index: 999' }")
    expect(allow).to_be_disabled()
    cover.evaluate("node => node.remove()")
    expect(allow).to_be_enabled()
    page.mouse.up()
    page.wait_for_event("response")
    assert answers == []


def test_a_button_out_of_view_is_not_live(page, supervisor):
    ask(supervisor, ask_to_run("short"))
    ask(supervisor, ask_to_run("line\n" * 200))
    open_console(page, supervisor, "#/inbox")
    expect(button(page, "Allow").first).to_be_enabled()
    expect(button(page, "Allow").last).to_be_disabled()


def test_a_question_moves_neither_the_box_nor_the_focus_on_a_phone(browser, supervisor):
    with browser.new_context(viewport=PHONE, has_touch=True, is_mobile=True) as context:
        page = context.new_page()
        open_signed_in(page, supervisor, address(supervisor, "#/c/main"))
        box(page).tap()
        before = box(page).bounding_box()
        started = start(supervisor, ask_to_run("one"), ask_to_run("two"))
        expect(button(page, "Allow")).to_be_enabled()
        assert box(page).bounding_box() == before
        expect(box(page)).to_be_focused()
        press_when_live(page, "Allow", Locator.tap)
        expect(page.locator(".question", has_text="two")).to_be_focused()
        press_when_live(page, "Deny", Locator.tap)
        assert value(supervisor, started) == "allow_oncereject_once"
        expect(box(page)).not_to_be_focused()


def test_by_keyboard_the_focus_goes_to_the_next_question_and_a_held_key_answers_one(
    page, supervisor, answers
):
    first = ask(supervisor, ask_to_run("first"))
    second = ask(supervisor, ask_to_run("second"))
    open_console(page, supervisor, "#/inbox")
    expect(button(page, "Allow").first).to_be_enabled()
    page.keyboard.press("Tab")  # The link to its conversation comes first.
    page.keyboard.press("Tab")
    press_when_live(
        page, "Allow", lambda _: (page.keyboard.up("Enter"), page.keyboard.down("Enter"))
    )
    assert value(supervisor, first) == "allow_once"
    expect(page.locator(".question")).to_have_count(1)
    expect(page.locator(".question")).to_be_focused()
    for _ in range(3):
        page.keyboard.press("Tab")
    expect(button(page, "Deny")).to_be_enabled()
    page.keyboard.down("Enter")  # It repeats, since it was never let go.
    page.wait_for_event("response")
    assert len(answers) == 1
    page.keyboard.up("Enter")
    press_when_live(page, "Deny", lambda _: page.keyboard.press("Enter"))
    assert value(supervisor, second) == "reject_once"


def test_a_form_is_checked_and_sent_with_its_types(page, supervisor):
    fields = {
        "count": {"type": "integer", "title": "How many"},
        "sure": {"type": "boolean", "title": "Are you sure"},
        "sizes": {"type": "array", "items": {"enum": ["small", "large"]}},
        "remark": {"type": "string"},
    }
    started = ask(supervisor, ["elicit", "Order?", {"properties": fields, "required": ["count"]}])
    open_console(page, supervisor)
    press_when_live(page, "Send the answer")
    expect(page.get_by_label("How many")).to_be_focused()
    page.get_by_label("How many").fill("3")
    page.get_by_label("Are you sure").check()
    page.get_by_label("large").check()
    press_when_live(page, "Send the answer")
    content = json.loads(value(supervisor, started))["content"]
    assert content == {"count": 3, "sure": True, "sizes": ["large"]}


def test_a_form_of_any_shape_can_be_declined(page, supervisor):
    odd = {"toString": 1}
    field = {"title": odd, "default": odd, "oneOf": [{"const": "a", "title": odd}, None]}
    started = ask(supervisor, ["elicit", "Odd?", {"properties": {"a": field, "b": field, "c": 1}}])
    open_console(page, supervisor, "#/inbox")
    press_when_live(page, "Do not answer")
    assert json.loads(value(supervisor, started)) == {"action": "decline"}


def test_an_answer_from_elsewhere_closes_the_question_in_the_transcript(page, supervisor):
    open_console(page, supervisor, "#/new")
    send(page, ask_to_run("make", "Build it"))
    expect(page.locator(".turn .question")).to_be_visible()
    supervisor.call("question_answer", id=questions(supervisor)[0]["id"], option="deny")
    expect(page.locator(".block-question summary")).to_have_text("DeniedBuild it")
    expect(page).to_have_title("Supervisor")
