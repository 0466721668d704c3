"""The console with a real agent from prompt to undo, and its pages for the agent's machine."""

import os
import sys

import pytest
from playwright.sync_api import expect

from e2e.agents import PATIENCE, Operator, agent_table, environment
from e2e.console import (
    button,
    go,
    no_errors,  # noqa: F401
    open_console,
    press_when_live,
    send,
    undo,
)
from e2e.scripted_model import PAGE
from tests.support.running import closed_port, eventually

SHELL = '[agent]\nkind = "command"\ncommand = ["sh", "-c", "{input}"]\n'


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    return launch_shared(SHELL + "[workspace]\n[network]").ready()


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_real_agent_from_prompt_to_undo(page, launch, model, tmp_path_factory, name):
    project, port = tmp_path_factory.mktemp("project"), closed_port()
    supervisor = launch(
        agent_table(model, cwd=str(project)),
        env=environment(name, model, tmp_path_factory.mktemp("home")),
        arguments=("--port", "0", "--preset", name),
    )
    operator = Operator.of(supervisor).ready()
    operator.close()
    file = project / "index.html"
    page.set_viewport_size({"width": 1440, "height": 900})
    open_console(page, supervisor)
    send(page, f"[[write {file}]] [[serve {port}]]")
    for shown in (f"+{PAGE.strip()}", f"http.server {port}"):
        expect(page.locator(".question")).to_contain_text(shown, timeout=PATIENCE * 1000)
        press_when_live(page, "Allow")
    expect(page.locator(".changes")).to_contain_text("index.html", timeout=PATIENCE * 1000)
    expect(page.frame_locator("iframe").locator("h1")).to_have_text("hello")
    page.locator(".file summary").click()
    expect(page.locator(".changes ins")).to_have_text(PAGE.strip())
    page.locator(".outcome summary").click()
    expect(page.locator(".outcome .badge", has_text="allowed")).to_have_count(2)

    undo(page)
    expect(button(page, "Redo")).to_be_visible()
    assert not file.exists()
    page.reload()
    button(page, "Redo").click()
    expect(button(page, "Undo")).to_be_visible()
    assert file.read_text() == PAGE


def test_in_local_mode_share_names_the_setting_that_it_needs(page, launch):
    supervisor = launch().ready()
    open_console(page, supervisor, f"#/preview/{closed_port()}")
    button(page, "Share").click()
    expect(page.locator("dialog")).to_contain_text("Set SUPERVISOR_TOKEN")


@pytest.mark.parametrize(
    "name", ["plain.txt", "a #?%20&.txt", "<b>ü\n.txt", os.fsdecode(b"\xff.txt")]
)
def test_a_file_is_read_and_downloaded_whatever_its_name(page, supervisor, tmp_path, name):
    folder = supervisor.folder / tmp_path.name
    folder.mkdir()
    (folder / name).write_text("<h1>content</h1>\n")
    open_console(page, supervisor, f"#/files/{folder.name}")
    page.locator("main li a").click()
    expect(page.locator(".source code")).to_have_text("<h1>content</h1>")
    with page.expect_download() as download:
        button(page, "Download").click()
    assert download.value.path().read_text() == "<h1>content</h1>\n"


def test_an_upload_replaces_a_file_only_when_told_to(page, supervisor):
    file = supervisor.folder / "uploaded.bin"
    open_console(page, supervisor, "#/files")

    def upload(content):
        with page.expect_file_chooser() as chooser:
            button(page, "Upload").click()
        chooser.value.set_files({"name": file.name, "mimeType": "x/y", "buffer": content})

    upload(b"\0first")
    expect(page.get_by_role("link", name=file.name)).to_be_visible()
    upload(b"\0second")
    button(page, "Cancel").click()
    expect(page.locator("main .loading")).to_have_count(0)
    assert file.read_bytes() == b"\0first"
    page.route(
        "**/files/*",
        lambda r: r.fulfill(status=500) if r.request.method == "HEAD" else r.fallback(),
    )
    upload(b"\0unchecked")
    expect(page.get_by_role("dialog")).to_contain_text("cannot be reached")
    assert file.read_bytes() == b"\0first"
    page.unroute("**/files/*")
    page.reload()
    upload(b"\0third")
    button(page, "Replace it").click()
    expect(page.locator(".toast")).to_have_text("Uploaded 1 file.")
    assert file.read_bytes() == b"\0third"


def test_a_missing_file_says_so_and_offers_to_try_again(page, supervisor):
    open_console(page, supervisor, "#/files/late.txt")
    expect(page.locator(".note.bad")).to_contain_text("late.txt")
    expect(button(page, "Try again")).to_be_visible()
    (supervisor.folder / "late.txt").write_text("here now")
    expect(page.locator(".source code")).to_have_text("here now")


def test_a_services_log_is_shown_and_it_is_stopped(page, supervisor):
    command = [sys.executable, "-uc", "import time; print('serving now'); time.sleep(300)"]
    supervisor.call("service_start", name="web", command=command)
    open_console(page, supervisor, "#/services")
    page.get_by_role("link", name="Log", exact=True).click()
    expect(page.locator(".log")).to_contain_text("serving now")
    go(page, "#/services")
    button(page, "Stop").click()
    button(page, "Remove").click()
    expect(page.locator("main")).to_contain_text("There is no service yet")


def test_an_answer_about_a_host_is_listed_and_taken_back(page, supervisor):
    open_console(page, supervisor, "#/c/main")
    # The guard asks before it looks a name up, and a denied one is never looked up.
    send(page, "curl -s http://unknown.test")
    expect(page.locator(".question")).to_contain_text("unknown.test")
    press_when_live(page, "Deny")
    page.get_by_role("link", name="Hosts").click()
    button(page.locator("li", has_text="unknown.test"), "Take back").click()
    eventually(lambda: supervisor.call("host_list")["hosts"] == [])


def test_a_task_that_changes_nothing_says_so(page, supervisor):
    conversation = supervisor.call("conversation_new")["conversationId"]
    open_console(page, supervisor, f"#/c/{conversation}")
    send(page, "true")
    expect(page.locator(".outcome")).to_contain_text("no file changed")
