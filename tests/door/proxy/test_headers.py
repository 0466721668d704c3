import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.door.proxy.headers import let_frame, to_client, to_view
from tests.support.callers import caller_of

PUBLIC = [(b"host", b"app.test:3000"), (b"x-forwarded-proto", b"https")]


def seen_by_view(*headers, method="GET", **options):
    sent = [*PUBLIC, *headers]
    return dict(to_view(sent, caller_of(sent, method=method), 5173, **options))


@pytest.mark.parametrize(
    ("sent", "seen"),
    [
        (b"https://app.test:3000", b"http://localhost:5173"),
        (b"https://APP.test:3000/A?b", b"http://localhost:5173/A?b"),
        (b"http://app.test:3000", None),
        (b"https://app.test", None),
        (b"https://app.test:30001", None),
        (b"https://app.test:3000.evil.test", None),
        (b"https://app.test:3000@evil.test", None),
        (b"null", None),
    ],
)
@pytest.mark.parametrize("name", [b"origin", b"referer"])
def test_only_our_own_origin_becomes_localhost(name, sent, seen):
    assert seen_by_view((name, sent))[name] == (seen or sent)


def test_the_public_host_is_told_only_with_keep_host():
    told = {b"x-forwarded-host", b"x-forwarded-proto"}
    forged = (b"x-forwarded-host", b"evil.test")
    assert not told & seen_by_view(forged).keys()
    assert {seen_by_view(forged, keep_host=True)[name] for name in told} == {
        b"app.test:3000",
        b"https",
    }


@pytest.mark.parametrize(
    ("given", "policy"),
    [
        ({"x-frame-options": "DENY"}, ["frame-ancestors C"]),
        ({"x-frame-options": "sameorigin", "csp": "a b"}, ["a b", "frame-ancestors 'self' C"]),
        ({"x-frame-options": "DENY", "csp": "frame-ancestors *"}, ["frame-ancestors * C"]),
        (
            {"csp": "a; Frame-Ancestors 'NONE';b, frame-ancestors"},
            ["a; Frame-Ancestors C;b, frame-ancestors C"],
        ),
        ({"csp": "img-src /frame-ancestors"}, ["img-src /frame-ancestors"]),
        ({"x-frame-options": "ALLOWALL"}, []),
    ],
)
def test_the_console_alone_is_added_to_those_who_may_frame_a_page(given, policy):
    sent = [
        (n.replace("csp", "content-security-policy").encode(), v.encode()) for n, v in given.items()
    ]
    assert [v.decode() for n, v in let_frame(sent, b"C") if b"policy" in n] == policy


@pytest.mark.parametrize(
    ("sent", "seen"),
    [
        (b"http://localhost:5173", b"https://app.test:3000"),
        (b"https://127.0.0.1:5173/a?b#c", b"https://app.test:3000/a?b#c"),
        (b"http://[::1]:5173?x", b"https://app.test:3000?x"),
        (b"http://0.0.0.0:5173/home", b"https://app.test:3000/home"),
        (b"http://[::]:5173/home", b"https://app.test:3000/home"),
        (b"http://localhost:51730/", None),
        (b"http://localhost:5173@evil.test/", None),
        (b"http://localhost:8000/", None),
        (b"/relative", None),
        (b"https://example.test/?next=http://localhost:5173/", None),
    ],
)
def test_only_a_redirect_to_the_view_itself_is_made_public(sent, seen):
    assert to_client([(b"location", sent)], caller_of(PUBLIC), 5173) == [
        (b"location", seen or sent)
    ]


ordinary = st.lists(
    st.tuples(st.sampled_from([b"a", b"b", b"c", b"accept"]), st.binary(max_size=5))
)


@given(ordinary, st.sets(st.sampled_from([b"a", b"b", b"close"])))
def test_end_to_end_headers_keep_their_order_and_nominated_ones_go(headers, nominated):
    sent = [*headers, (b"connection", b" , ".join(sorted(nominated)).upper())]
    kept = [pair for pair in headers if pair[0] not in nominated]
    assert to_client(sent, caller_of(PUBLIC), 1) == kept
    assert to_view(sent, caller_of(sent), 1)[1:-1] == kept
