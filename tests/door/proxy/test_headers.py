import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.door.proxy.headers import to_client, to_view
from tests.support.callers import caller_of

PUBLIC = [(b"host", b"app.test:3000"), (b"x-forwarded-proto", b"https")]


def seen_by_view(*headers, method="GET"):
    sent = [*PUBLIC, *headers]
    return dict(to_view(sent, caller_of(sent, method=method), 5173))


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


@pytest.mark.parametrize(
    ("method", "header", "host"),
    [
        ("GET", (b"accept", b"*/*"), b"app.test:3000"),
        ("POST", (b"content-type", b"application/json"), b"app.test:3000"),
        ("POST", (b"content-type", b"Multipart/Form-Data; boundary=x"), b"localhost:5173"),
        ("POST", (b"next-action", b"abc"), b"localhost:5173"),
    ],
)
def test_the_forwarded_host_is_public_but_for_server_actions(method, header, host):
    forged = (b"x-forwarded-host", b"evil.test")
    assert seen_by_view(header, forged, method=method)[b"x-forwarded-host"] == host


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
    assert to_view(sent, caller_of(sent), 1)[1:-3] == kept
