from urllib.parse import urljoin, urlsplit

from hypothesis import given
from hypothesis import strategies as st

from supervisor.door.access.links import Link, Signer, cookie_links, same_origin, split_target

SIGNER = Signer(b"t" * 16)
links = st.builds(
    Link,
    st.from_regex("[0-9a-f]{16}", fullmatch=True),
    st.integers(1, 65535),
    st.integers(0, 2**33),
    st.from_regex("[a-z0-9]{0,14}", fullmatch=True),
    st.lists(st.integers(1, 65535), max_size=3).map(tuple),
)


@given(links, st.integers(0), st.sampled_from(b"0129afAZ.-_\n"))
def test_a_link_verifies_as_itself_and_with_one_byte_changed_not_at_all(link, at, byte):
    text = SIGNER.sign(link).encode()
    assert SIGNER.verify(text) == link
    changed = bytearray(text)
    changed[at % len(text)] = byte
    assert changed == text or SIGNER.verify(bytes(changed)) is None


def test_format_1_still_verifies():
    text = b"1.0123456789abcdef.3000.1800000000.m1.XLB3YHN7PPy3grusuaCThw_lnsWy6Blrrqtgg5b3wOk"
    assert SIGNER.verify(text) == Link("0123456789abcdef", 3000, 1800000000, "m1")


def test_a_link_to_one_port_keeps_format_1_and_one_to_several_has_format_2():
    link = Link("0123456789abcdef", 3000, 1800000000, "m1")
    assert SIGNER.sign(link).startswith("1.0123456789abcdef.3000.1800000000.m1.")
    several = SIGNER.sign(link._replace(more_ports=(8000, 9)))
    assert several.startswith("2.0123456789abcdef.3000-8000-9.1800000000.m1.")


@given(st.lists(links, min_size=1, max_size=8))
def test_a_cookie_gives_its_links_back_in_order(held):
    header = b"a=1; supervisor_link=%b; b=2" % SIGNER.cookie_value(held).encode()
    assert cookie_links(header, None, SIGNER) == (held, [])


def test_only_so_many_links_of_a_request_are_looked_at():
    text = SIGNER.sign(Link("a" * 16, 1, 1, "")).encode()
    header = b"; ".join([b"supervisor_link=" + b"~".join([text] * 50)] * 5)
    assert len(cookie_links(header, None, SIGNER)[0]) == 64


@given(st.lists(st.sampled_from([b"a=%zz", b"", b"x_supervisor_link=1", b"supervisor_link=L"])))
def test_only_the_link_leaves_the_query(pairs):
    others = [pair for pair in pairs if pair != b"supervisor_link=L"]
    clean, offered = split_target(b"/p?" + b"&".join(pairs))
    assert clean.partition(b"?")[2] == b"&".join(others)
    assert offered == (b"L" if others != pairs else None)


@given(st.lists(st.sampled_from(["/", "\\", "evil.test", ".", "@", "http:", "?"]), max_size=6))
def test_a_redirect_never_leaves_the_origin(parts):
    location = same_origin("".join(parts).encode()).decode().replace("\\", "/")
    assert urlsplit(urljoin("https://ours.test/a", location))[:2] == ("https", "ours.test")
