"""Working the console as a user does, and steps for the puppet agent."""

import json
import re

import pytest
from playwright.sync_api import expect

TOKEN = "console-token-0123456789"
DESK, PHONE = {"width": 1440, "height": 900}, {"width": 360, "height": 740}
_NOTE_WHEN_TAKEN = """button => {
    window.wasTaken = false;
    new MutationObserver((_, observer) => { window.wasTaken = true; observer.disconnect(); })
        .observe(button, {attributeFilter: ["aria-busy"]});
}"""
_HAND_OVER = """(box, [name, bytes, type]) => {
    const data = new DataTransfer();
    const kind = name.endsWith(".png") ? "image/png" : "";
    data.items.add(new File([new Uint8Array(bytes)], name, {type: kind}));
    const Kind = type === "paste" ? ClipboardEvent : DragEvent;
    box.dispatchEvent(new Kind(type, {clipboardData: data, dataTransfer: data, bubbles: true}));
}"""
_GO = """place => place === location.hash || new Promise(resolve => {
    addEventListener("hashchange", () => resolve(), {once: true});
    location.hash = place;
})"""


def watch_for_errors(page):
    """Returns a list that collects uncaught errors, and breaches of the page's policy."""
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda said: re.search("-src|Trusted", said.text) and errors.append(said))
    return errors


@pytest.fixture(autouse=True)
def no_errors(page):
    """A module that imports this has each of its tests fail on an error in the page."""
    errors = watch_for_errors(page)
    yield
    assert errors == []


def address(supervisor, place=""):
    return f"http://442.agent.localhost:{supervisor.port}/console{place}"


def open_signed_in(page, supervisor, url):
    """As in a browser that has signed in before."""
    page.add_init_script(f"localStorage.setItem('supervisor.token', '{supervisor.token}')")
    page.goto(url)


def open_console(page, supervisor, place="", token=None):
    """In token mode, it signs in with `token`, or else with the owner's."""
    page.goto(address(supervisor, place))
    if supervisor.token:
        page.get_by_label("paste a token").fill(token or supervisor.token)
        page.keyboard.press("Enter")
    expect(page.locator("#state")).to_be_attached()


def go(page, place):
    page.evaluate(_GO, place)


def box(page):
    return page.get_by_label("What the agent should do")


def send(page, *steps):
    """Types a prompt, or the puppet's steps, and presses Enter."""
    box(page).fill(steps[0] if isinstance(steps[0], str) else json.dumps(steps))
    page.keyboard.press("Enter")


def paste(page, name, content, event="paste"):
    """Or with the event `drop`, drops it."""
    box(page).evaluate(_HAND_OVER, [name, list(content), event])


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def undo(page):
    button(page, "Undo").click()
    button(page.locator("dialog"), "Undo").click()


def press_when_live(within, name, gesture=lambda target: target.click()):
    """A question's button wakes once it has stood still in view. If something moves it just as it
    is pressed, it rightly does nothing, and a user presses it again."""
    target = button(within, name).first
    for _ in range(10):
        target.scroll_into_view_if_needed()
        expect(target).to_be_enabled()
        target.evaluate(_NOTE_WHEN_TAKEN)
        gesture(target)
        if target.page.evaluate("window.wasTaken"):
            return
    raise AssertionError(f"{name} never took the press")


def update(kind, /, **fields):
    return ["update", {"sessionUpdate": kind, **fields}]


def thought(text):
    return update("agent_thought_chunk", content={"type": "text", "text": text})


def tool_call(title, kind, output=None, **fields):
    content = [{"type": "content", "content": {"type": "text", "text": output}}] if output else []
    known = {"toolCallId": title, "title": title, "kind": kind, "status": "completed"}
    return update("tool_call", **{**known, "content": content, **fields})


def edit(path, old, new):
    diff = {"type": "diff", "path": path, "oldText": old, "newText": new}
    return tool_call(f"Edit {path}", "edit", content=[diff])


def ask_to_run(command, title="Run a command"):
    return ["act", {"toolCallId": command, "title": title, "rawInput": {"command": command}}]
