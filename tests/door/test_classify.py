import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor import classify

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
