"""Metrics and logs."""

import json

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.running import closed_port, eventually, scripted
from tests.support.websocket_view import WebSocketView

TOKEN = {"SUPERVISOR_TOKEN": "t" * 16}


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_metrics_count_what_happened_under_labels_that_do_not_grow(launch, server, closing):
    supervisor = launch(scripted(), server=server).ready()

    def scrape():
        return samples(supervisor.http.get("/_supervisor/metrics").text)

    supervisor.use("first")
    before = scrape()
    for n in range(5):
        supervisor.http.request(
            "PROPFIND", f"/{n}", headers={"Fly-Forwarded-Port": str(closed_port())}
        )
        supervisor.use(f"unknown__{n}")
    supervisor.refusal("die")
    supervisor.call("echo")
    with closing(WebSocketView()).connect(supervisor):
        after = scrape()
    assert after.keys() == before.keys()
    assert after["supervisor_requests_total", "web", "5xx"] == 5
    assert after["supervisor_request_duration_seconds_count", "web"] == 5
    assert after["supervisor_request_duration_seconds_bucket", "web", "60.0"] == 5
    assert after["supervisor_gateway_verdicts_total", "not_offered", "selection"] == 6
    assert (
        after["supervisor_agent_state", "ready"] == after["supervisor_agent_restarts_total",] == 1
    )
    assert (before["supervisor_open_streams",], after["supervisor_open_streams",]) == (0, 1)


def test_a_scraper_needs_the_token_or_the_metrics_port_and_is_no_activity(launch):
    port = closed_port()
    env = {**TOKEN, "SUPERVISOR_METRICS_PORT": str(port), "SUPERVISOR_IDLE_TIMEOUT": "2"}
    supervisor = launch(env=env).ready()
    assert supervisor.http.get("/_supervisor/metrics").status_code == 401
    through = {**supervisor.operator, "Fly-Forwarded-Port": str(port)}
    assert supervisor.http.get("/metrics", headers=through).status_code == 403
    direct = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False)
    assert samples(direct.text)["supervisor_agent_state", "ready"] == 1

    def scrape_until_it_is_gone():
        try:
            supervisor.http.get(
                "/_supervisor/metrics", headers=supervisor.operator
            ).raise_for_status()
        except httpx.TransportError:
            return True

    eventually(scrape_until_it_is_gone)
    assert supervisor.exit_code() == 0


def test_every_line_of_a_json_log_is_json(launch):
    supervisor = launch(scripted(), env={"SUPERVISOR_LOG_FORMAT": "json"}).ready()
    supervisor.call("noise")
    supervisor.http.get('/"%0a?secret', headers={"Fly-Forwarded-Port": "1"})
    supervisor.call("halt")
    supervisor.exit_code()
    entries = [json.loads(line) for line in supervisor.log.splitlines()]
    (web,) = (entry for entry in entries if entry.get("flow") == "web")
    assert (web["port"], web["status"], web["level"]) == (1, 502, "info")
    assert web["message"] == 'proxying web request for port 1 GET /"\\n'
    assert any(entry["message"] == "agent: \x1b[2Jforged" for entry in entries)


def test_the_console_is_announced_and_has_an_origin_of_its_own(launch):
    local = launch().ready()
    assert f"http://442.agent.localhost:{local.port}/console" in local.log
    headers = local.http.get("/console", headers={"host": "442.agent.localhost"}).headers
    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert "unsafe" not in headers["content-security-policy"]

    guarded = launch('[web]\npublic_url = "https://a.test:8443"', env=TOKEN).ready()
    assert "https://a.test:442/console" in guarded.log
    assert guarded.http.get("/_supervisor/console", headers=guarded.operator).status_code == 307
    own = {"Fly-Forwarded-Port": "442"}
    assert [
        guarded.http.get(path, headers=own).status_code for path in ("/console", "/overview")
    ] == [200, 401]
