from hypothesis import given
from hypothesis import strategies as st

from supervisor.runtime.keepalive import backoff
from supervisor.runtime.lines import EDGE, LineSplitter, Overlong

lines = st.builds(
    lambda seed, times: seed.replace(b"\n", b"") * times, st.binary(max_size=9), st.integers(0, 200)
)


@given(st.lists(lines), st.integers(1, 700), st.integers(1, 900))
def test_where_a_stream_is_cut_does_not_matter(sent, step, limit):
    stream = b"".join(line + b"\n" for line in sent)
    splitter = LineSplitter(limit)
    got = [x for at in range(0, len(stream), step) for x in splitter.feed(stream[at : at + step])]
    assert got == [x if len(x) <= limit else Overlong(x[:EDGE], x[-EDGE:]) for x in sent]
    assert splitter.finish() == []


@given(st.integers(1, 10**6))
def test_backoff_grows_and_stays_under_ten_seconds(failures):
    assert 0 < backoff(failures) <= backoff(failures + 1) < 10
