"""The whole table: flow, mode, peer, Host, Origin and credential, for HTTP and WebSocket."""

import dataclasses
import itertools

import pytest

from supervisor import classify
from supervisor.door.access.links import Link, Signer
from supervisor.door.access.rules import Rules, admit
from supervisor.runtime.errors import Problem
from tests.support.callers import caller_of

TOKEN, SECRET, NOW = b"t" * 32, b"s" * 32, 1000
SIGNER = Signer(TOKEN)
GOOD = Link("a" * 16, 3000, NOW + 1, "")
MODES = {
    "local": Rules(allowed_hosts=(b"agent.test",)),
    "token": Rules(
        token=TOKEN,
        signer=SIGNER,
        public=frozenset({4000}),
        live_links={GOOD.id},
        is_agents_secret=lambda secret: secret == SECRET,
        wall_clock=lambda: NOW,
    ),
}


def cookie(link, signer=SIGNER):
    return [(b"cookie", b"a=1; supervisor_link_3000=" + signer.sign(link).encode())]


CREDENTIALS = {
    "none": [],
    "bearer": [(b"authorization", b"bearer " + TOKEN)],
    "header": [(b"supervisor-token", TOKEN), (b"authorization", b"Basic theirs")],
    "short": [(b"authorization", b"Bearer " + TOKEN[:-1]), (b"supervisor-token", b"")],
    "long": [(b"supervisor-token", TOKEN + b"\xff")],
    "basic": [(b"authorization", b"Basic " + TOKEN)],
    "secret": [(b"authorization", b"Bearer " + SECRET), (b"dc-agent-mcp", SECRET)],
    "token as secret": [(b"dc-agent-mcp", TOKEN)],
    "forged peer": [(b"x-forwarded-for", b"127.0.0.1"), (b"fly-client-ip", b"127.0.0.1")],
    "link": cookie(GOOD),
    "expired link": cookie(GOOD._replace(expires=NOW)),
    "revoked link": cookie(GOOD._replace(id="b" * 16)),
    "link of another token": cookie(GOOD, Signer(b"u" * 32)),
    "link of a Machine": cookie(GOOD._replace(machine="m1")),
}
TARGETS = {"control": b"442", "agent": None, "linked": b"3000", "public": b"4000", "other": b"5000"}
HOSTS = [b"localhost", b"agent.test", b"evil.test"]


def may_pass(mode, target, local, host, foreign, credential, kind):
    """The rules again, in the words of docs/security.md."""
    web = target not in ("control", "agent")
    if web and foreign and kind != "GET":
        return False
    if mode == "local":
        return web and local and host in HOSTS[:2]  # Each of these requests is a page's.
    if target == "agent":
        return local and credential == "secret"
    by_link = (target, credential) == ("linked", "link")
    return credential in ("bearer", "header") or target == "public" or by_link


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("target", TARGETS)
def test_every_combination(mode, target):
    passed = 0
    for case in itertools.product(
        [True, False],
        HOSTS[:1] if target == "agent" else HOSTS,
        [False, True],
        CREDENTIALS,
        ["GET", "POST", "websocket"],
    ):
        local, host, foreign, credential, kind = case
        routing = (
            (b"fly-forwarded-port", TARGETS[target]) if TARGETS[target] else (b"dc-agent-mcp", b"")
        )
        origin = (b"origin", b"http://" + host + (b":1" if foreign else b""))
        headers = [
            (b"host", host),
            routing,
            origin,
            (b"user-agent", b"any"),
            *CREDENTIALS[credential],
        ]
        how = {"kind": kind} if kind == "websocket" else {"method": kind}
        caller = caller_of(headers, peer="127.0.0.1" if local else "203.0.113.9", **how)
        try:
            admit(classify(headers), caller, MODES[mode])
        except Problem as problem:
            status = problem.kind.status
        else:
            status, passed = 200, passed + 1
        assert status in ((200,) if may_pass(mode, target, *case) else (401, 403)), case
    assert bool(passed) is not (mode == "local" and target in ("control", "agent"))


@pytest.mark.parametrize("path", ["/ping", "/healthz", "/_supervisor/readyz"])
def test_health_is_open_to_read_and_no_way_into_mcp(path):
    headers = [(b"host", b"any.test"), (b"fly-forwarded-port", b"442")]
    route = classify(headers, path)
    assert admit(route, caller_of(headers, path=path, peer="203.0.113.9"), MODES["token"]).passive
    with pytest.raises(Problem, match="token"):
        admit(route, caller_of(headers, path=path, method="POST"), MODES["token"])


@pytest.mark.parametrize(("more_ports", "elsewhere"), [((8000,), "home"), ((), None)])
def test_a_links_other_port_is_replayed_to_its_machine_too(more_ports, elsewhere):
    rules = dataclasses.replace(MODES["token"], machine="away", public=frozenset({8000}))
    link = GOOD._replace(machine="home", more_ports=more_ports)
    headers = [(b"host", b"app.test:8000"), (b"fly-forwarded-port", b"8000"), *cookie(link)]
    assert admit(classify(headers), caller_of(headers), rules).elsewhere == elsewhere
