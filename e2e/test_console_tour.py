"""Every view of the console, at both widths and in both schemes. The pictures stay in its folder.

`console.png` is the one in docs/.
"""

import contextlib
import sys

import pytest
from playwright.sync_api import expect

from e2e.console import (
    DESK,
    PHONE,
    TOKEN,
    address,
    button,
    go,
    open_console,
    press_when_live,
    watch_for_errors,
)
from e2e.console.scene import EXPLAIN, SHIP, SORT, write_project
from tests.support.puppet import puppet, questions
from tests.support.relaying import Provider, answer
from tests.support.running import closed_port, eventually
from tests.support.toolbox import Toolbox, entry, tool

SIDEWAYS = """() => [...document.querySelectorAll("html, main, .scroller, dialog, .sidebar")]
    .filter(node => node.scrollWidth > node.clientWidth).map(node => node.outerHTML.slice(0, 60))"""
UNNAMED = """() => [...document.querySelectorAll("a, button, select, textarea, input, summary")]
    .filter(node => !node.closest("[hidden]"))
    .filter(node => !(node.ariaLabel || node.labels?.length || node.textContent))
    .map(node => node.outerHTML)"""


@pytest.fixture(scope="module")
def provider():
    with contextlib.closing(Provider()) as provider:
        usage = {"input_tokens": 612_480, "output_tokens": 48_102}
        provider.reply = answer({"model": "large", "usage": usage})
        yield provider


@pytest.fixture(scope="module")
def places(provider, launch_shared, tmp_path_factory):
    """A busy supervisor, and for each place its address and something that it shows."""
    project, port = tmp_path_factory.mktemp("fern"), closed_port()
    write_project(project)
    tools = tool("forecast", "Tell the weather."), tool("alert", "Send an alert.")
    box = Toolbox(tmp_path_factory.mktemp("box"), "weather", *tools)
    server = [sys.executable, "-m", "http.server", str(port), "--bind", "127.0.0.1"]
    supervisor = launch_shared(
        puppet(cwd=str(project))
        + '[workspace]\nignore = ["methods"]\n'
        + f'[[services]]\nname = "fern"\ncommand = {server!r}\n'
        + f'[[providers]]\nname = "models"\nkind = "anthropic"\nurl = "{provider.url}"\n'
        + 'key_env = "KEY"\nrelay = true\ntokens_per_day = 2000000\n'
        + box.entry(read=["forecast"], approve=["alert"])
        + entry("calendar", url=f"http://localhost:{closed_port()}/mcp"),
        env={"SUPERVISOR_TOKEN": TOKEN, "KEY": "made-up-key-for-nobody"},
    ).ready()

    def converse(title, *prompts):
        conversation = supervisor.call("conversation_new", title=title)
        for text in prompts:
            supervisor.call("interaction_start", input=text, **conversation)
        return f"#/c/{conversation['conversationId']}"

    sorting = converse("Thirsty plants first", SORT, SHIP)
    eventually(lambda: questions(supervisor) and supervisor.get("/status")["views"])
    reminders = converse("Watering reminders", EXPLAIN)
    eventually(lambda: len(questions(supervisor)) == 2)
    supervisor.call("gateway_search", query="the weather forecast")
    supervisor.call("view_link", port=port)
    return supervisor, {
        "markdown": (reminders, "The schedule"),
        "inbox": ("#/inbox", "Commit and push"),
        "conversation": (sorting, "1 file changed"),
        "elsewhere": ("#/c/main", "In your inbox"),
        "new": ("#/new", "A new conversation"),
        "preview": ("#/preview", "Share"),
        "files": ("#/files", "plants.js"),
        "file": ("#/files/index.html", "byThirst"),
        "services": ("#/services/fern", "The log of fern"),
        "links": ("#/links", "Link to port"),
        "usage": ("#/usage", "2,000,000"),
        "hosts": ("#/hosts", "The network guard is off"),
        "tools": ("#/tools", "2 tools on offer"),
        "trace": ("#/trace", "the weather forecast"),
        "tokens": ("#/tokens", "this browser"),
        "agent": ("#/agent", "Restarts"),
        "missing": ("#/nowhere", "no such page"),
    }


def test_every_view_fits_its_screen_and_names_its_controls(browser, places, tmp_path):
    supervisor, views = places
    with browser.new_context(device_scale_factor=1.5) as context:
        page = context.new_page()
        errors = watch_for_errors(page)

        def check(name):
            for size_name, size in {"phone": PHONE, "desk": DESK}.items():
                page.set_viewport_size(size)
                for scheme in ("dark", "light"):
                    page.emulate_media(color_scheme=scheme)
                    page.screenshot(path=tmp_path / f"{name}-{size_name}-{scheme}.png")
                assert (name, page.evaluate(SIDEWAYS), page.evaluate(UNNAMED)) == (name, [], [])

        page.goto(address(supervisor))
        expect(button(page, "Sign in")).to_be_visible()
        check("sign-in")
        open_console(page, supervisor)
        for name, (place, text) in views.items():
            go(page, place)
            expect(page.locator("main")).to_contain_text(text)
            expect(page.locator("main .loading:visible")).to_have_count(0)
            if name == "inbox":
                press_when_live(page, "Do not answer")
                expect(page).to_have_title("(1) Supervisor")
            if name == "conversation":
                page.set_viewport_size({**DESK, "height": 1030})
                expect(page.frame_locator("iframe").locator("li").first).to_contain_text("Monstera")
                expect(button(page, "Allow")).to_be_enabled()
                page.screenshot(path=tmp_path / "console.png", animations="disabled")
                page.locator(".outcome summary").click()
            if name == "markdown":
                page.locator(".plan").evaluate("plan => plan.scrollIntoView()")
            check(name)
        go(page, "#/preview")
        button(page.locator("main"), "Share").click()
        button(page, "Make a link").click()
        expect(page.get_by_label("Share link")).to_be_visible()
        check("share")
        page.keyboard.press("Escape")
        page.set_viewport_size(PHONE)
        button(page, "Menu").click()
        page.screenshot(path=tmp_path / "menu-phone-light.png")
        expect(page.locator(".sidebar a").first).to_be_focused()
        page.keyboard.press("Escape")
        expect(button(page, "Menu")).to_be_focused()
        assert errors == []
