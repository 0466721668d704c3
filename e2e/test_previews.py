"""What a visitor sees in Chromium, in token mode, when an app is shared by one link."""

import os
import signal

import pytest
from playwright.sync_api import expect

from e2e import edges
from tests.support.running import closed_port, scripted
from tests.support.wire import Recorder, View, response

TOKEN = {"SUPERVISOR_TOKEN": "t" * 32}
WAITING = "The app is not running right now"
HTML = b"Content-Type: text/html"
MODIFIED = b"Last-Modified: Thu, 01 Jan 2026 00:00:00 GMT"

# It has no CORS middleware: the link alone lets the front end call it.
API = """
import os
from fastapi import FastAPI, Request, WebSocket

app = FastAPI()

@app.post("/greet")
def greet(body: dict):
    return {"text": f"Hello, {body['name']}, from {os.getpid()}"}

@app.websocket("/echo")
async def echo(socket: WebSocket):
    await socket.accept()
    await socket.send_text(await socket.receive_text())

@app.get("/where")
def where(request: Request):
    return str(request.url_for("greet"))
"""
PAGE = '<h1>Shop</h1><button>Call</button><p id="post"></p><p id="echo"></p>'
# The one line that finds the API is the one in docs/previews.md.
SCRIPT = """
const api = location.origin.replace("%d", "%d");
document.querySelector("button").onclick = async () => {
  const socket = new WebSocket(`${api.replace("http", "ws")}/echo`);
  socket.onopen = () => socket.send("echo");
  socket.onmessage = (event) => (echo.textContent = event.data);
  const answer = await fetch(`${api}/greet`, {
    method: "POST",
    credentials: "include",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ name: "Ada" }),
  });
  const body = await answer.json();
  post.textContent = body.text ?? body.code;
};
"""


def stop(process):
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.fixture
def start_api(program, tmp_path):
    (tmp_path / "api.py").write_text(API)
    return lambda port: program("uvicorn", "api:app", "--port", port, port=port)


@pytest.mark.parametrize("first", ["front end", "API"])
@pytest.mark.parametrize("edge", ["none", "wildcard", "a port each"])
def test_a_front_end_and_its_api_work_through_one_link(
    page, launch, program, start_api, tmp_path, edge, first
):
    front_port, api_port = closed_port(), closed_port()
    (site := tmp_path / "site").mkdir()
    (site / "index.html").write_text(PAGE + '<script type="module" src="/main.js"></script>')
    (site / "main.js").write_text(SCRIPT % (front_port, api_port))

    def start_front():
        return program("vite", "site", "--port", front_port, "--strictPort", port=front_port)

    settings = scripted() + ('[web]\ndomain = "app.edge"' if edge == "wildcard" else "")
    supervisor = launch(settings, env=TOKEN).ready()
    if edge != "none":
        by_port = edges.one_site_for_each(443, 442, front_port, api_port)
        edges.start_caddy(
            program, tmp_path, supervisor, by_port if "port" in edge else edges.EXAMPLE
        )
    ports = [front_port, api_port]
    if first == "API":
        api, front = start_api(api_port), start_front()
    else:
        front, api = start_front(), start_api(api_port)
    supervisor.call("set_views", ports=ports[::-1] if first == "API" else ports)
    if edge == "none":
        link = supervisor.call("view_link", ports=ports)
        clean = f"http://{front_port}.agent.localhost:{supervisor.port}/"
    elif edge == "wildcard":
        link = edges.view_link(supervisor, "442.app.edge", ports=ports)
        clean = f"https://{front_port}.app.edge/"
    else:
        link = edges.view_link(supervisor, "app.edge:442", ports=ports)
        clean = f"https://app.edge:{front_port}/"

    def check_both_calls():
        expect(page.locator("h1")).to_have_text("Shop")
        page.wait_for_function("document.querySelector('button').onclick")
        page.evaluate("post.textContent = echo.textContent = ''")
        page.get_by_role("button").click()
        expect(page.locator("#post")).to_have_text(f"Hello, Ada, from {api.pid}")
        expect(page.locator("#echo")).to_have_text("echo")

    page.goto(link["url"])
    assert (page.url, page.evaluate("document.cookie")) == (clean, "")
    check_both_calls()

    stop(api)
    page.get_by_role("button").click()
    expect(page.locator("#post")).to_have_text("port_closed")
    api = start_api(api_port)
    check_both_calls()

    stop(front)
    supervisor.call("set_views", ports=[api_port])
    page.goto("about:blank")
    page.goto(clean + "#/route")
    expect(page.locator("h1")).to_have_text(WAITING)
    page.screenshot(path=tmp_path / "waiting.png")
    start_front()
    check_both_calls()
    assert page.url == clean + "#/route"

    supervisor.call("view_link_revoke", id=link["id"])
    page.reload()
    expect(page.locator("h1")).to_have_text("This link has ended")
    page.screenshot(path=tmp_path / "ended.png")
    page.get_by_role("link", name="the console").click()
    expect(page.locator("input[type=password]")).to_be_visible()


def test_the_second_app_at_an_address_is_not_hidden_by_the_first_ones_cache(page, launch, closing):
    def cached_app(name):
        files = {
            b"/": (b'<h1></h1><p>%b</p><script src="/app.js"></script>' % name, HTML),
            b"/app.js": (b"document.querySelector('h1').textContent = '%b'" % name,),
        }

        def serve(wire):
            while asked := wire.read():
                file = files.get(asked.line.split()[1], (b"",))
                unchanged = b"HTTP/1.1 304 Not Modified\r\n\r\n"
                whole = response(*file, b"Cache-Control: max-age=3600, immutable", MODIFIED)
                wire.send(unchanged if asked.get("if-modified-since") else whole)

        return closing(View(serve))

    supervisor = launch(scripted(), env=TOKEN).ready()
    for name in ("first", "second"):
        supervisor.call("set_views", ports=[cached_app(name.encode()).port])
        page.goto(supervisor.call("view_link")["url"])
        assert (page.inner_text("p"), page.inner_text("h1")) == (name, name)


def test_a_form_that_meets_a_restart_is_not_lost(page, launch, closing, tmp_path):
    form = response(b'<form method="post"><input name="note"><button>Send</button></form>', HTML)
    view = closing(Recorder(form, port=closed_port()))
    supervisor = launch(scripted(), env=TOKEN).ready()
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(supervisor.call("view_link", port=view.port)["url"])
    page.get_by_role("textbox").fill("kept")
    view.close()
    page.get_by_role("button").click()
    expect(page.get_by_text("Your form was not sent.")).to_be_visible()
    page.screenshot(path=tmp_path / "form.png")
    again = closing(Recorder(form, port=view.port))
    page.reload()
    assert (again.requests[0].line[:4], again.requests[0].body) == (b"POST", b"note=kept")


def test_with_keep_host_fastapi_builds_public_urls(page, launch, program, start_api, tmp_path):
    start_api(port := closed_port())
    settings = scripted() + f'[web]\ndomain = "app.edge"\nkeep_host = [{port}]'
    supervisor = launch(settings, env=TOKEN).ready()
    edges.start_caddy(program, tmp_path, supervisor, edges.EXAMPLE)
    url = supervisor.call("view_link", port=port)["url"]
    assert page.goto(url.replace("/?", "/where?")).json() == f"https://{port}.app.edge/greet"
