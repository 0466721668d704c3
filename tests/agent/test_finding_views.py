"""Which ports are views, and which of them is the default."""

import sys

import pytest

from supervisor.agent.views import arrange
from supervisor.settings.web import WebSettings
from tests.support.puppet import PUPPET, puppet
from tests.support.running import closed_port, eventually

SERVER = """
import http.server, sys
status, kind, body = int(sys.argv[2]), sys.argv[3], sys.argv[4].encode()
class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self, status=404):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
    def do_GET(self):
        self.do_HEAD(status)
        self.wfile.write(body)
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def ports(supervisor):
    return [view["port"] for view in supervisor.call("interaction_views")["views"]]


def test_the_app_comes_before_its_api_and_a_debugger_is_no_view(launch):
    supervisor = launch('[agent]\nkind = "command"\ncommand = "sh"').ready()
    (supervisor.folder / "server.py").write_text(SERVER)
    debugger, api, app = (closed_port() for _ in range(3))
    answers = {
        debugger: """200 application/json '{"Protocol-Version": "1.1"}'""",
        api: "404 text/html 'Cannot GET /'",
        app: "200 text/html hello",
    }
    for port, answer in answers.items():
        line = f"{sys.executable} -S server.py {port} {answer} 2>{port}.log &"
        supervisor.call("interaction_await", **supervisor.call("interaction_start", input=line))
        eventually(lambda: "/json/version" in (supervisor.folder / f"{port}.log").read_text())  # noqa: B023
    eventually(lambda: ports(supervisor) == [app, api])
    assert supervisor.http.get("/").text == "hello"


def test_an_acp_agents_own_port_is_no_view_and_its_childs_is(launch, tmp_path):
    own, childs = closed_port(), closed_port()
    (script := tmp_path / "agent.py").write_text(
        "import http.server as h, runpy, subprocess, sys, threading\n"
        f"server = h.HTTPServer(('127.0.0.1', {own}), h.SimpleHTTPRequestHandler)\n"
        "threading.Thread(target=server.serve_forever).start()\n"
        f"command = [sys.executable, '-m', 'http.server', '-b', '127.0.0.1', '{childs}']\n"
        "subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)\n"
        f"runpy.run_path({PUPPET!r})"
    )
    wrapped = ["sh", "-c", f"{sys.executable} {script}; true"]
    supervisor = launch(puppet(command=wrapped)).ready()
    assert eventually(lambda: ports(supervisor)) == [childs]


@pytest.mark.parametrize(
    ("web", "order"),
    [
        ({}, [2, 1, 3]),
        ({"hidden": [2]}, [1, 3]),
        ({"default_port": 3}, [3, 2, 1]),
        ({"default_port": 9}, [9, 2, 1, 3]),
    ],
)
def test_the_settings_name_the_default_and_hide_ports(web, order):
    listed, found = [{"port": 2}, {"port": 1}], [{"port": 1}, {"port": 3}]
    assert [view["port"] for view in arrange(listed, found, WebSettings(**web))] == order
