"""The console's transcript: what it shows, what stays text, and reading back."""

import json

import pytest
from playwright.sync_api import expect

from e2e.console import (
    address,
    box,
    button,
    edit,
    no_errors,  # noqa: F401
    open_console,
    send,
    thought,
    tool_call,
    undo,
    update,
)
from tests.support.puppet import puppet, run, start

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
HOSTILE = [
    MARKUP,
    "[a](javascript:document.title=1) [b](JaVaScRiPt:x) [c](data:text/html,x) [d](//far.test)",
    "[e](/_supervisor/console#code=x) <javascript:x> [f](java\tscript:x)",
    "![picture](http://far.test/pixel.png) [http://far.test/pixel.png](http://other.test)",
    "\x1b]8;;javascript:x\x07link\x1b]8;;\x07 \x1b]0;title\x07\x1b[8mhidden\x1b[2J",
    f"```{MARKUP}\n{MARKUP}\n```\n| {MARKUP} |\n|-|\n| x |",
]
# Each would take a parser that backtracks, or recurses, a very long time.
HARD = ["[" * 50_000, "*a " * 30_000, "> " * 20_000, "- " * 20_000, "`" * 50_000, "[a](" * 20_000]
HARD += ["- " * 20_000 + "a", "*" * 20_000 + "a" + "*" * 20_000]
# A step that is repeated for each part of one of these would take the square of its length.
REPETITIVE = {
    "the same block": ["say", "a\n\n" * 10_000, "start"],
    "almost a fence": ["say", "`" * 200_000 + "a" * 200_000 + "`", "start"],
    "a long fence": ["say", "~" * 300_000 + "\n" * 200_000, "start"],
    "many colours": tool_call("paint", "execute", "\x1b[" + ";" * 700_000 + "m"),
}
OUTLINE = """node => (function outline(node) {
    if (node.nodeType === Node.TEXT_NODE) return node.data;
    const inner = [...node.childNodes].map(outline).join("");
    const isMere = /^(div|span|button|svg|path|thead|tbody)$/.test(node.localName);
    return isMere ? inner : `${node.localName}(${inner})`;
})(node)"""
MARKDOWN = {
    "**a *b* c** `*d*` ~~e~~ 2 * 3 * 4 a_b_c \\*f\\*": (
        "p(strong(a em(b) c) code(*d*) s(e) 2 * 3 * 4 a_b_c *f*)"
    ),
    "# One\ntext\n\n---\n> quote": "h2(One)p(text)hr()blockquote(p(quote))",
    "1. a\n   - b\n\n2. c\n\nafter": "ol(li(p(a)ul(li(p(b))))li(p(c)))p(after)",
    "- a\n  ```\n  x\n  ```\n- [x] b": "ul(li(p(a)pre(code(x)))li(p(☑ b)))",
    "````md\n```\n**x**\n```\n````\nend": "pre(code(```\n**x**\n```))p(end)",
    "```js\nnever closed": "pre(code(never closed))",
    "| a | b |\n|---|--:|\n| `c` | d \\| e |": "table(tr(th(a)th(b))tr(td(code(c))td(d | e)))",
    "[https://a.test](https://b.test) [**<https://a.test>**](https://b.test)": (
        "p(a(https://a.test) strong(a(https://a.test)))"
    ),
    "`a\u202eb`\n```\nc\u2066d\n```": "p(code(a\\u{202e}b))pre(code(c\\u{2066}d))",
    "Title\n=====\n\n    indented\n\n[ref][1] and [Two]\n\n[1]: https://a.test\n[two]: /no": (
        "h2(Title)pre(code(indented))p(a(ref) and Two)"
    ),
    "&copy; &amp;lt; &#35;&#x41; &nosuch; `&amp;` <b>**x**</b>": (
        "p(© &lt; #A &nosuch; code(&amp;) <b>strong(x)</b>)"
    ),
    "> lazy\ngoes on\n\n3) __a__\n\n4) [ ] ***b***": (
        "blockquote(p(lazy\ngoes on))ol(li(p(strong(a)))li(p(☐ em(strong(b)))))"
    ),
    "See https://a.test/x_y_z. Or [this](https://a.test/(1)).": (
        "p(See a(https://a.test/x_y_z). Or a(this).)"
    ),
}


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    return launch_shared(puppet() + '[workspace]\nignore = ["log", "methods"]').ready()


@pytest.fixture
def conversation(supervisor):
    made = supervisor.call("conversation_new")
    yield made
    supervisor.call("conversation_close", **made)


@pytest.fixture
def show(page, supervisor, conversation):
    """Runs the steps to their end, and opens their conversation."""

    def show(*steps):
        run(supervisor, *steps, **conversation)
        open_console(page, supervisor, f"#/c/{conversation['conversationId']}")
        expect(page.locator(".receipt").last).to_be_in_viewport()

    return show


def test_markdown_is_the_same_whole_and_streamed(page, supervisor, conversation, show):
    show(*(["say", text, text] for text in MARKDOWN))
    run(
        supervisor,
        *(["say", c, f"again {text}"] for text in MARKDOWN for c in text),
        **conversation,
    )
    expect(page.locator(".receipt")).to_have_count(2)
    shown = [each.evaluate(OUTLINE) for each in page.locator(".block-message").all()]
    assert shown == 2 * list(MARKDOWN.values())


def test_nothing_from_the_agent_becomes_markup_or_a_request(page, supervisor, show):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    steps = [["shell", "echo '<script>' > '<img src=x onerror=y>'"]]
    for text in HOSTILE:
        plan = update("plan", entries=[{"content": text}])
        steps += [["say", text, text], thought(text), plan, edit(text, text, text + "!")]
        steps += [tool_call(text, "execute", text)]
    show(*steps)
    expect(page.locator(".changes")).to_contain_text("<img src=x onerror=y>")
    page.evaluate("document.querySelectorAll('details').forEach(fold => { fold.open = true })")
    expect(page.locator(".changes ins")).to_have_text("<script>")
    expect(page.locator(".terminal", has_text="hidden")).to_have_text("link hidden")
    links = page.locator(".turns a").evaluate_all("links => links.map(link => link.href)")
    assert set(links) == {"http://far.test/pixel.png"}
    assert page.locator(".turns :is(img, script, iframe, [onerror])").count() == 0
    assert (
        page.title(),
        [u for u in urls if not u.startswith(address(supervisor).removesuffix("console"))],
    ) == (
        "Supervisor",
        [],
    )


def test_hard_text_and_updates_of_the_wrong_shape_break_nothing(page, show):
    wrong = [None, 7, "text", [None, 7, {}], {"toString": 1, "type": {"toString": 1}}]
    fields = ("content", "entries", "title", "rawInput", "rawOutput", "toolCallId", "kind", "_meta")
    kinds = ("agent_message_chunk", "plan", "tool_call", "tool_call_update", "unheard_of")
    odd = [update(kind, **dict.fromkeys(fields, value)) for kind in kinds for value in wrong]
    show(*(["say", text, text[:9]] for text in HARD), *odd, ["say", "The end.", "end"])
    expect(page.locator(".block-message").last).to_have_text("The end.")
    expect(page.locator(".note.bad")).to_have_count(0)


@pytest.mark.parametrize("name", REPETITIVE)
def test_repetitive_text_does_not_freeze_the_page(page, supervisor, conversation, name):
    steps = [REPETITIVE[name], ["say", "The end.", "end"]]
    (supervisor.folder / "scenes.json").write_text(json.dumps({name: steps}))
    started = supervisor.call("interaction_start", input=name, **conversation)
    supervisor.call("interaction_await", **started)
    open_console(page, supervisor, f"#/c/{conversation['conversationId']}")
    expect(page.locator(".block-message").last).to_have_text("The end.")
    for more in button(page, "Show all of it").all():
        more.click()
    expect(page.locator(".listing .more, .note.bad")).to_have_count(0)


def test_a_thought_is_folded_and_a_plan_changes_in_place(page, show):
    plans = (update("plan", entries=[{"content": "Do", "status": s}]) for s in ("", "completed"))
    show(thought("Let me **think**."), *plans)
    expect(page.locator(".plan")).to_have_text("Plan1 of 1 doneDo")
    expect(page.locator(".thought strong")).to_have_count(0)
    page.locator(".thought summary").click()
    expect(page.locator(".thought strong")).to_have_text("think")


def test_an_edit_shows_only_the_lines_that_changed_and_their_neighbours(page, show):
    old = "".join(f"line {number}\n" for number in range(100))
    show(edit("a.txt", old, old.replace("line 20\n", "").replace("line 80\n", "new\n")))
    expect(page.locator(".diff del")).to_have_text(["line 20", "line 80"])
    expect(page.locator(".diff ins")).to_have_text(["new"])
    expect(page.locator(".diff > div")).to_have_count(16)


def test_a_call_that_goes_on_after_its_turn_stays_one_step(page, supervisor, conversation, show):
    show(tool_call("serve", "execute", status="in_progress"))
    more = {"terminal_output_delta": {"data": "GET /"}}
    run(supervisor, update("tool_call_update", toolCallId="serve", _meta=more), **conversation)
    expect(page.locator(".tool .terminal")).to_have_text("GET /")
    expect(page.locator(".tool summary")).to_have_text(["serveunfinished"])


def test_output_has_its_colours_and_a_time_has_its_date(page, show):
    text = "\x1b[1;32mpassed\x1b[0m \x1b[38;5;196mfailed\x1b[m\n10%\r100%\r\n"
    show(tool_call("test", "execute", text))
    expect(page.locator(".terminal")).to_have_text("passed failed 100%")
    expect(page.locator(".ansi-green")).to_have_css("color", "rgb(21, 115, 59)")
    expect(page.locator(".ansi-red")).to_have_text("failed")
    assert page.locator(".prompt time").evaluate(
        "time => time.textContent.includes(new Date(time.dateTime).toLocaleString('en-US', "
        "{month: 'short', day: 'numeric', hour: 'numeric', minute: '2-digit'}))"
    )


def test_a_long_transcript_opens_at_its_end_and_reads_back_to_its_start(page, show):
    show(*(["say", f"step {number // 5} ", str(number // 5 + 1)] for number in range(10_000)))
    messages = page.locator(".block-message")
    assert messages.count() < 500
    while page.locator(".bubble").count() == 0:
        before = messages.count()
        page.locator(".scroller").evaluate("region => { region.scrollTop = 0 }")
        expect(page.locator(".bubble").or_(messages.nth(before)).first).to_be_attached()
    assert messages.all_text_contents() == [f"step {number} " * 5 for number in range(2000)]


def test_reading_back_is_not_interrupted(page, supervisor, conversation, show):
    show(*(["say", f"step {number}", str(number)] for number in range(1, 500)))
    reading = page.get_by_text("step 210", exact=True)
    top = reading.evaluate("node => (node.scrollIntoView(), node.getBoundingClientRect().top)")
    expect(page.locator(".bubble")).to_have_count(1)  # The earlier steps have been added above.
    run(supervisor, *(["say", f"news {n}", str(n)] for n in range(1, 50)), **conversation)
    expect(page.locator(".receipt")).to_have_count(2)
    assert reading.bounding_box()["y"] == pytest.approx(top, abs=2)
    button(page, "Latest").click()
    expect(page.get_by_text("news 49", exact=True)).to_be_in_viewport()


def test_each_conversation_has_a_url_and_back_works(page, supervisor):
    open_console(page, supervisor, "#/c/main")
    box(page).fill("a draft")
    page.get_by_role("link", name="New conversation").click()
    expect(page.locator("h1")).to_have_text("New conversation")
    page.get_by_label("Model").select_option("large")
    send(page, ["tell"])
    expect(page.locator(".block-message")).to_contain_text("default large")
    page.reload()
    expect(page.locator("h1")).to_have_text('[["tell"]]')
    page.go_back()
    expect(page.locator("h1")).to_have_text("Main")
    expect(box(page)).to_have_value("a draft")


def test_the_mode_is_chosen_and_stop_ends_a_task(page, supervisor, conversation, show):
    show(["say", "hello"])
    page.get_by_label("Mode", exact=True).select_option(label="Auto (does not ask)")
    expect(page.get_by_label("Mode", exact=True)).to_have_class("wait")
    start(supervisor, ["tell"], ["gate", "never"], **conversation)
    expect(page.locator(".block-message").last).to_contain_text("auto small")
    button(page, "Stop").click()
    expect(page.locator(".receipt").last).to_contain_text("Stopped")
    expect(button(page, "Stop")).to_be_hidden()


def test_a_conversation_is_renamed_and_closed_and_its_history_stays(page, show):
    show(["say", "hello"])
    button(page, "Rename or close").click()
    page.get_by_label("Title").fill("Greetings")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Greetings")
    button(page, "Rename or close").click()
    button(page, "Close the conversation").click()
    button(page, "Close it").click()
    expect(page.locator("h1")).to_have_text("Main")
    page.go_back()
    expect(page.locator(".block-message")).to_have_text("hello")
    expect(box(page)).to_be_hidden()


def test_an_undo_that_would_lose_later_work_names_the_file(page, supervisor, show):
    show(["shell", "echo one > 'späť \"x\".txt'"])
    (supervisor.folder / 'späť "x".txt').write_text("mine")
    page.locator(".file summary").click()
    expect(page.locator(".changes ins")).to_have_text("one")
    undo(page)
    expect(page.locator(".changes .note.bad")).to_contain_text("späť")
    assert (supervisor.folder / 'späť "x".txt').read_text() == "mine"


def test_an_undo_lists_its_files_first_and_leaves_what_is_unticked(page, supervisor, show):
    show(["shell", "echo one | tee built.txt > saved.txt"])
    button(page, "Undo").click()
    expect(page.locator("dialog label", has_text="by a command")).to_have_count(2)
    page.get_by_label("saved.txt").uncheck()
    button(page.locator("dialog"), "Undo").click()
    expect(button(page, "Redo")).to_be_visible()
    assert [(supervisor.folder / f"{n}.txt").exists() for n in ("built", "saved")] == [False, True]


@pytest.mark.parametrize("name", ["moved.txt", "späť b.txt"])
def test_a_change_to_a_file_that_was_moved_is_shown_under_its_new_name(
    page, supervisor, show, name
):
    (supervisor.folder / "first.txt").write_text("".join(f"{name} {n}\n" for n in range(20)))
    show(["shell", f"mv first.txt '{name}'; echo more >> '{name}'"])
    page.locator(".file summary", has_text=name).click()
    expect(page.locator(".changes ins")).to_have_text("more")


def test_no_file_changed_is_said_only_when_it_is_true(page, supervisor, show):
    (supervisor.folder / "node_modules").mkdir(exist_ok=True)
    show(["shell", "touch node_modules/a"])
    expect(page.locator(".changes")).to_contain_text("node_modules")
    expect(page.locator(".outcome")).not_to_contain_text("no file changed")


def test_a_held_key_presses_a_button_once(page, show):
    show(["shell", "echo one > held.txt"])
    undo(page)
    button(page, "Redo").focus()
    page.keyboard.down("Enter")
    expect(button(page, "Undo")).not_to_have_attribute("aria-busy", "true")
    page.evaluate("addEventListener('click', () => { window.wasPressed = true }, true)")
    page.keyboard.down("Enter")  # It repeats, since it was never let go.
    assert page.evaluate("window.wasPressed") is None
