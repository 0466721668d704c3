import contextlib
import ipaddress
import socket

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from supervisor.features.network.rules import is_listed, is_public
from supervisor.settings.network import NetworkSettings, parse_host


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        ("a.test", "a.test:80 A.TEST.:443", "a.test:22 b.a.test:80 aa.test:80 a.test.b.test:80"),
        ("*.a.test", "b.a.test:80 c.b.a.test:443", "a.test:80 ba.test:80 b.a.test:8443"),
        ("a.test:22", "a.test:22", "a.test:443"),
        ("10.0.0.5", "10.0.0.5:1 [::ffff:10.0.0.5]:5432", "10.0.0.6:80"),
        ("10.0.0.5:5432", "10.0.0.5:5432", "10.0.0.5:80"),
        ("fd00::5", "[fd00:0::5]:22", "[fd00::6]:22"),
        ("11.0.0.1", "11.0.0.1:443", "11.0.0.1:22"),
    ],
)
def test_what_an_entry_allows(entry, allowed, refused):
    patterns = NetworkSettings(allow=[entry]).allow
    targets = f"{allowed} {refused}".split()
    assert [each for each in targets if is_listed(parse_host(each), patterns)] == allowed.split()


def test_which_addresses_are_public():
    public = "11.0.0.1 2a00::1 64:ff9b::b00:1"
    private = """127.0.0.2 0.0.0.0 10.0.0.1 172.16.0.1 192.168.0.1 100.64.0.1 169.254.0.1 224.0.0.1
        255.255.255.255 :: ::1 fe80::1 fdaa::3 fec0::1 ff02::1 ::10.0.0.1 64:ff9b::a00:1
        64:ff9b:1::1 2002:a00:1:: 2001::1"""
    found = [
        each for each in f"{public} {private}".split() if is_public(ipaddress.ip_address(each))
    ]
    assert found == public.split()


def parsed(text):
    with contextlib.suppress(ValueError):
        return parse_host(text)


_PARTS = st.sampled_from([*"01a.:[]%@/ -*\n", "127", "0x7f", "::", "ffff", "80", "test"])


@given(st.lists(_PARTS, max_size=8).map("".join))
@example("[::1]:80")
@example("A.test.:80")
def test_a_host_reads_back_from_its_own_spelling(text):
    if host := parsed(text):
        assert NetworkSettings(allow=[str(host)]).allow == (host,)


@given(st.lists(st.sampled_from(["0", "1", "0177", "0x7f", "0X1", "2130706433"]), min_size=1))
def test_no_name_is_something_that_the_system_would_read_as_an_address(parts):
    if (host := parsed(".".join(parts))) and host.address is None:
        with pytest.raises(OSError, match="illegal"):
            socket.inet_aton(host.name)
