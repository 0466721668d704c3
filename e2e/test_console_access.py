"""The console in token mode: signing in, scopes, the preview and its links."""

import pytest
from playwright.sync_api import expect

from e2e import edges
from e2e.console import (
    TOKEN,
    address,
    box,
    button,
    go,
    no_errors,  # noqa: F401
    open_console,
    send,
)
from tests.support.oauth import ManualClient
from tests.support.running import eventually, scripted
from tests.support.wire import Recorder, response


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    supervisor = launch_shared("[workspace]", env={"SUPERVISOR_TOKEN": TOKEN}).ready()
    supervisor.call("interaction_start", input="serve shared")
    eventually(lambda: supervisor.get("/status")["views"])
    return supervisor


def token_with(supervisor, *scopes):
    return supervisor.call("token_create", name="-".join(scopes), scopes=scopes)


def test_it_asks_for_a_token_and_keeps_it_out_of_storage_cookies_and_urls(page, supervisor):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(address(supervisor, "#/agent"))
    expect(page.get_by_label("paste a token")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.locator("form")).to_contain_text("That token is wrong.")
    expect(page.get_by_label("paste a token")).to_be_focused()
    page.keyboard.type(TOKEN + "\n")
    expect(page.locator("#state")).to_have_text("ready")
    assert page.context.cookies() == []
    assert TOKEN not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    origin = address(supervisor).removesuffix("console")
    assert all(url.startswith(origin) and TOKEN not in url for url in urls)


def test_signing_out_ends_the_browsers_token(page, supervisor):
    open_console(page, supervisor)
    bearer = {"authorization": "Bearer " + page.evaluate("localStorage['supervisor.token']")}
    button(page, "Sign out").click()
    expect(page.get_by_label("paste a token")).to_be_visible()
    assert supervisor.http.get("/_supervisor/whoami", headers=bearer).status_code == 401


def test_a_code_signs_in_once_and_leaves_the_address(page, supervisor):
    code = supervisor.call("console_code")["code"]
    page.goto(address(supervisor, f"#code={code}"))
    expect(page.locator("#state")).to_have_text("ready")
    assert code not in page.url
    button(page, "Sign out").click()
    expect(page.get_by_label("paste a token")).to_be_visible()
    page.goto(address(supervisor, f"#code={code}"))
    expect(page.locator("form .note")).to_contain_text("code")


def test_a_token_is_shown_only_what_its_scopes_allow(page, supervisor):
    open_console(page, supervisor, token=token_with(supervisor, "read")["token"])
    expect(page.locator("main")).to_contain_text("This token cannot give tasks")
    expect(page.locator(".pages a")).to_have_text(["Usage", "Hosts", "Tools", "Trace", "Devices"])
    assert (box(page).count(), page.locator("iframe").count()) == (0, 0)
    go(page, "#/files")
    expect(page.locator("main")).to_contain_text("It needs the scope “workspace”")


def test_a_revoked_token_leads_back_to_the_form(page, supervisor):
    made = token_with(supervisor, "read", "run")
    open_console(page, supervisor, token=made["token"])
    supervisor.call("token_revoke", id=made["id"])
    expect(page.locator("form")).to_contain_text("expired, or was revoked")


def test_a_token_is_made_and_revoked(page, supervisor):
    open_console(page, supervisor, "#/tokens")
    page.get_by_label("Name").fill("build-server")
    page.get_by_role("checkbox", name="run Start").check()
    button(page, "Make the token").click()
    bearer = {"authorization": "Bearer " + page.get_by_label("The new token").input_value()}
    caller = supervisor.http.get("/_supervisor/whoami", headers=bearer).json()
    assert sorted(caller["scopes"]) == ["read", "run"]
    button(page.get_by_role("dialog"), "Close").click()
    button(page.locator("li", has_text="build-server"), "Revoke").click()
    button(page, "Revoke it").click()
    expect(page.locator("li", has_text="build-server")).to_have_count(0)
    assert supervisor.http.get("/_supervisor/whoami", headers=bearer).status_code == 401


def test_the_preview_has_an_origin_of_its_own(page, supervisor):
    open_console(page, supervisor)
    body = page.frame_locator("iframe").locator("body")
    expect(body).to_contain_text("serve shared")
    (view,) = supervisor.get("/status")["views"]
    own = f"http://{view['port']}.agent.localhost:{supervisor.port}"
    assert body.evaluate("() => [origin, localStorage.length]") == [own, 0]


def test_a_shared_link_is_listed_after_a_reload_and_can_be_revoked(page, browser, supervisor):
    open_console(page, supervisor)
    send(page, "share it")
    button(page, "Share").click()
    button(page, "Make a link").click()
    link = page.get_by_label("Share link").input_value()
    expect(page.locator("dialog")).to_contain_text("[web] public_url")
    row = page.locator("main li", has_text=link.partition("=")[2].split(".")[1])
    with browser.new_context() as stranger:
        visitor = stranger.new_page()
        assert visitor.goto(link).json()["input"] == "serve shared"
        page.reload()
        page.get_by_role("link", name="Links").click()
        button(row, "Revoke").click()
        expect(row).to_have_count(0)
        assert visitor.reload().status == 401


@pytest.mark.parametrize("path", ["/some/page?a=1", "//elsewhere.test/x"])
def test_the_way_to_an_app_stays_on_that_apps_origin(page, supervisor, path):
    (view,) = supervisor.get("/status")["views"]
    open_console(page, supervisor, f"#/open/{view['port']}?path={path.replace('?', '%3F')}")
    button(page, "Open the app").click()
    expect(page).to_have_url(f"http://{view['port']}.agent.localhost:{supervisor.port}{path}")


def test_a_connected_client_is_listed_and_revoked(page, supervisor):
    client = ManualClient(supervisor, client_name="<b>Some AI</b>")
    tokens = client.connect()
    open_console(page, supervisor, "#/tokens")
    clients = page.locator("section", has_text="Connected clients")
    expect(clients.locator("li")).to_contain_text("<b>Some AI</b>")
    button(clients, "Revoke").click()
    button(page, "Revoke it").click()
    expect(clients).to_contain_text("No client is connected")
    assert client.status_with(tokens) == 401


def test_behind_an_edge_with_ports_each_app_is_previewed(page, launch, closing, program, tmp_path):
    first, second = (closing(Recorder(response(name))).port for name in (b"first", b"second"))
    supervisor = launch(scripted(), env={"SUPERVISOR_TOKEN": TOKEN}).ready()
    supervisor.call("set_views", ports=[first, second])
    edges.start_caddy(
        program, tmp_path, supervisor, edges.one_site_for_each(443, 442, first, second)
    )
    page.goto(f"https://app.edge:442/console#code={supervisor.call('console_code')['code']}")
    body = page.frame_locator("iframe").locator("body")
    expect(body).to_have_text("first")
    assert body.evaluate("() => origin") == f"https://app.edge:{first}"
    page.get_by_label("App", exact=True).select_option(str(second))
    expect(body).to_have_text("second")
    assert body.evaluate("() => origin") == f"https://app.edge:{second}"
