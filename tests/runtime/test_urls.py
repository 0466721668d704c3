import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.runtime.urls import redact


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:pw@h.test/p?a=1&b#frag", "https://me:***@h.test/p?a=***&***"),
        ("https://token@h.test", "https://***@h.test"),
        ("me:pw@h.test:1", "me:***@h.test:1"),
        ("http://h.test:80/@scope/x", "http://h.test:80/@scope/x"),
        ("http://h.test/?mail=a@b", "http://h.test/?mail=***"),
        ("/files/card.json", "/files/card.json"),
    ],
)
def test_what_is_shown(url, shown):
    assert redact(url) == shown


@given(st.text("/?#@:=&[ a", max_size=5), st.text("/?#@:=[ a", max_size=5))
def test_no_password_or_query_value_is_shown_whatever_is_in_it(in_password, in_value):
    assert "SECRET" not in redact(f"https://me:SECRET{in_password}SECRET@h.test/p")
    assert "SECRET" not in redact(f"https://h.test/p?key=SECRET{in_value}SECRET")
