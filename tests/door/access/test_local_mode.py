import pytest

from supervisor import classify
from supervisor.door.access.rules import Rules, admit
from supervisor.runtime.errors import Problem
from tests.support.callers import caller_of
from tests.support.running import scripted
from tests.support.wire import Recorder, Wire, request

LOCAL = Rules(allowed_hosts=(b"agent.test", b"*.wild.test"))
FLOWS = {
    "control": (b"fly-forwarded-port", b"442"),
    "agent": (b"dc-agent-mcp", b""),
    "web": (b"fly-forwarded-port", b"3000"),
}


def verdict(flow, *extra, host=b"localhost:8080", rules=LOCAL, **how):
    headers = [(b"host", host), FLOWS[flow], *extra]
    try:
        grant = admit(classify(headers), caller_of(headers, **how), rules)
    except Problem as problem:
        return problem.code
    return "views" if grant.views_only else "ok"


@pytest.mark.parametrize("flow", FLOWS)
def test_only_this_machine_is_answered(flow):
    assert verdict(flow) == "ok"
    assert verdict(flow, peer="203.0.113.9") == "peer_not_local"
    forged = (b"x-forwarded-for", b"127.0.0.1")
    assert verdict(flow, forged, peer="203.0.113.9") == "peer_not_local"


@pytest.mark.parametrize(
    ("host", "control", "web"),
    [
        (b"LocalHost", "ok", "ok"),
        (b"[::1]:1", "ok", "ok"),
        (b"agent.test:8080", "host_not_allowed", "views"),
        (b"a.wild.test", "host_not_allowed", "views"),
        (b"notwild.test", "host_not_allowed", "host_not_allowed"),
        (b"localhost.evil.test", "host_not_allowed", "host_not_allowed"),
        (b"", "host_not_allowed", "host_not_allowed"),
        (b"localhost/@evil", "bad_request", "bad_request"),
    ],
)
def test_the_host_decides_how_far_a_request_goes(host, control, web):
    assert (verdict("control", host=host), verdict("web", host=host)) == (control, web)


@pytest.mark.parametrize("origin", [b"https://evil.test", b"http://localhost:3000", b"null"])
def test_a_foreign_page_may_read_a_view_and_do_nothing_else(origin):
    foreign, own = (b"origin", origin), (b"origin", b"http://localhost:8080")
    assert verdict("web", foreign) == "views"
    for flow, how in [
        ("web", {"method": "POST"}),
        ("web", {"kind": "websocket"}),
        ("control", {}),
        ("agent", {"method": "POST"}),
    ]:
        assert verdict(flow, foreign, **how) == "origin_not_allowed"
        assert verdict(flow, own, (b"user-agent", b"any"), **how) == (
            "views" if flow == "web" else "origin_not_allowed"
        )


def test_an_allowed_host_reaches_views_only_and_a_forged_peer_changes_nothing(
    launch, server, closing
):
    supervisor = launch(
        scripted(), server=server, env={"SUPERVISOR_ALLOWED_HOSTS": "a.test, b.test"}
    )
    view, other = closing(Recorder()), closing(Recorder())
    supervisor.ready().call("set_views", ports=[view.port])
    with Wire.to(supervisor.port) as client:
        assert client.ask(request(view.port, host=b"b.test")).status == 200
        assert client.ask(request(view.port, b"X-Forwarded-For: 203.0.113.9")).status == 200
        assert client.ask(request(other.port, host=b"b.test")).code == "port_not_allowed"
        refused = client.ask(request(442, host=b"b.test", line=b"POST /ping HTTP/1.1"))
    assert (refused.status, refused.get("supervisor-flow")) == (403, b"supervisor-mcp")
    assert other.requests == []


@pytest.mark.parametrize("site", [b"same-origin", b"same-site", b"cross-site"])
def test_a_null_origin_is_our_own_only_if_the_browser_says_so(site):
    outcome = verdict("web", (b"origin", b"null"), (b"sec-fetch-site", site), method="POST")
    assert outcome == ("views" if site == b"same-origin" else "origin_not_allowed")


@pytest.mark.parametrize(
    ("label", "path", "origin", "outcome"),
    [
        (b"3000", "/", None, "views"),
        (b"442", "/status", None, "control"),
        (b"442", "/status", b"http://3000.agent.localhost", "origin_not_allowed"),
        (b"443", "/", None, "views"),
        (b"443", "/_supervisor/status", None, "host_not_allowed"),
        (b"www", "/", None, "host_not_allowed"),
    ],
)
def test_a_host_that_names_a_port_reaches_views_or_control_and_never_both(
    label, path, origin, outcome
):
    rules = Rules(domains=("agent.localhost",))
    headers = [(b"host", label + b".agent.localhost"), *([(b"origin", origin)] if origin else [])]
    route = classify(headers, path, domains=rules.domains)
    try:
        grant = admit(route, caller_of(headers, path=path), rules)
    except Problem as problem:
        found = problem.code
    else:
        found = "views" if grant.views_only else "control"
    assert found == outcome
