import itertools

from hypothesis import given
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode

from supervisor.door.proxy.websocket import FrameMeter

sizes = st.sampled_from([0, 1, 125, 126, 127, 65535, 65536])
frames = st.builds(
    lambda size, mask: Frame(Opcode.BINARY, b"\x82" * size).serialize(mask=mask),
    sizes,
    st.booleans(),
)
steps = st.lists(st.sampled_from([1, 2, 3, 7, 130, 70000]), min_size=1).map(lambda s: [*s, 9000])


def pieces(stream, steps):
    at = 0
    for step in itertools.cycle(steps):
        if at >= len(stream):
            return
        yield stream[at : at + step]
        at += step


@given(st.lists(frames, max_size=6), steps, st.integers(0, 30))
def test_a_stopped_meter_has_passed_only_whole_frames(sent, steps, stop_at):
    meter = FrameMeter(limit=65536)
    passed = b""
    for count, piece in enumerate(pieces(b"".join(sent), steps)):
        meter.stopped = count >= stop_at
        passed += meter.feed(piece)
    assert meter.between_frames
    whole = [b"".join(sent[:n]) for n in range(len(sent) + 1)]
    assert passed in (whole if meter.stopped else whole[-1:])


@given(st.lists(st.integers(0, 300), min_size=1, max_size=5), st.integers(0, 900), steps)
def test_the_limit_counts_a_messages_fragments_and_no_ping(parts, limit, steps):
    ping = Frame(Opcode.PING, b"p" * 125).serialize(mask=False)
    message = b"".join(
        Frame(Opcode.CONT if n else Opcode.TEXT, b"x" * size, fin=False).serialize(mask=True) + ping
        for n, size in enumerate(parts)
    )
    meter = FrameMeter(limit)
    for piece in pieces(message * 2, steps):
        meter.feed(piece)
    assert meter.too_big == (sum(parts) > limit)
