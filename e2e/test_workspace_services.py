"""An agent starts Vite as a service, and a share link to it outlasts an idle exit."""

import json
import sys

from playwright.sync_api import expect

from e2e.conftest import PATH
from e2e.vite import MODULE, check_hot_reload
from tests.support.running import closed_port, eventually

AGENT = """
import json, os, sys, urllib.request

params = {"name": "service_start", "arguments": json.loads(sys.argv[1])}
message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
headers = {"dc-agent-mcp": os.environ["SUPERVISOR_MCP_SECRET"]}
url = os.environ["SUPERVISOR_MCP_URL"]
request = urllib.request.Request(url, json.dumps(message).encode(), headers)
print(json.load(urllib.request.urlopen(request))["result"]["content"][0]["text"])
"""
# Vite waits while the file `hold` exists, so that the test is sure to meet the waiting page.
CONFIG = """
import { existsSync } from "node:fs";
while (existsSync("../hold")) await new Promise((wake) => setTimeout(wake, 50));
export default {};
"""


def test_a_link_shows_a_waiting_page_and_then_the_app_after_an_idle_exit(page, launch, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "index.html").write_text('<h1></h1><script type="module" src="/main.js"></script>')
    (site / "main.js").write_text(MODULE.format("first"))
    (site / "vite.config.mjs").write_text(CONFIG)
    port = closed_port()
    settings = f"""
        idle_timeout = 4
        web.public_url = "http://app.test:{port}"
        [agent]
        kind = "command"
        command = {json.dumps([sys.executable, "-c", AGENT, "{input}"])}
        services = true
        permissions = "ask"
    """

    def wake():
        env = {"SUPERVISOR_TOKEN": "t" * 32, "PATH": PATH}
        return launch(settings, folder=tmp_path, env=env, arguments=("--port", str(port))).ready()

    first = wake()
    vite = {"name": "web", "command": ["vite", "--port", str(closed_port())], "cwd": "site"}
    started = first.call("interaction_start", input=json.dumps(vite))
    (question,) = eventually(lambda: first.call("question_list")["questions"])
    first.call("question_answer", id=question["id"], option="allow")
    assert '"state": "ready"' in first.call("interaction_await", **started)["value"]
    eventually(lambda: first.get("/status")["views"], 60)
    link = first.call("view_link")["url"]
    page.goto(link)
    expect(page.locator("h1")).to_have_text("first")
    page.goto("about:blank")
    assert first.exit_code() == 0
    assert "idle for 4 s" in first.log

    (tmp_path / "hold").touch()
    page.context.clear_cookies()
    wake()

    def open_the_link():
        assert page.goto(link).status in (502, 503)
        expect(page.locator("body")).to_contain_text("reloads by itself")
        (tmp_path / "hold").unlink()

    check_hot_reload(page, tmp_path, open_the_link)
