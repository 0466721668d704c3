import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor import classify
from supervisor.runtime.errors import Problem

PORT = b"fly-forwarded-port"
AGENT = (b"dc-agent-mcp", b"")
LOCAL = (b"host", b"localhost:8080")


@pytest.mark.parametrize(
    ("headers", "path", "flow", "port"),
    [
        ([(PORT, b"442")], "/", "supervisor-mcp", 442),
        ([(b"FLY-Forwarded-Port", b"00442"), LOCAL, AGENT], "/", "supervisor-mcp", 442),
        ([LOCAL, AGENT], "/", "agent-mcp", None),
        ([LOCAL, AGENT], "/_supervisor/status", "agent-mcp", None),
        ([(b"Host", b"LOCALHOST"), (b"DC-Agent-MCP", b"x")], "/", "agent-mcp", None),
        ([(b"host", b"127.0.0.1:1"), AGENT], "/", "agent-mcp", None),
        ([(b"host", b"[::1]:8080"), AGENT], "/", "agent-mcp", None),
        ([(b"host", b"localhost.example.com"), AGENT], "/", "web", None),
        ([(b"host", b"localhost:80@example.com"), AGENT], "/", "web", None),
        ([AGENT], "/", "web", None),
        ([LOCAL, AGENT, (PORT, b"443")], "/", "web", None),
        ([LOCAL, AGENT, (PORT, b"3000")], "/", "web", 3000),
        ([LOCAL], "/_supervisor/mcp", "supervisor-mcp", None),
        ([(PORT, b"443")], "/_supervisor/", "supervisor-mcp", None),
        ([], "/.well-known/mcp-card", "supervisor-mcp", None),
        ([], "/.well-known/mcp/server-card.json", "supervisor-mcp", None),
        ([], "/.well-known/other", "web", None),
        ([], "/.well-known/oauth-protected-resource/_supervisor/mcp", "supervisor-mcp", None),
        ([], "/.well-known/oauth-authorization-server/_supervisor", "supervisor-mcp", None),
        ([], "/.well-known/openid-configuration/_supervisor/", "supervisor-mcp", None),
        ([], "/.well-known/oauth-protected-resource", "web", None),
        ([], "/.well-known/oauth-authorization-server", "web", None),
        ([], "/.well-known/oauth-authorization-server/_supervisory", "web", None),
        ([], "/app/.well-known/x/_supervisor", "web", None),
        ([(PORT, b"3000")], "/.well-known/oauth-authorization-server/_supervisor", "web", 3000),
        ([], "/_supervisory", "web", None),
        ([], "/mcp", "web", None),
        ([(PORT, b"3000")], "/_supervisor/status", "web", 3000),
        ([(PORT, b"80")], "/.well-known/mcp-card", "web", 80),
        ([(PORT, b"65535")], "/", "web", 65535),
        ([(PORT, b"442"), (PORT, b"442")], "/", "web", None),
        ([(PORT, b"442")] * 3, "/", "web", None),
        ([(PORT, b""), (PORT, b"442")], "/", "web", None),
    ],
)
def test_the_table(headers, path, flow, port):
    assert classify(headers, path) == (flow, port)


@pytest.mark.parametrize(
    "value", [b"+442", b"4_42", b"0", b"442, 443", b"65536", b"000442", b"", "٤٤٢".encode()]
)
def test_a_malformed_port_is_as_if_absent(value):
    assert classify([(PORT, value)]) == ("web", None)
    assert classify([(PORT, value), LOCAL, AGENT]) == ("agent-mcp", None)


def test_the_mcp_port_can_move():
    assert classify([(PORT, b"9000")], mcp_port=9000).flow == "supervisor-mcp"
    assert classify([(PORT, b"442")], mcp_port=9000) == ("web", 442)


values = st.one_of(
    st.binary(max_size=6),
    st.integers(-5, 70000).map(lambda n: b"%d" % n),
    st.sampled_from([b"442", b"443", b"localhost"]),
)
others = st.lists(st.sampled_from([LOCAL, AGENT, (b"accept", b"442")]), unique=True)


@given(values, others, st.sampled_from(["/", "/_supervisor/x"]), st.randoms())
def test_a_port_is_either_obeyed_or_ignored_whatever_the_case_and_order(value, rest, path, random):
    headers = [(name.upper(), text) for name, text in [(PORT, value), *rest]]
    random.shuffle(headers)
    route = classify(headers, path)
    if not (re.fullmatch(rb"[0-9]{1,5}", value) and 1 <= int(value) <= 65535):
        assert route == classify(rest, path)
    elif int(value) == 443:
        assert route == classify([], path)
    else:
        assert route == ("supervisor-mcp" if int(value) == 442 else "web", int(value))


DOMAINS = ("agent.localhost", "agent.test")


def by_host(host, forwarded=None, path="/", **options):
    headers = [(b"host", host), *([(PORT, forwarded)] if forwarded else [])]
    try:
        return classify(headers, path, **{"domains": DOMAINS, **options})
    except Problem as problem:
        return problem.kind.status


@pytest.mark.parametrize(
    ("host", "forwarded", "path", "outcome"),
    [
        (b"3000.agent.localhost:8080", None, "/", ("web", 3000)),
        (b"3000.Agent.TEST", b"443", "/", ("web", 3000)),
        (b"3000.agent.test", b"3000", "/", ("web", 3000)),
        (b"3000.agent.test", b"junk", "/", ("web", 3000)),
        (b"3000.agent.test", None, "/_supervisor/status", ("web", 3000)),
        (b"442.agent.test", None, "/", ("supervisor-mcp", 442)),
        (b"442.agent.test:442", b"442", "/", ("supervisor-mcp", 442)),
        (b"443.agent.test", None, "/", ("web", None)),
        (b"442.agent.test", b"3000", "/", 400),
        (b"3000.agent.test", b"442", "/", 400),
        (b"3000.agent.test:4000", b"4000", "/", 400),
        *(
            (host, None, "/", ("web", None))
            for host in [
                *(b"agent.test", b"3000.localhost", b"3000.agent.test.evil.test", b"127.0.0.1"),
                *(b"3000.x.agent.test", b"x.3000.agent.test", b"3000agent.test", b".agent.test"),
                *(b"0.agent.test", b"0442.agent.test", b"65536.agent.test", b"+442.agent.test"),
            ]
        ),
    ],
)
def test_a_host_can_name_the_port(host, forwarded, path, outcome):
    assert by_host(host, forwarded, path) == outcome


def test_by_default_no_host_names_a_port():
    assert classify([(b"host", b"3000.agent.localhost")]) == ("web", None)


@pytest.mark.parametrize("pattern", ["3000.agent.localhost", "*.localhost"])
def test_a_plain_host_keeps_its_route(pattern):
    host = b"3000.agent.localhost:8080"
    assert by_host(host, plain_hosts=[pattern]) == ("web", None)
    assert by_host(host, b"4000", plain_hosts=[pattern]) == ("web", 4000)


paths = st.sampled_from(["/", "/_supervisor/x", "/.well-known/mcp-card"])


@given(st.one_of(st.integers(1, 65535), st.sampled_from([442, 443])), paths, st.booleans())
def test_a_named_port_is_the_same_as_a_forwarded_one(port, path, from_agent):
    rest = [AGENT] * from_agent
    named = classify([(b"host", b"%d.agent.test" % port), *rest], path, domains=DOMAINS)
    assert named == classify([(PORT, b"%d" % port), *rest], path)


@given(st.lists(values, max_size=2), paths, st.booleans(), st.sampled_from([442, 3000]))
def test_no_header_moves_a_named_host_to_another_port(forwarded, path, from_agent, port):
    headers = [(b"host", b"%d.agent.test" % port), *((PORT, value) for value in forwarded)]
    with contextlib.suppress(Problem):
        route = classify(headers + [AGENT] * from_agent, path, domains=DOMAINS)
        assert route == ("supervisor-mcp" if port == 442 else "web", port)
