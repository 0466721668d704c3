"""What the preview stands on: apps of several ports, its own links, and reports of trouble."""

import sys

from tests.support.holders import holder_of, holding
from tests.support.running import closed_port, eventually, scripted
from tests.support.wire import Recorder, response

TOKEN = {"SUPERVISOR_TOKEN": "t" * 32}
BROKEN = """
import http.server, sys
class Broken(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_error(500)
        print("KeyError: 'price'", flush=True)
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Broken).serve_forever()
"""


def at(supervisor, port):
    return f"{port}.agent.localhost:{supervisor.port}"


def test_with_no_token_the_views_call_each_other_and_nobody_else_does(launch, closing):
    supervisor = launch(scripted()).ready()
    front, api, other = closed_port(), closing(Recorder()), closed_port()
    supervisor.call("set_views", ports=[front, api.port])

    def call(method, origin, **more):
        headers = {"host": at(supervisor, api.port), "origin": origin, **more}
        answer = supervisor.http.request(method, "/", headers=headers)
        return answer.status_code, answer.headers.get("access-control-allow-origin")

    page = f"http://{at(supervisor, front)}"
    assert call("OPTIONS", page, **{"access-control-request-method": "PUT"}) == (204, page)
    assert [call("POST", page) for _ in range(2)] == [(200, page)] * 2
    assert [each.get("origin") for each in api.requests] == [b"http://localhost:%d" % front] * 2
    for stranger in (
        f"http://{at(supervisor, other)}",
        f"http://{at(supervisor, 442)}",
        f"http://{front}.agent.localhost:1",
        f"https://{at(supervisor, front)}",
    ):
        assert (call("POST", stranger), call("GET", stranger)) == ((403, None), (200, None))
    supervisor.call("set_views", ports=[api.port])
    eventually(lambda: call("POST", page) == (403, None))


def test_a_redirect_to_another_view_is_made_public_and_one_to_anything_else_is_not(launch, closing):
    supervisor, api, front = launch(scripted()).ready(), closing(Recorder()), closed_port()
    supervisor.call("set_views", ports=[front, api.port])
    for port, origin in ((front, at(supervisor, front)), (9, "localhost:9")):
        api.answer = response(b"", b"Location: http://localhost:%d/done?a" % port)
        answer = supervisor.http.get("/", headers={"host": at(supervisor, api.port)})
        assert answer.headers["location"] == f"http://{origin}/done?a"


def test_links_have_a_name_and_a_maker_and_outlast_a_sign_out_but_not_a_revoke(launch):
    owner = launch(env=TOKEN).ready()
    colleague = holder_of(owner, "read", "workspace", name="colleague")

    def browser_with_link(maker, name):
        code = maker.call("console_code")["code"]
        signed_in = owner.http.post("/_supervisor/sign-in", json={"code": code}).json()
        browser = holding(owner, signed_in["token"])
        browser.call("view_link", port=5173, name=name)
        previews = [browser.call("view_link", port=5173, preview=True) for _ in range(2)]
        assert previews[0] == previews[1]
        return browser, signed_in["id"]

    def listed(supervisor):
        return [each["name"] for each in supervisor.call("view_link_list")["links"]]

    for maker, name in ((owner, "mine"), (colleague, "theirs")):
        browser, _ = browser_with_link(maker, name)
        owner.http.post("/_supervisor/sign-out", headers=browser.operator).raise_for_status()
    owner.call("token_revoke", id=browser_with_link(owner, "stolen")[1])
    assert owner.call("view_link_list")["links"][1]["createdBy"].startswith("colleague's console")
    owner.stop()
    again = launch(None, owner.folder, env=TOKEN).ready()
    assert listed(again) == ["mine", "theirs"]
    again.call("token_revoke", id=colleague.token)
    assert listed(again) == ["mine"]


def test_an_error_and_a_death_are_reported_with_the_log_which_outlasts_restarts(launch):
    owner, port = launch("[workspace]", env=TOKEN).ready(), closed_port()
    owner.call("service_start", name="api", command=[sys.executable, "-c", BROKEN, str(port)])
    eventually(lambda: owner.get("/status")["views"])
    headers = owner.operator | {"fly-forwarded-port": str(port)}
    assert owner.http.post("/orders%0a?key=hidden", headers=headers).status_code == 500
    (error,) = eventually(lambda: owner.get("/overview")["troubles"])
    assert error["text"].startswith(f"Port {port} answered 500 to POST /orders\\")
    assert "KeyError: 'price'" in error["log"]
    assert holder_of(owner, "read").get("/overview")["troubles"] == []
    owner.call(
        "workspace_exec", command=["kill", str(owner.call("service_list")["services"][0]["pid"])]
    )
    eventually(lambda: "killed by signal" in owner.get("/overview")["troubles"][-1]["text"])

    owner.call("service_stop", name="api")
    owner.call("service_start", name="api")
    assert "KeyError: 'price'" in owner.call("service_logs", name="api")["lines"]
    owner.call("service_stop", name="api")
    owner.stop()
    again = launch(None, owner.folder, env=TOKEN).ready()
    assert [each["state"] for each in again.call("service_list")["services"]] == ["stopped"]
    assert again.agent()["warnings"] == []
    again.call("service_stop", name="api", remove=True)
    assert again.call("service_list")["services"] == []


def test_safari_gets_a_console_at_a_name_that_it_can_find_and_no_view_is_there(launch):
    supervisor = launch().ready()
    safari, own = {"user-agent": "Version/18.0 Safari/605.1.15"}, f"localhost.:{supervisor.port}"
    led = supervisor.http.get("/_supervisor/console", headers=safari)
    assert led.headers["location"] == f"http://{own}/console"
    headers = safari | {"host": own, "origin": f"http://{own}"}
    assert (
        supervisor.http.get("/overview", headers=headers).json()["origins"] == "http://localhost:*"
    )
    assert supervisor.http.get("/", headers=headers).headers["supervisor-flow"] == "supervisor-mcp"
    assert (
        supervisor.http.get("/", headers=headers | {"fly-forwarded-port": "5173"}).status_code
        == 400
    )
    assert (
        supervisor.http.post("/mcp", headers=headers | {"origin": supervisor.url}).status_code
        == 403
    )
