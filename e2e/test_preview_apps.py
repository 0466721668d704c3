"""Stock Django, Rails and Vite apps, in the pane and by a link, with no token and behind Caddy."""

import os
import re
import subprocess

import pytest
from playwright.sync_api import expect

from e2e import edges
from e2e.conftest import PATH
from e2e.console import DESK, PHONE, box, button, go, open_console, send
from tests.support.running import closed_port, eventually

SHELL = '[agent]\nkind = "command"\ncommand = ["sh"]\n[workspace]\nsnapshots = false\n'
RAILS = """
rails new shop --quiet --minimal --skip-bundle --skip-git --skip-sprockets --skip-javascript \\
    --skip-listen --skip-test --skip-bootsnap
cd shop
printf "gem '%s'\\n" railties activerecord puma sqlite3 > Gemfile  # Debian's own
bin/rails generate scaffold Note text:string
bin/rails db:migrate
sed -i 's/resources :notes/&; root "notes#new"/' config/routes.rb
"""
DJANGO = """
django-admin startproject shop
cd shop
python manage.py migrate
export DJANGO_SUPERUSER_PASSWORD=secret
python manage.py createsuperuser --noinput --username ada --email a@b.test
"""
API = """
from fastapi import FastAPI
from fastapi.responses import RedirectResponse

app = FastAPI()
app.post("/greet")(lambda: "Hello from the API")
app.post("/order")(lambda: {}["price"])
app.get("/login")(lambda: RedirectResponse("http://localhost:%d/back"))
"""
PAGE = """<h1>Shop</h1><input aria-label="Note"><p></p><a href="/deep/page">Deeper</a>
<a id="login">Log in</a><button>greet</button><button>order</button><script type="module">
const api = location.origin.replace("%d", "%d"), said = document.querySelector("p");
login.href = `${api}/login`;
said.textContent = location.pathname;
for (const button of document.querySelectorAll("button")) button.onclick = async () => {
  const options = {method: "POST", credentials: "include", headers: {"x-shop": "1"}};
  said.textContent = await (await fetch(`${api}/${button.textContent}`, options)).text();
};
</script>"""


class Site:
    """A supervisor, with its console open in `page`."""

    def __init__(self, supervisor, page):
        self.supervisor, self.page = supervisor, page
        self.frame = page.frame_locator(".preview iframe")

    def sh(self, script):
        options = {"cwd": self.supervisor.folder, "env": os.environ | {"PATH": PATH}}
        subprocess.run(["sh", "-ec", script], check=True, **options)

    def serve(self, name, line, port):
        self.supervisor.call("service_start", name=name, command=["sh", "-c", f"exec {line}"])
        eventually(lambda: port in [v["port"] for v in self.supervisor.get("/status")["views"]], 90)

    def visitor(self, browser, stack, *ports):
        """The page of somebody who has only a link from the Share dialog."""
        button(self.page, "Share").click()
        self.page.get_by_role("textbox", name="Name").fill("For Ada")
        for port in ports:
            self.page.get_by_label(f"Port {port}").check()
        button(self.page, "Make a link").click()
        url = self.page.get_by_label("Share link").input_value()
        expect(self.page.locator("dialog li")).to_have_text([re.compile("^For Ada.*By owner")])
        self.page.screenshot(path=self.supervisor.folder / "share.png")
        self.page.keyboard.press("Escape")
        page = stack.enter_context(browser.new_context(ignore_https_errors=True)).new_page()
        page.goto(url)
        return page


@pytest.fixture(params=["no token", "behind Caddy"])
def site(request, launch, program, tmp_path, page):
    page.set_viewport_size(DESK)
    if request.param == "no token":
        open_console(page, supervisor := launch(SHELL, env={"PATH": PATH}).ready())
    else:
        env = {"PATH": PATH, "SUPERVISOR_TOKEN": "t" * 32}
        supervisor = launch(SHELL + '[web]\ndomain = "app.edge"', env=env).ready()
        edges.start_caddy(program, tmp_path, supervisor, edges.EXAMPLE)
        page.goto(f"https://442.app.edge/console#code={supervisor.call('console_code')['code']}")
    return Site(supervisor, page)


def test_a_new_rails_app_shows_and_takes_a_form(site, browser, stack):
    site.sh(RAILS)
    site.serve("web", f"shop/bin/rails server -p {(port := closed_port())}", port)
    for place in (site.frame, site.visitor(browser, stack)):
        place.get_by_label("Text").fill("Milk")
        button(place, "Create Note").click()
        expect(place.get_by_text("Note was successfully created.")).to_be_visible()


def test_a_new_django_app_shows_and_takes_a_form(site, browser, stack):
    site.sh(DJANGO)
    site.serve("web", f"python shop/manage.py runserver {(port := closed_port())}", port)
    visitor = site.visitor(browser, stack)
    for place in (site.frame, visitor):
        expect(place.get_by_text("The install worked successfully")).to_be_visible()
        place.locator("body").evaluate("() => { location = '/admin/' }")
        place.get_by_label("Username").fill("ada")
        place.get_by_label("Password").fill("secret")
        button(place, "Log in").click()
        expect(place.get_by_text("Site administration")).to_be_visible()
    with visitor.expect_console_message(lambda said: "frame-ancestors" in said.text):
        visitor.evaluate("document.body.innerHTML = '<iframe src=/admin/ >'")


@pytest.mark.parametrize("first", ["front end", "API"])
def test_a_front_end_calls_its_api_and_a_500_reaches_the_prompt_box(
    site, browser, stack, tmp_path, first
):
    front, api, page, frame = closed_port(), closed_port(), site.page, site.frame
    (site.supervisor.folder / "index.html").write_text(PAGE % (front, api))
    (site.supervisor.folder / "api.py").write_text(API % front)
    servers = [
        ("web", f"vite --port {front}", front),
        ("api", f"uvicorn api:app --port {api}", api),
    ]
    for server in servers if first == "front end" else reversed(servers):
        site.serve(*server)
        expect(page.get_by_label("App")).to_contain_text(str(server[2]))
        expect(frame.locator("body")).to_be_attached()
    for place in (frame, site.visitor(browser, stack, api)):
        button(place, "greet").click()
        expect(place.locator("p")).to_have_text('"Hello from the API"')
        place.get_by_text("Log in").click()
        expect(place.locator("p")).to_have_text("/back")

    button(frame, "order").click()
    expect(page.locator(".trouble")).to_contain_text(f"Port {api} answered 500 to POST /order")
    page.screenshot(path=tmp_path / "trouble.png")
    button(page, "Put it in the prompt").click()
    expect(box(page)).to_have_value(re.compile(r"POST /order.*KeyError: 'price'", re.DOTALL))
    assert site.supervisor.call("interaction_list")["interactions"] == []


def test_the_pane_keeps_your_place_and_follows_its_app(site):
    (site.supervisor.folder / "index.html").write_text(PAGE % (0, 0))
    page, frame, old, new = site.page, site.frame, closed_port(), closed_port()
    site.serve("web", f"vite --port {old}", old)
    frame.get_by_text("Deeper").click()
    frame.get_by_label("Note").fill("half")
    allowed = (
        "() => ['clipboard-write', 'fullscreen'].map(f => document.featurePolicy.allowsFeature(f))"
    )
    assert frame.locator("body").evaluate(allowed) == [True, True]
    send(page, "true")
    expect(button(page, "Reload the preview")).to_have_attribute("aria-pressed", "true")
    expect(frame.get_by_label("Note")).to_have_value("half")
    button(page, "Reload the preview").click()
    expect(frame.get_by_label("Note")).to_have_value("")
    expect(frame.locator("p")).to_have_text("/deep/page")
    site.serve("web", f"vite --port {new}", new)
    expect(page.get_by_label("App")).to_have_value(str(new))
    expect(frame.locator("p")).to_have_text("/")
    for _ in range(2):
        (tab := page.context.new_page()).set_viewport_size(DESK)
        tab.goto(page.url)
        expect(tab.frame_locator("iframe").locator("h1")).to_have_text("Shop")
    assert site.supervisor.call("view_link_list") == {"links": []}


def test_on_a_phone_a_conversation_shows_its_own_app_and_how_that_died(launch, page, tmp_path):
    git = "git init -q; git -c user.name=D -c user.email=d@site.test commit -qm 1 --allow-empty"
    (folder := tmp_path / "shop").mkdir()
    subprocess.run(["sh", "-ec", git], cwd=folder, check=True)
    site = Site(supervisor := launch(SHELL, folder, env={"PATH": PATH}).ready(), page)
    site.serve("web", f"python -m http.server {(other := closed_port())} -b 127.0.0.1", other)
    own = supervisor.call("conversation_new", title="Own", checkout=True)["conversationId"]
    line = "test -e broken && seq -f '%0200g' 9 && echo Oops && exit 1; echo $$ > pid; "
    line += f"exec python -m http.server {(port := closed_port())} -b 127.0.0.1"
    supervisor.call("service_start", name="shop", command=["sh", "-c", line], conversationId=own)
    page.set_viewport_size(PHONE)
    open_console(page, supervisor, f"#/c/{own}")
    button(page, "Preview").click()
    expect(page.get_by_label("App")).to_have_value(str(port))
    breaking = ["sh", "-c", "touch broken; kill $(cat pid)"]
    supervisor.call("workspace_exec", command=breaking, conversationId=own)
    expect(page.get_by_label("App")).to_contain_text("not running")
    expect(page.locator(".trouble")).to_contain_text("The service shop")

    go(page, f"#/c/{own}")
    page.reload()
    button(page, "Preview").click()
    expect(page.locator(".trouble")).to_contain_text("Oops")
    expect(page.locator("iframe")).to_have_count(0)
    expect(button(page, "Put it in the prompt")).to_be_in_viewport(ratio=1)
    page.screenshot(path=tmp_path / "trouble.png")
    button(page, "Put it in the prompt").click()
    expect(box(page)).to_have_value(re.compile("Oops"))
    assert page.url.endswith(own)


def test_at_safaris_address_the_pane_shows_an_app_with_a_token_too(launch, page):
    supervisor = launch(SHELL, env={"PATH": PATH, "SUPERVISOR_TOKEN": "t" * 32}).ready()
    site = Site(supervisor, page)
    site.serve("web", f"python -m http.server {(port := closed_port())} -b 127.0.0.1", port)
    page.set_viewport_size(DESK)
    code = supervisor.call("console_code")["code"]
    page.goto(f"http://localhost.:{supervisor.port}/console#code={code}")
    expect(site.frame.locator("h1")).to_contain_text("Directory listing")


def test_a_waiting_page_outlasts_a_restart_of_the_supervisor(launch, page):
    arguments, port = ("--port", str(closed_port())), closed_port()
    first = launch(SHELL, arguments=arguments).ready()
    page.goto(f"http://{port}.agent.localhost:{first.port}/#place")
    expect(page.locator("h1")).to_have_text("No app here yet")
    first.stop()
    page.wait_for_timeout(2500)  # It asks each second. Playwright shows no request for an icon.
    site = Site(launch(None, first.folder, arguments=arguments, env={"PATH": PATH}).ready(), page)
    site.serve("web", f"python -m http.server {port} --bind 127.0.0.1", port)
    expect(page.locator("h1")).to_contain_text("Directory listing")
    assert page.url.endswith("/#place")


def test_a_log_stands_still_while_it_is_read_and_a_stopped_service_starts_again(launch, page):
    open_console(page, supervisor := launch(SHELL).ready())
    line = "seq 100; while sleep 0.2; do date +%N; done"
    supervisor.call("service_start", name="busy", command=["sh", "-c", line])
    go(page, "#/services/busy")
    (log := page.locator(".log")).evaluate("log => { log.scrollTop = -200 }")
    before = log.inner_text()
    button(page, "Stop").click()
    button(page, "Start").click()
    expect(button(page, "Restart")).to_be_visible()
    with page.expect_response(lambda answer: "service_logs" in (answer.request.post_data or "")):
        pass
    assert (log.inner_text(), log.evaluate("log => log.scrollTop")) == (before, -200)
    log.evaluate("log => { log.scrollTop = 0 }")
    expect(log).to_contain_text("It starts anew")


def test_revoking_an_older_link_leaves_the_new_one_in_view(launch, page):
    page.set_viewport_size(PHONE)
    open_console(page, supervisor := launch(SHELL).ready(), "#/preview/5173")
    supervisor.call("view_link", port=5173, name="Older")
    button(page, "Share").click()
    button(page, "Make a link").click()
    button(page.locator("li", has_text="Older"), "Revoke").click()
    expect(page.locator("dialog li")).to_have_count(1)
    expect(page.get_by_label("Share link")).to_be_visible()
