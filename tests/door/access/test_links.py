from urllib.parse import urljoin, urlsplit

from hypothesis import given
from hypothesis import strategies as st

from supervisor.door.access.links import Link, Signer, same_origin, split_target

SIGNER = Signer(b"t" * 16)
links = st.builds(
    Link,
    st.from_regex("[0-9a-f]{16}", fullmatch=True),
    st.integers(1, 65535),
    st.integers(0, 2**33),
    st.from_regex("[a-z0-9]{0,14}", fullmatch=True),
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
