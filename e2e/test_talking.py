"""Images, files, steers, reasons and comments reach each real agent's model. Needs root."""

import base64
import json
import os
import struct
import zlib

import pytest
from playwright.sync_api import expect

from e2e.console import DESK, PHONE, box, button, go, open_console, paste, watch_for_errors
from e2e.laptop import PATIENCE, WAYS, Laptop
from supervisor.agent.presets import PRESETS
from tests.support import puppet
from tests.support.running import eventually

STEERABLE = ("claude", "codex")
IMAGE_MARKS = ('"media_type": "image/', "data:image/", '"mimeType": "image/')


def png(side, pixels=lambda size: b"\x5b\x45\xe0" * (size // 3)):
    def chunk(kind, data):
        return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    rows = zlib.compress(b"".join(b"\0" + pixels(3 * side) for _ in range(side)), 1)
    head = chunk(b"IHDR", struct.pack("!IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def file(name, content):
    return {"name": name, "data": base64.b64encode(content).decode()}


def heard(laptop, *alternatives):
    """Waits for a request of a turn that has one of these, and returns it as text."""

    def find():
        bodies = (json.dumps(each.body) for each in laptop.model.requests if each.offers_tools)
        return next((body for body in bodies if any(word in body for word in alternatives)), None)

    return eventually(find, PATIENCE)


@pytest.mark.parametrize("width", ["desk", "phone"])
@pytest.mark.parametrize("name", STEERABLE)
def test_from_the_console(stack, browser, tmp_path, name, width):
    laptop = Laptop(stack)
    supervisor = laptop.start(f'preset = "{name}"', env=laptop.key_for(name))
    phone = {"viewport": PHONE, "is_mobile": True, "has_touch": True, "color_scheme": "dark"}
    page = laptop.page(browser, stack, **({"viewport": DESK} if width == "desk" else phone))
    errors = watch_for_errors(page)
    open_console(page, supervisor, "#/new")

    def say(text, ends=0):
        box(page).fill(text)
        page.screenshot(path=tmp_path / f"before-{ends}.png")
        button(page, "Send").click()
        if ends:
            expect(page.locator(".receipt")).to_have_count(ends)

    paste(page, "shot.png", png(300))
    say("Make it this colour [[run seq 3 > a.txt]]", ends=1)
    heard(laptop, *IMAGE_MARKS)
    expect(page.locator(".prompt img")).to_be_visible()
    expect(page.locator("button.figures")).to_contain_text("%")

    page.locator(".receipt").get_by_text("a.txt").click()
    for line, text in ((1, "Start at zero"), (3, "Go on to ten")):
        button(page, f"Comment on line {line}").click()
        page.get_by_label("Comment", exact=True).fill(text)
        page.screenshot(path=tmp_path / "comment.png")
        button(page, "Add the comment").click()
    say("[[run sleep 4]] [[say on course]]")
    assert "a.txt:1\\n> +1\\nStart at zero\\n\\na.txt:3\\n> +3\\nGo on to ten" in heard(
        laptop, "to ten"
    )
    expect(page.get_by_role("img", name="running")).to_be_visible()
    say("Turn left [[say turned left]]", ends=2)
    heard(laptop, "Turn left")
    expect(page.locator(".block-steer")).to_contain_text("Turn left")
    expect(page.locator(".block-message").last).to_contain_text("turned left")

    box(page).fill("See @a.t")
    page.get_by_role("option", name="a.txt").click()
    expect(box(page)).to_have_value("See @a.txt ")

    go(page, "#/c/main")
    say("[[run rm a.txt]] [[run unlink a.txt]]")
    button(page, "Say no, and why…").click()
    page.get_by_label("Your reason").fill("I still need it [[say left alone]]")
    page.screenshot(path=tmp_path / "reason.png")
    button(page, "Say no").click()
    expect(page.locator(".receipt")).to_have_count(1)
    heard(laptop, "I still need it")
    expect(page.locator(".block-message").last).to_contain_text("left alone")
    expect(page.locator(".block-tool").last).to_contain_text("denied")
    assert len(puppet.events(supervisor, "question")) == 1

    box(page).fill("/")
    expect(page.get_by_role("listbox")).to_contain_text("/compact")
    page.screenshot(path=tmp_path / "commands.png")
    assert errors == []


@pytest.mark.parametrize(
    ("name", "way"), [*((name, WAYS[0]) for name in PRESETS), ("claude", WAYS[1])]
)
def test_each_agent_gets_files_steers_and_reasons(stack, name, way):
    laptop = Laptop(stack, way)
    supervisor = laptop.start(f'preset = "{name}"', env=laptop.key_for(name))
    photo = file("photo.png", png(1800, os.urandom))  # It has 10 MB.
    files = f"{laptop.state}-attachments/main/*/notes.txt"
    said = laptop.task(
        f"[[run cat {files}; echo more >> $(ls {files})]]",
        attachments=[photo, file("notes.txt", b"a secret recipe")],
    )
    assert ("a secret recipe" in said, "Read-only" in said or "denied" in said) == (True, True)
    heard(laptop, *IMAGE_MARKS)
    assert len(json.dumps(puppet.events(supervisor))) < 500_000
    other = {
        "conversationId": supervisor.call("conversation_new", checkout=False)["conversationId"]
    }
    assert supervisor.call("workspace_exec", command=["sh", "-c", f"cat {files}"], **other)[
        "exitCode"
    ]

    started = supervisor.call("interaction_start", input="[[run touch a]] [[run touch b]]")
    asked = eventually(lambda: puppet.questions(supervisor), PATIENCE)[0]
    steered = supervisor.call("interaction_steer", input="Mind the gap", **started)
    assert steered["steered"] == (name in STEERABLE)
    supervisor.call("question_answer", id=asked["id"], option="deny", reason="No [[say agreed]]")
    assert puppet.value(supervisor, started).endswith("agreed")
    heard(laptop, "Mind the gap")
    assert laptop.sh("ls") == ""


def test_a_steer_outlasts_a_denial_that_ends_a_command_in_the_background(stack):
    laptop = Laptop(stack)
    supervisor = laptop.start('preset = "codex"', env=laptop.key_for("codex"))
    text = "[[run touch a; sleep 600]] [[run touch b]]"
    started = supervisor.call("interaction_start", input=text)
    asked = eventually(lambda: puppet.questions(supervisor), PATIENCE)[0]
    supervisor.call("question_answer", id=asked["id"], option="allow")
    asked = eventually(lambda: puppet.questions(supervisor), PATIENCE)[0]
    supervisor.call("interaction_steer", input="Mind the gap", **started)
    supervisor.call("question_answer", id=asked["id"], option="deny", reason="No [[say agreed]]")
    assert heard(laptop, "say agreed").count("Mind the gap") == 1


def test_claudes_plan_is_shown_once_and_can_be_sent_back(stack):
    laptop = Laptop(stack)
    supervisor = laptop.start('preset = "claude"', env=laptop.key_for("claude"))
    text = '[[tool ExitPlanMode {"plan": "First sort the list"}]]'
    started = supervisor.call("interaction_start", input=text, mode="plan")
    asked = eventually(lambda: puppet.questions(supervisor), PATIENCE)[0]
    assert asked["detail"] == "First sort the list"
    assert all(" " in option["label"] for option in asked["options"]), asked["options"]
    supervisor.call("question_answer", id=asked["id"], option="deny", reason="Filter [[say ok]]")
    assert puppet.value(supervisor, started).endswith("ok")
    assert supervisor.call("conversation_list")["conversations"][0]["mode"] == "default"
