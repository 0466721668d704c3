"""What a link's visitor meets: their own app, its other ports, and pages meant for them."""

import re
from http.cookies import SimpleCookie

import pytest

from tests.support.commands import output
from tests.support.running import closed_port, eventually, scripted
from tests.support.websocket_view import WebSocketView
from tests.support.wire import Recorder, View, Wire, request, response

ENV = {"SUPERVISOR_TOKEN": "t" * 32}
HTML = b"Accept: text/html"
KEEPS_HOST = closed_port()


@pytest.fixture(scope="module")
def supervisor(launch_shared, server):
    settings = scripted() + f"[web]\nkeep_host = [{KEEPS_HOST}]"
    return launch_shared(settings, server=server, env=ENV).ready()


@pytest.fixture
def front(closing):
    return closing(Recorder(response(b"front")))


@pytest.fixture
def api(closing):
    return closing(Recorder(response(b"api", b"Access-Control-Allow-Origin: *")))


class Browser:
    """Keeps cookies. It reaches a port by a host that names it, or else through an edge's port."""

    def __init__(self, supervisor, *, by_host=False):
        self.supervisor, self.by_host = supervisor, by_host
        self.jar = {}

    def host(self, port):
        if port is None:
            return b"app.test"
        return b"%d.agent.localhost:8080" % port if self.by_host else b"app.test:%d" % port

    def origin(self, port):
        return b"http://" + self.host(port)

    def cookies(self, port):
        hostname = self.host(port).partition(b":")[0].decode()
        return "; ".join(
            f"{name}={value}"
            for (name, scope), value in self.jar.items()
            if hostname == scope or (scope.startswith(".") and hostname.endswith(scope))
        )

    def ask(self, port, *headers, line=b"GET / HTTP/1.1", body=None):
        if not line.startswith(b"OPTIONS"):
            headers += (b"Cookie: " + self.cookies(port).encode(),)
        forwarded = None if self.by_host else port
        with Wire.to(self.supervisor.port) as wire:
            answer = wire.ask(
                request(forwarded, *headers, line=line, host=self.host(port), body=body)
            )
        for header in answer.all("set-cookie"):
            for name, cookie in SimpleCookie(header.decode()).items():
                hostname = self.host(port).partition(b":")[0].decode()
                self.jar[name, f".{cookie['domain']}" if cookie["domain"] else hostname] = (
                    cookie.value
                )
        return answer

    def open(self, link, port=None):
        answer = self.ask(port, line=b"GET /?%b HTTP/1.1" % link["url"].partition("?")[2].encode())
        assert answer.status == 303
        return answer

    def post(self, port, *, page):
        return self.ask(port, b"Origin: " + page, line=b"POST / HTTP/1.1", body=b"{}")

    def preflight(self, port, *, page):
        asks = b"Access-Control-Request-Method: PUT", b"Access-Control-Request-Headers: x-a"
        return self.ask(port, b"Origin: " + page, *asks, line=b"OPTIONS / HTTP/1.1")


@pytest.fixture
def browser(supervisor):
    return Browser(supervisor)


@pytest.fixture(params=["hosts", "an edge's ports"])
def visitor(request, supervisor, front, api):
    """A browser that has opened one link to both `front` and `api`."""
    visitor = Browser(supervisor, by_host=request.param == "hosts")
    visitor.link = supervisor.call("view_link", ports=[front.port, api.port])
    visitor.open(visitor.link, front.port)
    return visitor


def heading(page):
    return re.search(rb"<h1>(.*)</h1>", page.body)[1]


def test_on_the_default_route_a_link_leads_to_its_own_app(supervisor, browser, front, api):
    supervisor.call("set_views", ports=[front.port, api.port])
    browser.open(supervisor.call("view_link"))
    for views in ([api.port, front.port], [api.port], []):
        supervisor.call("set_views", ports=views)
        assert browser.ask(None).body == b"front"


def test_the_link_that_was_opened_last_chooses_the_app(supervisor, browser, front, api):
    links = {view: supervisor.call("view_link", port=view.port) for view in (front, api)}
    for view, body in ((front, b"front"), (api, b"api"), (front, b"front")):
        browser.open(links[view])
        assert browser.ask(None).body == body


@pytest.mark.parametrize("own_origin", [False, True])
def test_only_where_apps_share_an_address_must_a_browser_revalidate_and_by_etag(
    supervisor, browser, front, own_origin
):
    port, date = front.port if own_origin else None, b"Thu, 01 Jan 2026 00:00:00 GMT"
    browser.open(supervisor.call("view_link", port=front.port), port)
    answer = browser.ask(port, b'If-None-Match: "a"', b"If-Modified-Since: " + date)
    (seen,) = front.requests
    assert (answer.get("vary"), seen.get("if-none-match")) == (b"Cookie, Origin", b'"a"')
    expected = (None, date) if own_origin else (b"no-cache", None)
    assert (answer.get("cache-control"), seen.get("if-modified-since")) == expected


def test_short_links_do_not_cost_a_visitor_a_long_one(supervisor, browser, front):
    browser.open(supervisor.call("view_link", port=front.port))
    short = [supervisor.call("view_link", port=front.port, ttlSeconds=60) for _ in range(10)]
    for link in short:
        cookie = browser.open(link).get("set-cookie")
    for link in short:
        supervisor.call("view_link_revoke", id=link["id"])
    assert browser.ask(None).body == b"front"
    assert int(re.search(rb"Max-Age=(\d+)", cookie)[1]) > 24 * 3600


@pytest.mark.parametrize("end", ["revoked", "expired"])
def test_an_ended_link_says_so_and_shows_no_other_app(supervisor, browser, front, api, end):
    browser.open(supervisor.call("view_link", port=api.port))
    link = supervisor.call("view_link", port=front.port, ttlSeconds=1 if end == "expired" else 99)
    cookie = browser.open(link).get("set-cookie")
    if end == "revoked":
        supervisor.call("view_link_revoke", id=link["id"])
    eventually(lambda: browser.ask(None).status == 401)
    assert browser.ask(None).code == "link_invalid"
    assert heading(browser.ask(None, HTML)) == b"This link has ended"
    assert int(re.search(rb"Max-Age=(\d+)", cookie)[1]) > 7 * 24 * 3600
    assert link["id"] not in [each["id"] for each in supervisor.call("view_link_list")["links"]]


def test_links_are_listed_with_their_ports_and_no_secret_across_a_restart(launch):
    first = launch(scripted(), env=ENV).ready()
    asked = ["3000"], ["5173", "8000", "5173"]
    made = [output("link", *ports, "--name", "review", against=first) for ports in asked]
    first.stop()
    assert output("link", "--list", against=launch(scripted(), first.folder, env=ENV).ready()) == {
        "links": [
            {"id": link["id"], "ports": ports, "expiresAt": link["expiresAt"]}
            | {"name": "review", "createdBy": "owner"}
            for link, ports in zip(made, ([3000], [5173, 8000]), strict=True)
        ]
    }


def test_no_link_covers_a_port_of_ours(supervisor):
    for port in (442, 443, supervisor.port):
        assert "supervisor's own" in supervisor.refusal("view_link", ports=[3000, port])


def test_with_no_edge_and_no_domain_a_link_still_goes_through_us(supervisor):
    def link(**arguments):
        params = {"name": "view_link", "arguments": arguments}
        return supervisor.rpc("tools/call", params, {"host": "192.0.2.1:8080"})["result"]

    assert link(port=3000)["structuredContent"]["url"].startswith("http://192.0.2.1:8080/?")
    assert "[web] domain" in link(ports=[3000, 8000])["content"][0]["text"]


def test_the_console_has_a_host_of_its_own_and_no_link_leads_there(supervisor, front):
    console = {"host": "442.agent.localhost:8080"}
    assert supervisor.http.get("/console", headers=console).status_code == 200
    supervisor.call("set_views", ports=[front.port])
    link = supervisor.rpc("tools/call", {"name": "view_link"}, console)["result"]
    url = link["structuredContent"]["url"]
    assert url.startswith(f"http://{front.port}.agent.localhost:8080/?")
    forged = {**console, **supervisor.operator, "fly-forwarded-port": str(front.port)}
    assert supervisor.http.get("/", headers=forged).json()["code"] == "bad_request"
    assert front.requests == []


def test_we_answer_a_preflight_between_a_links_ports_and_proxy_none(visitor, front, api):
    answer = visitor.preflight(api.port, page=visitor.origin(front.port))
    allowed = [answer.get(f"access-control-allow-{x}") for x in ("origin", "methods", "headers")]
    assert (answer.status, allowed) == (204, [visitor.origin(front.port), b"PUT", b"x-a"])
    assert answer.get("access-control-allow-credentials") == b"true"
    assert api.requests == []


def test_a_page_may_write_to_its_links_other_port_and_read_the_answer(visitor, front, api):
    answer = visitor.post(api.port, page=visitor.origin(front.port))
    assert answer.body == b"api"
    assert answer.get("access-control-allow-origin") == visitor.origin(front.port)
    assert answer.get("access-control-allow-credentials") == b"true"
    seen = api.requests[0]
    assert (seen.get("origin"), seen.get("cookie")) == (b"http://localhost:%d" % front.port, None)


def test_a_page_may_read_why_its_links_other_port_is_down(visitor, front, api):
    api.close()
    answer = visitor.post(api.port, page=visitor.origin(front.port))
    assert answer.code == "port_closed"
    assert answer.get("access-control-allow-origin") == visitor.origin(front.port)


def test_no_other_page_may_call_a_links_ports(supervisor, visitor, front, api):
    visitor.open(supervisor.call("view_link", ports=[3000, 3001]), 3000)
    own = visitor.origin(front.port)
    for page in (
        *(visitor.origin(3000), visitor.origin(None), b"null", own + b"0"),
        *(own.replace(b"http", b"https"), own.replace(b"//", b"//x.")),
    ):
        assert visitor.preflight(api.port, page=page).status == 401, page
        assert visitor.post(api.port, page=page).code == "origin_not_allowed", page
    assert api.requests == []


def test_the_right_origin_is_no_credential(visitor, front, api):
    visitor.jar.clear()
    assert visitor.post(api.port, page=visitor.origin(front.port)).code == "unauthorized"


def test_a_revoked_link_ends_on_all_its_ports(supervisor, visitor, front, api):
    supervisor.call("view_link_revoke", id=visitor.link["id"])
    assert {visitor.ask(view.port).code for view in (front, api)} == {"link_invalid"}
    assert visitor.preflight(api.port, page=visitor.origin(front.port)).status == 401


def test_a_page_may_open_a_websocket_on_its_links_other_port(supervisor, browser, front, closing):
    api = closing(WebSocketView())
    browser.open(supervisor.call("view_link", port=front.port, ports=[api.port]), front.port)
    origin, cookie = f"http://127.0.0.1:{front.port}", {"Cookie": browser.cookies(api.port)}
    with api.connect(supervisor, headers=cookie, origin=origin) as socket:
        socket.send("hello")
        assert socket.recv() == "hello"


def test_the_cookie_of_a_link_to_one_port_stays_on_its_host(supervisor, front):
    browser = Browser(supervisor, by_host=True)
    opened = browser.open(supervisor.call("view_link", port=front.port), front.port)
    assert b"Domain" not in opened.get("set-cookie")


def test_a_port_in_keep_host_gets_the_public_host_and_origin(supervisor, browser, closing):
    view = closing(Recorder(port=KEEPS_HOST))
    browser.open(supervisor.call("view_link", port=view.port))
    assert browser.post(None, page=b"http://app.test").status == 200
    assert browser.post(None, page=b"http://evil.test").code == "origin_not_allowed"
    (seen,) = view.requests
    assert (seen.get("host"), seen.get("origin")) == (b"app.test", b"http://app.test")


def test_a_visitor_waits_on_a_page_in_their_own_words(supervisor):
    browser, port = Browser(supervisor, by_host=True), closed_port()
    browser.open(supervisor.call("view_link", port=port), port)
    page = browser.ask(port, HTML)
    assert heading(page) == b"The app is not running right now"
    assert b"location.reload()" in page.body
    assert b'href="http://442.agent.localhost:8080/console"' in page.body
    assert not re.search(rb"`|127\.0\.0\.1", page.body)


def test_the_owner_is_told_the_cause_and_the_cure(supervisor):
    page = supervisor.http.get("/_supervisor/status", headers={"accept": "text/html"})
    assert "SUPERVISOR_TOKEN" in page.text
    owner = {**supervisor.operator, "accept": "text/html", "fly-forwarded-port": str(closed_port())}
    assert "Start its server" in supervisor.http.get("/", headers=owner).text


@pytest.mark.parametrize(("listens", "told"), [(False, b"was not sent"), (True, b"may or may not")])
def test_a_form_is_never_reloaded_and_its_fate_is_told(supervisor, browser, closing, listens, told):
    port = closing(View(lambda wire: wire.read())).port if listens else closed_port()
    browser.open(supervisor.call("view_link", port=port))
    page = browser.ask(None, HTML, line=b"POST / HTTP/1.1", body=b"a=1").body
    assert told in page
    assert not re.search(rb"<script|refresh", page)


def test_requests_that_share_an_admission_keep_their_own_headers(visitor, front):
    for number in range(4):
        own = b"X-Visitor: %d%%b" % number, b"Referer: %b/%d" % (visitor.origin(front.port), number)
        visitor.ask(front.port, *own, line=b"GET /%d HTTP/1.1" % number)
        seen = front.requests[number]
        assert seen.line == b"GET /%d HTTP/1.1" % number
        assert seen.get("x-visitor") == b"%d%%b" % number
        assert seen.get("referer") == b"http://localhost:%d/%d" % (front.port, number)


@pytest.mark.parametrize(
    ("header", "passed"),
    [(b"X-NOTE: b", [b"a", b"b"]), (b"Connection: X-Note", []), (b"COOKIE: b=2", [b"a"])],
)
def test_a_cached_admission_is_not_applied_to_a_different_head(
    supervisor, browser, front, header, passed
):
    browser.open(supervisor.call("view_link", port=front.port), front.port)
    for extra in [b"Connection: keep-alive"] * 2 + [header] * 2:
        assert browser.ask(front.port, b"X-Note: a", extra).status == 200
    assert [seen.all("x-note") for seen in front.requests] == [[b"a"], [b"a"], passed, passed]
    assert not any(b"supervisor_link" in b"".join(seen.all("cookie")) for seen in front.requests)


def test_a_revoke_ends_a_cached_admission(supervisor, visitor, front):
    assert [visitor.ask(front.port).status for _ in range(3)] == [200] * 3
    supervisor.call("view_link_revoke", id=visitor.link["id"])
    assert visitor.ask(front.port).status == 401


def test_a_link_to_a_port_that_is_no_view_names_those_that_are(launch, front):
    supervisor = launch(scripted() + f"[web]\ndefault_port = {front.port}", env=ENV).ready()
    eventually(lambda: output("views", against=supervisor)["views"])
    assert "notes" not in output("link", str(front.port), against=supervisor)
    assert output("link", "5173", against=supervisor)["notes"] == [
        f"The agent has no view on port 5173 now. It has: {front.port}."
    ]
