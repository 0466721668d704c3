"""Calls and answers pass as they are, and a caller that leaves cancels its call."""

import contextlib
import gzip
import json
import socket
import threading

import httpx
import pytest

from tests.support.relaying import KEY, PATHS, answer, chunked_head, chunks, events
from tests.support.running import PATIENCE, closed_port, eventually
from tests.support.wire import Wire, request, response


@pytest.mark.parametrize(
    ("kind", "header", "value"),
    [
        ("anthropic", "x-api-key", KEY),
        ("openai", "authorization", f"Bearer {KEY}"),
        ("gemini", "x-goog-api-key", KEY),
        ("ollama", "authorization", f"Bearer {KEY}"),
    ],
)
def test_the_provider_gets_the_real_key_and_not_the_stand_in(relay, provider, kind, header, value):
    assert relay.call(kind).status_code == 200
    [seen] = provider.requests
    assert seen.get(header) == value.encode()
    assert "relay-" not in repr(seen)


@pytest.mark.parametrize(
    ("kind", "method", "path"),
    [
        ("anthropic", "POST", "/v1/messages?beta=true"),
        ("anthropic", "POST", "/v1/messages/count_tokens"),
        ("anthropic", "GET", "/v1/models?limit=5&after_id=m"),
        ("openai", "POST", "/v1/responses"),
        ("openai", "POST", "/v1/responses/compact"),
        ("openai", "POST", "/v1/responses/input_tokens"),
        ("openai", "POST", "/v1/embeddings"),
        ("openai", "GET", "/v1/models/ft:gpt-5.1:us"),
        ("gemini", "POST", "/v1beta/models/gemini-3.0:streamGenerateContent?alt=sse"),
        ("gemini", "POST", "/v1/models/m:countTokens"),
        ("gemini", "GET", "/v1beta/models?pageSize=5"),
        ("ollama", "POST", "/api/generate"),
        ("ollama", "POST", "/v1/chat/completions"),
        ("ollama", "GET", "/api/tags"),
    ],
)
def test_inference_counting_and_model_lists_pass(relay, provider, kind, method, path):
    assert relay.call(kind, path, method=method).status_code == 200
    assert provider.requests[0].line.decode() == f"{method} {path} HTTP/1.1"


def test_a_call_may_leave_out_the_version(relay, provider):
    relay.call("openai", "/chat/completions")
    assert provider.requests[0].line == b"POST /v1/chat/completions HTTP/1.1"


@pytest.mark.parametrize("padding", [0, 3_000_000])
def test_bodies_pass_byte_for_byte(relay, provider, padding):
    body = b'{ "b":1.50,\n"a" : "\\u00e9 \xc3\xa9 %b" }' % (b"x" * padding)
    provider.reply = response(body)
    assert relay.call("anthropic", content=body).content == provider.requests[0].body == body


def test_the_agents_choice_of_version_and_features_passes(relay, provider):
    headers = {"anthropic-version": "2030-01-01", "anthropic-beta": "a,b", "user-agent": "mine"}
    relay.call("anthropic", headers=headers)
    assert {name: provider.requests[0].get(name).decode() for name in headers} == headers


@pytest.mark.parametrize("status", [400, 401, 429, 500, 529])
def test_an_error_passes_with_its_rate_limit_headers(relay, provider, status):
    headers = {"retry-after": "7", "anthropic-ratelimit-tokens-remaining": "0", "request-id": "r"}
    lines = [f"{name}: {value}".encode() for name, value in headers.items()]
    provider.reply = answer({"error": "no"}, *lines, status=status)
    got = relay.call("anthropic")
    assert (got.status_code, got.json()) == (status, {"error": "no"})
    assert {name: got.headers[name] for name in headers} == headers


def test_each_event_arrives_before_the_next_is_sent(launch_relay, provider, server):
    relay, taken = launch_relay(provider.table("openai"), server=server), threading.Semaphore(0)
    pieces = [events({"n": n}) for n in range(3)]

    def in_step(wire):
        wire.send(chunked_head())
        for piece in (*pieces, b""):
            assert taken.acquire(timeout=PATIENCE)
            wire.send(chunks(piece))

    provider.reply, received = in_step, []
    with contextlib.closing(relay.call("openai", stream=True)) as got:
        taken.release()
        for piece in got.iter_raw():
            received.append(piece)
            taken.release()
    assert received == pieces


@pytest.mark.parametrize("begun", [b"", chunked_head() + chunks(events({}))], ids=["head", "body"])
def test_a_caller_that_leaves_cancels_the_call(launch_relay, provider, server, begun):
    relay, ended = launch_relay(provider.table("openai"), server=server), threading.Event()
    provider.reply = lambda wire: (wire.send(begun), wire.until_closed(), ended.set())
    key = f"Authorization: Bearer {relay.env['OPENAI_API_KEY']}".encode()
    line = b"POST /_supervisor/relay/openai/v1/responses HTTP/1.1"
    with Wire.to(relay.supervisor.port) as wire:
        wire.send(request(None, key, line=line, body=b"{}"))
        wire.head() if begun else eventually(lambda: provider.requests)
    assert ended.wait(PATIENCE)


@pytest.mark.parametrize(
    "sent",
    [
        chunked_head() + chunks(events({})),
        response(b"0123456789")[:-4],
        response(gzip.compress(b"0123456789 " * 9)[:-9], b"Content-Encoding: gzip"),
    ],
    ids=["chunked", "sized", "compressed"],
)
def test_an_answer_that_breaks_off_does_not_look_whole(relay, provider, sent):
    provider.reply = lambda wire: (wire.send(sent), wire.sock.shutdown(socket.SHUT_RDWR))
    with pytest.raises(httpx.RemoteProtocolError):
        relay.call("openai")


def test_calls_share_a_connection(relay, provider):
    relay.call("gemini")
    before = provider.connections
    assert [relay.call("gemini").status_code for _ in range(3)] == [200] * 3
    assert provider.connections == before


def test_a_provider_that_is_down_is_an_error_worth_retrying(launch_relay, provider):
    table = provider.table("openai").replace(str(provider.port), str(closed_port()))
    got = launch_relay(table).call("openai")
    assert (got.status_code, got.headers["x-should-retry"]) == (502, "true")
    assert "connection refused" in got.json()["error"]["message"]


def test_a_request_over_the_limit_names_it(launch_relay, provider):
    relay = launch_relay(provider.table("anthropic") + "[limits]\nrelay_request = 100\n")
    got = relay.call("anthropic", content=json.dumps({"text": "x" * 100}))
    assert (got.status_code, got.json()["error"]["type"]) == (413, "request_too_large")
    assert "relay_request" in got.text


@pytest.mark.parametrize("kind", PATHS)
def test_a_compressed_request_is_refused(relay, provider, kind):
    got = relay.call(kind, content=gzip.compress(b"{}"), headers={"content-encoding": "gzip"})
    assert (got.status_code, provider.requests) == (400, [])
