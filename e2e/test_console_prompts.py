"""The prompt box loses nothing and sends nothing twice, and the console's lesser cases."""

import re

import pytest
from playwright.sync_api import expect

from e2e.console import (
    PHONE,
    address,
    ask_to_run,
    box,
    button,
    edit,
    go,
    no_errors,  # noqa: F401
    open_console,
    paste,
    press_when_live,
    send,
    tool_call,
    undo,
)
from tests.support import puppet


@pytest.fixture
def agent(launch, page):
    supervisor = launch(
        puppet.puppet("--able") + "[workspace]\nignore = ['log', 'methods', 'prompts']"
    ).ready()
    open_console(page, supervisor)
    return supervisor


def break_calls(page, tool, how):
    def meddle(route):
        how(route) if f'"name":"{tool}"' in route.request.post_data else route.fallback()

    page.route("**/_supervisor/mcp", meddle)


def prompts(agent):
    return [each["text"] for each in puppet.data(agent, "prompt")]


def test_a_prompt_outlasts_its_page_with_its_files(agent, page, tmp_path):
    paste(page, "notes.txt", b"abc", "drop")
    box(page).fill("half")
    expect(page.locator(".composer .chip")).to_have_count(1)
    page.reload()
    expect(box(page)).to_have_value("half")
    expect(page.locator(".composer .chip")).to_contain_text("notes.txt")
    break_calls(page, "interaction_start", lambda route: route.abort())
    send(page, "whole")
    expect(page.locator(".unsent")).to_contain_text("It is kept here")
    page.screenshot(path=tmp_path / "unsent.png")
    page.goto("about:blank")
    page.unroute_all()
    page.goto(address(agent))
    expect(page.locator(".prompt")).to_contain_text("notes.txt")
    expect(box(page)).to_have_value("")
    assert prompts(agent) == ["whole"]


@pytest.mark.parametrize("tool", ["interaction_start", "conversation_new"])
def test_a_prompt_whose_reply_is_lost_runs_once(agent, page, tool):
    lost = []

    def lose_two_replies(route):
        if len(lost) == 2:
            return route.fallback()
        lost.append(agent.call(tool, **route.request.post_data_json["params"]["arguments"]))
        return route.abort()

    break_calls(page, tool, lose_two_replies)
    go(page, "#/new")
    send(page, "once")
    expect(page.locator(".receipt")).to_be_visible()
    expect(page.locator(".unsent > *")).to_have_count(0)
    expect(box(page)).to_have_value("")
    assert (prompts(agent), len(lost)) == (["once"], 2)
    assert len(agent.call("conversation_list")["conversations"]) == 2


def test_a_draft_is_the_same_in_every_tab(agent, page):
    box(page).fill("half")
    (other := page.context.new_page()).goto(address(agent))
    expect(box(other)).to_have_value("half")
    box(page).fill("whole")
    paste(page, "notes.txt", b"abc")
    expect(box(other)).to_have_value("whole")
    expect(other.locator(".composer .chip")).to_have_count(1)
    box(other).press("Enter")
    expect(box(page)).to_have_value("")
    expect(page.locator(".composer .chip")).to_have_count(0)
    expect(page.locator(".prompt")).to_contain_text("notes.txt")


def test_a_prompt_is_taken_back_from_every_tab_with_a_warning(agent, page):
    other = page.context.new_page()
    for tab in (page, other):
        break_calls(tab, "interaction_start", lambda route: route.abort())
    send(page, "rash")
    expect(page.locator(".unsent")).to_contain_text("It is kept here")
    other.goto(address(agent))
    expect(other.locator(".unsent")).to_contain_text("It is kept here")
    button(page, "Take back").click()
    expect(page.locator("#toast")).to_contain_text("may have arrived")
    expect(other.locator(".unsent > *")).to_have_count(0)
    other.unroute_all()
    send(other, "careful")
    expect(other.locator(".receipt")).to_be_visible()
    assert prompts(agent) == ["careful"]


def test_a_draft_can_be_read_after_its_conversation_is_closed(agent, page, tmp_path):
    where = agent.call("conversation_new")
    go(page, f"#/c/{where['conversationId']}")
    box(page).fill("precious words")
    agent.call("conversation_close", **where)
    expect(page.get_by_text("This conversation is not open")).to_be_visible()
    expect(box(page)).to_be_visible()
    page.screenshot(path=tmp_path / "closed.png")
    box(page).fill("")
    expect(box(page)).to_be_hidden()


def test_too_many_files_are_refused_and_the_rest_stay(agent, page):
    files = [{"name": f"{n}.txt", "mimeType": "text/plain", "buffer": b"x"} for n in range(10)]
    page.locator(".composer input[type=file]").set_input_files(files)
    expect(page.locator(".composer .chip")).to_have_count(10)
    paste(page, "one more", b"x")
    expect(page.locator("#toast")).to_contain_text("takes 10 files")
    button(page, "Remove 3.txt").click()
    expect(page.locator(".composer .chip")).to_have_count(9)


def test_a_reason_outlasts_its_page_and_a_question_that_ends_in_another_way(agent, page):
    send(page, ask_to_run("rm x"))
    button(page, "Say no, and why…").click()
    page.get_by_label("Your reason").fill("Use trash")
    page.reload()
    expect(page.get_by_label("Your reason")).to_have_value("Use trash")
    agent.call("question_answer", id=puppet.question(agent)["id"], option="allow")
    expect(box(page)).to_have_value("Use trash")


def test_a_form_shows_its_descriptions_and_is_not_sent_empty(agent, page):
    choices = [{"const": name, "description": f"A {name} page"} for name in ("red", "blue")]
    fields = {"colour": {"type": "string", "oneOf": choices}, "other": {"type": "string"}}
    send(page, ["elicit", "Which?", {"properties": fields}])
    press_when_live(page, "Send the answer")
    page.get_by_text("A blue page", exact=True).click()
    press_when_live(page, "Send the answer")
    expect(page.locator(".receipt")).to_be_visible()
    assert [each["content"] for each in puppet.data(agent, "answer")] == [{"colour": "blue"}]


def test_a_search_leads_to_its_task_even_in_a_closed_conversation(agent, page, tmp_path):
    where = agent.call("conversation_new", title="Old work")
    puppet.run(agent, ["say", "The zebra crossing is painted."], **where)
    for _ in range(8):
        puppet.run(agent, ["chatter", 100, 30], **where)
    agent.call("conversation_close", **where)
    go(page, "#/search")
    expect(page.get_by_role("main")).to_contain_text("Closed conversationsOld work")
    page.get_by_role("searchbox").fill("zebra cross")
    expect(page.locator("mark").first).to_have_text("zebra")
    page.screenshot(path=tmp_path / "search.png")
    page.locator("mark").first.click()
    expect(page.locator(".block-message", has_text="zebra")).to_be_in_viewport()
    expect(page.get_by_role("heading", level=1)).to_have_text("Old work")


def test_an_undo_is_seen_in_another_tab(agent, page):
    send(page, ["shell", "echo 1 > new.txt"])
    (other := page.context.new_page()).goto(address(agent))
    expect(button(other, "Undo")).to_be_visible()
    undo(page)
    button(other, "Redo").click()
    expect(button(page, "Undo")).to_be_visible()


def test_steps_and_files_are_shown_as_they_are(agent, page):
    text = "⚠️ 👩‍💻 1️⃣ \u0645\u06cc\u200c\u0634\u062f a\u200db \u202e"
    described = {"command": "make", "description": "Build it"}
    send(
        page,
        tool_call("make", "execute", "Build it", rawInput=described, status="failed"),
        edit("a.py", "x = 1", text),
        ask_to_run("echo ⚠️"),
    )
    expect(page.locator(".diff ins")).to_have_text(text[:-5] + "a\\u{200d}b \\u{202e}")
    assert page.locator(".diff > div").evaluate_all("all => all.map(d => d.dataset.number)") == [
        "",
        "",
    ]
    expect(page.locator(".question")).to_contain_text("⚠\\u{fe0f}")
    page.locator(".block-tool summary").first.click()
    expect(page.get_by_text("Build it", exact=True)).to_have_class("quiet")


def test_a_failed_commands_error_has_its_colours(launch, page):
    open_console(page, launch('[agent]\nkind = "command"\ncommand = ["sh"]').ready())
    send(page, "printf '\\033[31mbroken' >&2; exit 1")
    expect(page.locator(".note.bad .ansi-red")).to_have_text("broken")


def test_on_a_phone_enter_makes_a_line_and_a_files_name_shows(agent, browser):
    with browser.new_context(viewport=PHONE, is_mobile=True, has_touch=True) as phone:
        open_console(page := phone.new_page(), agent)
        box(page).press_sequentially("one\ntwo")
        expect(box(page)).to_have_value("one\ntwo")
        folder = "a-long-folder/" * 6
        puppet.run(agent, ["shell", f"mkdir -p {folder}; echo > {folder}the-name.py"])
        name = page.locator(".receipt").get_by_text("the-name.py")
        expect(name).to_be_in_viewport(ratio=1)
        assert name.evaluate("node => node.scrollWidth <= node.clientWidth")


def test_each_upload_has_its_outcome(agent, page):
    go(page, "#/files")
    page.route("**/files/b.txt?*", lambda route: route.abort())
    files = [{"name": f"{name}.txt", "mimeType": "text/plain", "buffer": b"x"} for name in "abc"]
    page.locator("input[type=file]").set_input_files(files)
    expect(page.locator("dialog li")).to_contain_text(["Uploaded", "cannot be reached", "Uploaded"])
    assert sorted(path.name for path in agent.folder.glob("?.txt")) == ["a.txt", "c.txt"]


def test_tokens_are_made_as_the_form_says_and_end_as_the_dialog_says(agent, page, tmp_path):
    page.set_viewport_size({"width": 1280, "height": 800})
    go(page, "#/tokens")
    expect(page.get_by_label("The address for an MCP client")).to_have_value(
        re.compile(r"//localhost:\d+/_supervisor/mcp$")
    )
    page.get_by_label("Name").fill("first")
    page.get_by_role("checkbox", name="read").uncheck()
    button(page, "Make the token").click()
    expect(page.locator("#toast")).to_contain_text("at least one scope")
    page.get_by_role("checkbox", name="read").check()
    for name in ("first", "second"):
        page.get_by_label("Name").fill(name)
        button(page, "Make the token").click()
        expect(page.get_by_label("The new token")).to_be_in_viewport(ratio=1)
        page.keyboard.press("Escape")
    page.goto(agent.call("console_code")["url"])
    expect(page).not_to_have_url(re.compile("code="))
    expect(page.locator("#state")).to_be_attached()
    browser, *made = agent.call("token_list")["tokens"]
    assert browser["device"] == "Chrome on Linux"
    assert [each["expiresAt"][:10] for each in made] == [browser["expiresAt"][:10]] * 2

    short = agent.call("token_create", name="short", scopes=["read", "admin"], ttlSeconds=43_200)
    page.evaluate("token => localStorage.setItem('supervisor.token', token)", short["token"])
    go(page, "#/tokens")
    page.reload()
    expect(page.get_by_label("It works for").locator("option")).to_have_text(
        ["An hour", re.compile("^Until .* ends")]
    )
    button(page.locator("li", has_text="Chrome on Linux"), "Revoke").click()
    expect(page.locator("dialog li")).to_have_text(["first", "second"])
    page.screenshot(path=tmp_path / "revoke.png")


def test_signing_out_while_the_supervisor_is_down_says_so(agent, page):
    agent.stop()
    button(page, "Sign out").click()
    expect(page.get_by_text("The supervisor is unreachable")).to_be_visible()
    expect(page.locator("#toast")).to_contain_text("You are still signed in")
    assert page.evaluate("localStorage.getItem('supervisor.token')")


def test_an_agent_with_no_key_is_not_called_ready(launch, page, tmp_path):
    settings = puppet.puppet(preset="claude")
    open_console(
        page, launch(settings, env={"HOME": str(tmp_path), "ANTHROPIC_API_KEY": ""}).ready()
    )
    expect(page.locator("#state")).to_have_text("not set up")
    expect(page.locator(".banner")).to_contain_text("has no key and no login")
