"""Each API's own figures are read, and what has none is estimated."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.features.relay.apis import APIS
from supervisor.features.relay.metering import Meter
from supervisor.features.relay.usage import Tokens
from tests.support.relaying import events

pytestmark = pytest.mark.anyio

TEXT = "t" * 400
ASKED = json.dumps({"model": "asked", "input": "some words " * 400}).encode()
CALLS = {
    "anthropic": ("anthropic", "v1/messages"),
    "chat": ("openai", "v1/chat/completions"),
    "responses": ("openai", "v1/responses"),
    "gemini": ("gemini", "v1beta/models/asked:streamGenerateContent"),
    "ollama": ("ollama", "api/chat"),
}
ANTHROPIC = {"input_tokens": 70, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 5}
CHAT = {
    "prompt_tokens": 100,
    "completion_tokens": 20,
    "prompt_tokens_details": {"cached_tokens": 30},
}
RESPONSES = {
    "input_tokens": 105,
    "output_tokens": 20,
    "input_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 5},
    "output_tokens_details": {"reasoning_tokens": 8},
}
GEMINI = {
    "promptTokenCount": 100,
    "cachedContentTokenCount": 30,
    "candidatesTokenCount": 12,
    "thoughtsTokenCount": 8,
}
STREAMS = {
    "anthropic": [
        {
            "type": "message_start",
            "message": {"model": "m", "usage": ANTHROPIC | {"output_tokens": 1}},
        },
        {"type": "content_block_delta", "delta": {"text": TEXT}},
        {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 20}},
    ],
    "chat": [
        {"model": "m", "choices": [{"delta": {"role": "assistant", "content": TEXT}}]},
        {"model": "m", "choices": [], "usage": CHAT},
    ],
    "responses": [
        {"type": "response.created", "response": {"model": "m", "usage": None}},
        {"type": "response.output_text.delta", "delta": TEXT},
        {"type": "response.completed", "response": {"model": "m", "usage": RESPONSES}},
    ],
    "gemini": [
        {
            "modelVersion": "m",
            "candidates": [{"content": {"parts": [{"text": TEXT}]}}],
            "usageMetadata": {"promptTokenCount": 100},
        },
        {"modelVersion": "m", "candidates": [{"finishReason": "STOP"}], "usageMetadata": GEMINI},
    ],
    "ollama": [
        {"model": "m", "message": {"content": TEXT}, "done": False},
        {"model": "m", "done": True, "prompt_eval_count": 70, "eval_count": 20},
    ],
}
WHOLE = {
    "anthropic": {"model": "m", "usage": ANTHROPIC | {"output_tokens": 20}},
    "chat": {"model": "m", "choices": [{"message": {"content": TEXT}}], "usage": CHAT},
    "responses": {"model": "m", "usage": RESPONSES},
    "gemini": STREAMS["gemini"][-1],
    "ollama": STREAMS["ollama"][-1],
}
USED = {
    "anthropic": Tokens(70, 20, 30, 5, calls=1),
    "chat": Tokens(70, 20, 30, 0, calls=1),
    "responses": Tokens(70, 20, 30, 5, calls=1),
    "gemini": Tokens(70, 20, 30, 0, calls=1),
    "ollama": Tokens(70, 20, 0, 0, calls=1),
}


def meter_for(api, asked=ASKED):
    kind, path = CALLS[api]
    return Meter(APIS[kind].find("POST", path).reader, path, asked)


async def measure(api, body, media_type="application/json", status=200, asked=ASKED, size=7):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    meter = meter_for(api, asked)
    meter.sent()
    meter.answered(status, media_type)
    for at in range(0, len(body), size):
        await meter.feed(body[at : at + size])
    return await meter.finish()


def measure_stream(api, values):
    if api == "ollama":
        return measure(api, "\n".join(map(json.dumps, values)).encode(), "application/x-ndjson")
    return measure(api, events(*values) + b"data: [DONE]\n\n", "text/event-stream; charset=utf-8")


@pytest.mark.parametrize("api", CALLS)
async def test_a_whole_answers_figures(api):
    assert await measure(api, WHOLE[api]) == ("m", USED[api])


@pytest.mark.parametrize("api", CALLS)
async def test_a_streams_figures(api):
    assert await measure_stream(api, STREAMS[api]) == ("m", USED[api])


async def test_geminis_stream_as_one_array():
    assert await measure("gemini", STREAMS["gemini"]) == ("m", USED["gemini"])


async def test_a_large_answers_figures():
    large = WHOLE["chat"] | {"data": [0.5] * 100_000}
    assert await measure("chat", large, size=65536) == ("m", USED["chat"])


async def test_a_compaction_is_added_to_anthropics_figures():
    step = {"input_tokens": 10, "output_tokens": 2}
    steps = [step | {"type": "compaction"}, step | {"type": "message"}]
    _, used = await measure("anthropic", {"usage": step | {"iterations": steps}})
    assert used == Tokens(20, 4, calls=1)


@pytest.mark.parametrize("api", CALLS)
async def test_a_stream_without_its_last_figures_is_estimated_from_its_text(api):
    _, used = await measure_stream(api, STREAMS[api][:-1])
    told = {"anthropic": 70, "gemini": 100}
    assert used.input == told.get(api, pytest.approx(len(ASKED) / 4, rel=0.02))
    assert (used.output, used.estimated_calls) == (len(TEXT) / 4, 1)


@pytest.mark.parametrize("api", CALLS)
async def test_an_answer_that_cannot_be_read_is_estimated_from_its_size(api):
    model, used = await measure(api, b'{"text": "' + b"x" * 390)
    assert (model, used.output, used.estimated_calls) == ("asked", 100, 1)


async def test_an_image_is_not_estimated_as_if_it_were_text():
    asked = json.dumps({"source": {"data": "A" * 1_000_000}}).encode()
    _, used = await measure("anthropic", {}, asked=asked)
    assert 1000 < used.input < 2000


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: {"tools": [{"function": {"parameters": inner}}]},
        lambda inner: {"source": {"type": "text", **inner}},
        lambda inner: {"content": [{"type": "tool_use", "input": inner}]},
    ],
)
async def test_text_is_not_estimated_as_if_it_were_an_image(wrap):
    asked = json.dumps(wrap({"data": "data:a/b;base64," + "word " * 20_000})).encode()
    _, used = await measure("chat", {}, asked=asked)
    assert used.input > 25_000


async def test_figures_that_are_all_zero_are_not_believed():
    zeros = {"choices": [{"message": {"content": TEXT}}], "usage": dict.fromkeys(CHAT, 0)}
    _, used = await measure("chat", zeros)
    assert (used.input > 1000, used.output, used.estimated_calls) == (True, len(TEXT) / 4, 1)


@pytest.mark.parametrize("api", CALLS)
@pytest.mark.parametrize("kept", [2**26, 2**18])
async def test_the_figures_of_an_answer_that_is_too_large_to_parse(api, kept, monkeypatch):
    monkeypatch.setattr("supervisor.features.relay.metering._DOCUMENT_BYTES", kept)
    large = b'{"data": [' + b"0," * 1_000_001 + b"0], " + json.dumps(WHOLE[api])[1:].encode()
    assert await measure(api, large, size=65536) == ("asked", USED[api])


async def test_vectors_are_not_estimated_as_output():
    path = "v1beta/models/m:batchEmbedContents"
    meter = Meter(APIS["gemini"].find("POST", path).reader, path, ASKED)
    meter.answered(200, "application/json")
    await meter.feed(b'{"embeddings": [' + b"0," * 1_000_001 + b"0]}")
    _, used = await meter.finish()
    assert (used.output, used.estimated_calls) == (0, 1)


async def test_a_call_that_never_left_is_free():
    assert await meter_for("chat").finish() is None


@pytest.mark.parametrize("status", [400, 429, 529])
async def test_a_call_that_the_provider_refused_is_free(status):
    assert await measure("anthropic", {"error": {}}, status=status) is None


def keys_in(value):
    if isinstance(value, dict):
        return {*value, *keys_in(list(value.values()))}
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


ODD_EVENTS = st.recursive(
    st.sampled_from([None, True, -1, 7, 1.5, 10**30, "", "message_start", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(sorted(keys_in([STREAMS, WHOLE]))), inner, max_size=5)
    ),
)


@pytest.mark.parametrize("api", CALLS)
@given(odd=ODD_EVENTS)
async def test_an_answer_of_any_shape_gives_sane_figures(api, odd):
    _, used = await measure_stream(api, [odd, dict.fromkeys(WHOLE[api], odd)])
    assert all(type(figure) is int and 0 <= figure < 10**10 for figure in used)


def anthropics(first, last):
    opening = {"type": "message_start", "message": {"model": "m", "usage": first}}
    return "anthropic", [opening, {"type": "message_delta", "usage": last | {"output_tokens": 9}}]


PLAIN = {"prompt_tokens": 50_000, "completion_tokens": 9}
CACHED = {"input_tokens": 2000, "cache_read_input_tokens": 48_000}


@pytest.mark.parametrize(
    ("call", "stream"),
    [
        anthropics({"input_tokens": 50_000}, CACHED),
        anthropics({"input_tokens": 0, "output_tokens": 0}, CACHED),
        anthropics(CACHED, {"input_tokens": 0, "cache_read_input_tokens": 0}),
        anthropics(CACHED, {}),
        ("chat", [{"usage": PLAIN | {"prompt_cache_hit_tokens": 48_000}}]),
        ("chat", [{"choices": [{"usage": PLAIN | {"cached_tokens": 48_000}}]}]),
        (
            "chat",
            [{"x_groq": {"usage": PLAIN | {"prompt_tokens_details": {"cached_tokens": 48_000}}}}],
        ),
    ],
)
async def test_each_providers_way_to_tell_of_its_cache_is_counted_once(call, stream):
    kind, path = CALLS[call]
    meter = Meter(APIS[kind].find("POST", path).reader, path, ASKED)
    meter.answered(200, "text/event-stream")
    await meter.feed(events(*stream))
    assert (await meter.finish())[1] == Tokens(2000, 9, 48_000, calls=1)
