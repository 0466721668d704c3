from hypothesis import given
from hypothesis import strategies as st

from supervisor.agent.run import Output


@given(st.lists(st.text(max_size=9)), st.integers(1, 20), st.integers(0, 60))
def test_output_is_the_end_of_what_was_added(parts, limit, position):
    output, whole = Output(limit), "".join(parts)
    for part in parts:
        output.add(part)
    assert output.since(position) == whole[position:][-limit:]
    assert output.truncated == (len(whole) > limit)
