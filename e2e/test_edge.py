"""Behind an edge: Caddy with TLS, and a stand-in for Fly Proxy in front of two Machines."""

import json

import pytest
from playwright.sync_api import expect

from e2e import edges
from e2e.vite import check_hot_reload, start_vite
from tests.support.commands import output
from tests.support.running import closed_port, scripted
from tests.support.wire import View, Wire, response

TOKEN = {"SUPERVISOR_TOKEN": "t" * 32}


@pytest.mark.parametrize("route", ["default", "own port"])
def test_a_share_link_opens_vite_through_tls(page, launch, program, tmp_path, server, route):
    port = closed_port()
    supervisor = launch(scripted(), server=server, env=TOKEN).ready()
    supervisor.call("set_views", ports=[port] if route == "default" else [])
    start_vite(program, tmp_path, port)
    edges.start_caddy(program, tmp_path, supervisor, edges.one_site_for_each(443, 442, port))
    link = edges.view_link(supervisor, "app.edge:442", port=port)
    clean = "https://app.edge/" if route == "default" else f"https://app.edge:{port}/"

    page.goto(clean)
    expect(page.locator("h1")).to_have_text("Access needed")
    sockets = []
    page.on("websocket", lambda socket: sockets.append(socket.url))
    check_hot_reload(page, tmp_path, lambda: page.goto(link["url"]))
    assert (page.url, page.evaluate("document.cookie")) == (clean, "")
    assert {socket.split("/")[2] for socket in sockets} == {clean.split("/")[2]}

    supervisor.call("view_link_revoke", id=link["id"])
    with page.context.new_page() as again:
        again.goto(link["url"])
        expect(again.locator("h1")).to_have_text("This link does not work")


def fly_proxy(machines, hops):
    """Sends each request to the first Machine, unless the client or a Machine says otherwise."""

    def forward(asked, name, *extra):
        hops.append(name)
        headers = [*asked.headers, (b"fly-forwarded-port", b"443"), *extra]
        with Wire.to(machines[name].port) as machine:
            lines = [asked.line, *map(b": ".join, headers), b"", asked.body]
            return machine.ask(b"\r\n".join(lines))

    def serve(wire):
        while asked := wire.read():
            name = (asked.get("fly-force-instance-id") or b"first").decode()
            answer = forward(asked, name)
            if replay := answer.get("fly-replay"):
                options = dict(part.split("=") for part in replay.decode().split(";"))
                if options["instance"] in machines:
                    source = (b"fly-replay-src", b"instance=" + name.encode())
                    answer = forward(asked, options["instance"], source)
                else:
                    assert (options["fallback"], "timeout" in options) == ("force_self", True)
                    answer = forward(asked, name, (b"fly-replay-failed", b"reason=no_candidate"))
            headers = [b": ".join(pair) for pair in answer.headers if pair[0] != b"content-length"]
            wire.send(response(answer.body, *headers, line=answer.line))

    return View(serve)


def test_a_link_finds_its_machine(page, launch, closing):
    machines, hops = {}, []
    url = f"http://app.test:{closing(proxy := fly_proxy(machines, hops)).port}"
    for name in ("first", "second"):
        env = {**TOKEN, "FLY_APP_NAME": "app", "FLY_MACHINE_ID": name}
        options = ("--host", "127.0.0.1", "--port", "0")
        machines[name] = launch(f'[web]\npublic_url = "{url}"', env=env, arguments=options).ready()

    second = ("--url", f"127.0.0.1:{proxy.port}", "--machine", "second")
    output("start", "serve second", *second, env=TOKEN)
    link = output("link", *second, env=TOKEN)
    hops.clear()
    shown = page.goto(link["url"])
    assert shown.headers["supervisor-machine"] == "second"
    assert json.loads(shown.text())["input"] == "serve second"
    assert hops[:4] == ["first", "second"] * 2  # The link is replayed, and then its cookie.

    del machines["second"]
    page.reload()
    expect(page.locator("footer")).to_contain_text("machine_gone")
