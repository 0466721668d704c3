"""The owner, in Chromium, goes from a page that refuses them to the view that they wanted."""

import pytest
from playwright.sync_api import expect

from e2e import edges
from tests.support.commands import run
from tests.support.running import scripted

TOKEN = {"SUPERVISOR_TOKEN": "t" * 32}
PLACE = "/deep/page.html?tab=2"


@pytest.fixture
def supervisor(launch):
    """Its agent has one view, which serves the supervisor's folder."""
    supervisor = launch(scripted(), env=TOKEN).ready()
    (supervisor.folder / "deep").mkdir()
    (supervisor.folder / "deep" / "page.html").write_text("<h1>My app</h1>")
    supervisor.view = supervisor.call("listen")["port"]
    supervisor.call("set_views", ports=[supervisor.view])
    return supervisor


def go_to_the_console_from(page, origin):
    page.goto(origin + PLACE)
    expect(page.locator("h1")).to_have_text("Access needed")
    page.get_by_role("link", name="the console").click()


def open_the_app(page):
    page.get_by_role("button", name="Open the app").click()
    expect(page.locator("h1")).to_have_text("My app")
    assert page.url.endswith(PLACE)


@pytest.mark.parametrize("route", ["default", "port"])
@pytest.mark.parametrize("edge", [False, True], ids=["laptop", "edge"])
def test_by_pasting_the_token(page, supervisor, program, tmp_path, edge, route):
    view = supervisor.view
    origins = {
        "default": supervisor.url,
        "port": f"http://{view}.agent.localhost:{supervisor.port}",
    }
    if edge:
        edges.start_caddy(program, tmp_path, supervisor, edges.one_site_for_each(443, 442, view))
        origins = {"default": "https://app.edge", "port": f"https://app.edge:{view}"}
    go_to_the_console_from(page, origins[route])
    page.locator("input[type=password]").fill(supervisor.token)
    page.keyboard.press("Enter")
    open_the_app(page)


def test_by_the_console_command_in_another_tab(page, supervisor):
    go_to_the_console_from(page, supervisor.url)
    expect(page.locator("input[type=password]")).to_be_visible()
    page.context.new_page().goto(run("console", "--print", against=supervisor).stdout.strip())
    open_the_app(page)
