"""The real key goes to its provider alone and never comes back. The stand-in opens nothing else."""

import base64
import gzip
import json
import zlib
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.door.access.rules import Rules, admit
from supervisor.door.caller import read_caller
from supervisor.door.classify import classify
from supervisor.features.relay.upstream import Mask
from supervisor.runtime.errors import Problem
from tests.support.relaying import (
    KEY,
    PATHS,
    SHELL,
    Relayed,
    answer,
    chunked_head,
    chunks,
)
from tests.support.running import eventually
from tests.support.wire import Recorder, Wire, request, response

STARS = b"*" * len(KEY)
ECHO = b'{"error": "%b is wrong"}' % KEY.encode()
MASKED = ECHO.replace(KEY.encode(), STARS)


def test_the_agent_gets_each_kinds_usual_variables(relay):
    base = f"{relay.supervisor.url}/_supervisor/relay"
    assert {name: value for name, value in relay.env.items() if "/_supervisor/relay/" in value} == {
        "ANTHROPIC_BASE_URL": f"{base}/anthropic",
        "OPENAI_BASE_URL": f"{base}/openai/v1",
        "GOOGLE_GEMINI_BASE_URL": f"{base}/gemini",
        "OLLAMA_HOST": f"{base}/ollama",
    }


def test_a_key_that_is_passed_on_under_any_name_is_replaced(launch, provider):
    settings = SHELL + 'pass_env = ["REAL_KEY", "HEADER", "CODEX_API_KEY"]\n'
    env = {"REAL_KEY": KEY, "HEADER": f"Bearer {KEY}", "CODEX_API_KEY": "another-real-key"}
    seen = Relayed(launch(settings + provider.table("openai"), env=env)).env
    stand_in = seen["OPENAI_API_KEY"]
    assert [seen[name] for name in env] == [stand_in, f"Bearer {stand_in}", stand_in]


def test_a_command_in_the_workspace_gets_no_key_either(launch, provider):
    settings = SHELL + 'pass_env = ["HEADER"]\n[workspace]\nsnapshots = false\n'
    env = {"REAL_KEY": KEY, "HEADER": f"Bearer {KEY}"}
    supervisor = launch(settings + provider.table("openai"), env=env).ready()
    printed = supervisor.call("workspace_exec", command=["env"])["stdout"]
    assert ("PATH=" in printed, "HEADER=" in printed) == (True, False)


def test_a_second_provider_of_a_kind_has_variables_of_its_own(launch_relay, provider):
    relay = launch_relay(provider.table("openai") + provider.table("openai", name="my-groq"))
    key = {"authorization": f"Bearer {relay.env['OPENAI_API_KEY_MY_GROQ']}"}
    url = relay.env["OPENAI_BASE_URL_MY_GROQ"]
    assert url.endswith("/relay/my-groq/v1")
    assert relay.supervisor.http.get(f"{url}/models", headers=key).status_code == 200


@pytest.mark.parametrize("place", ["x-api-key", "x-goog-api-key", "api-key", "query"])
def test_the_stand_in_is_taken_wherever_an_sdk_puts_it(relay, provider, place):
    key = relay.env["GEMINI_API_KEY"]
    where = {"params": {"key": key}} if place == "query" else {"headers": {place: key}}
    got = relay.supervisor.http.get("/_supervisor/relay/gemini/v1beta/models", **where)
    assert got.status_code == 200
    assert key not in repr(provider.requests) + relay.supervisor.log


def test_no_other_key_opens_a_relay(relay, provider):
    others = (relay.env["GEMINI_API_KEY"], relay.env["SUPERVISOR_MCP_SECRET"], KEY, "x")
    for key in (*others, relay.supervisor.token):
        assert relay.call("openai", headers={"authorization": f"Bearer {key}"}).status_code == 401
    assert relay.supervisor.http.get("/_supervisor/relay/openai/v1/models").status_code == 401
    assert provider.requests == []


@pytest.mark.parametrize(
    "path", ["/_supervisor/mcp", "/_supervisor/usage", "/", "/_supervisor/relay/%2e%2e/mcp"]
)
def test_the_stand_in_opens_nothing_else(relay, path):
    key = relay.env["OPENAI_API_KEY"]
    for headers in ({"authorization": f"Bearer {key}"}, {"dc-agent-mcp": key}):
        assert relay.supervisor.http.post(path, headers=headers).status_code in (401, 404)


def test_the_stand_in_dies_with_its_launch(launch_relay, provider):
    relay = launch_relay(provider.table("openai"))
    relay.supervisor.end_held_run()
    eventually(lambda: relay.call("openai").status_code == 401)
    relay.env = relay.supervisor.agents_environment()
    assert relay.call("openai").status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"fly-forwarded-port": "442"},
        {"fly-forwarded-port": "443"},
        {"fly-forwarded-port": "nonsense"},
        {"x-forwarded-for": "127.0.0.1"},
        {"forwarded": "for=127.0.0.1"},
        {"via": "1.1 Caddy"},
        {"host": "agent.example"},
    ],
    ids=str,
)
def test_a_call_through_an_edge_is_refused(relay, provider, headers):
    got = relay.call("openai", headers=headers)
    assert (got.json()["code"], provider.requests) == ("peer_not_local", [])


@pytest.mark.parametrize("rules", [Rules(), Rules(token=b"t" * 16)], ids=["local", "token"])
def test_a_call_from_another_machine_is_refused(rules):
    path, headers = "/_supervisor/relay/openai/v1/models", [(b"host", b"127.0.0.1")]
    scope = {"type": "http", "path": path, "query_string": b"", "headers": headers}
    caller = read_caller(scope | {"client": ("192.0.2.1", 1)}, 1000)
    with pytest.raises(Problem, match="only its own machine"):
        admit(classify(headers, path), caller, rules)


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("anthropic", "GET /v1/organizations/api_keys"),
        ("anthropic", "POST /v1/messages/batches"),
        ("anthropic", "POST /v1/messages/../files"),
        ("anthropic", "POST /v1/messages%0a"),
        ("anthropic", "POST /v1/messages%3f/../files"),
        ("anthropic", "GET /v1/messages"),
        ("openai", "DELETE /v1/models/m"),
        ("openai", "GET /v1/models/.."),
        ("openai", "GET /v1/models/%2e%2e%2ffiles"),
        ("openai", "GET /v1/models/%252e%252e"),
        ("openai", "GET //localhost/v1/models"),
        ("openai", "GET /@localhost/v1/models"),
        ("openai", "GET /v1/responses/resp_1"),
        ("openai", "POST /v1/realtime/client_secrets"),
        ("openai", "GET "),
        ("gemini", "POST /v1beta/models/m:batchGenerateContent"),
        ("gemini", "GET /v1beta/models/m:getIamPolicy"),
        ("gemini", "POST /upload/v1beta/files"),
        ("ollama", "POST /api/pull"),
        ("ollama", "POST /api/web_fetch"),
    ],
)
def test_no_other_call_passes(relay, provider, kind, call):
    method, path = call.split(" ")
    line = f"{method} /_supervisor/relay/{kind}{path} HTTP/1.1".encode()
    key = relay.request(kind).headers["authorization"].encode()
    with Wire.to(relay.supervisor.port) as wire:
        got = wire.ask(request(None, b"Authorization: " + key, line=line, body=b""))
    assert (got.status, provider.requests) == (403, [])


def test_no_header_or_parameter_that_could_steer_the_call_passes(relay, provider):
    steering = ("x-http-method-override", "helicone-target-url", "x-goog-fieldmask", "range")
    headers = dict.fromkeys((*steering, "cookie", "accept-charset", "accept-encoding"), "steer")
    query = "?fields=steer&$httpMethod=steer&alt=steer&callback=steer"
    relay.call("gemini", PATHS["gemini"] + query, headers=headers | {"content-type": "steer"})
    assert "steer" not in repr(provider.requests[0])


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_neither_followed_nor_passed_on(relay, provider, closing, status):
    elsewhere = closing(Recorder())
    provider.reply = answer({}, b"Location: http://127.0.0.1:%d/" % elsewhere.port, status=status)
    got = relay.call("openai")
    assert (got.status_code, got.headers.get("location"), elsewhere.connections) == (502, None, 0)


def bytewise(data):
    return chunks(*(bytes([byte]) for byte in data), b"")


@pytest.mark.parametrize(
    "reply",
    [
        response(ECHO, line=b"HTTP/1.1 401 " + KEY.encode()),
        chunked_head() + bytewise(ECHO),
        response(gzip.compress(ECHO), b"Content-Encoding: gzip"),
        response(gzip.compress(ECHO[:20]) + gzip.compress(ECHO[20:]), b"Content-Encoding: GZIP"),
        chunked_head(b"Content-Encoding: deflate") + bytewise(zlib.compress(ECHO)),
    ],
    ids=["error", "split", "gzip", "two members", "deflate and split"],
)
def test_a_key_that_the_provider_echoes_is_masked(relay, provider, reply):
    provider.reply = reply
    got = relay.call("openai")
    assert (got.content, KEY in got.reason_phrase) == (MASKED, False)


def test_a_large_compressed_answer_comes_whole(relay, provider):
    provider.reply = response(gzip.compress(ECHO * 20_000), b"Content-Encoding: gzip")
    assert relay.call("openai").content == MASKED * 20_000


@pytest.mark.parametrize("coding", [b"br", b"zstd", b"gzip, gzip"])
def test_an_answer_that_cannot_be_searched_is_withheld(relay, provider, coding):
    provider.reply = response(ECHO, b"Content-Encoding: " + coding)
    got = relay.call("openai")
    assert (got.status_code, got.json()["error"]["code"]) == (502, "provider_unreadable")


def test_a_key_in_a_header_is_masked_and_no_cookie_passes(relay, provider):
    provider.reply = answer({}, b"X-Seen: Bearer " + KEY.encode(), b"Set-Cookie: session=1")
    got = relay.call("openai").headers
    assert (got["x-seen"], got.get("set-cookie")) == (f"Bearer {STARS.decode()}", None)


def test_secrets_in_the_providers_url_are_sent_and_masked(launch_relay, provider):
    url = provider.url.replace("//", "//me:password-0123@") + "/?code=query-0123"
    relay = launch_relay(provider.table("anthropic").replace(provider.url, url))
    provider.reply = lambda wire: wire.send(response(repr(provider.requests).encode()))
    echoed = relay.call("anthropic", "/v1/messages?beta=true").text
    secrets = ("query-0123", base64.b64encode(b"me:password-0123").decode())
    assert [(s in repr(provider.requests), s in echoed) for s in secrets] == [(True, False)] * 2


SPELLINGS = [KEY, quote(KEY, safe=""), KEY.replace("/", "\\/").replace("+", "\\u002B")]
SPELLINGS.append(json.dumps(SPELLINGS[-1])[1:-1])


@given(
    st.lists(st.sampled_from([*SPELLINGS, KEY[:-1], "s", "word" * 60, " ", "\n"]), max_size=8),
    st.lists(st.integers(1, 40), min_size=1),
)
def test_however_a_stream_is_cut_whole_keys_are_masked_and_nothing_else(parts, sizes):
    rest, mask, sent, held = "".join(parts).encode(), Mask([KEY]), b"", b""
    while rest:
        size = sizes[len(rest) % len(sizes)]
        ready, held = mask.split(held + rest[:size])
        sent, rest = sent + ready, rest[size:]
    assert (sent + held).decode() == "".join("*" * len(p) if p in SPELLINGS else p for p in parts)


def test_what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one():
    assert [Mask([KEY]).split(b"a " + guess)[0] for guess in (b"sk-re", b"sk-zz")] == [b"a "] * 2


def test_a_local_servers_placeholder_for_a_key_stays_in_the_models_text(launch, provider):
    code = "<input placeholder=name>"
    relay = Relayed(launch(SHELL + provider.table("openai"), env={"REAL_KEY": "placeholder"}))
    provider.reply = answer({"text": code})
    assert relay.call("openai").json() == {"text": code}
    started = relay.supervisor.call("interaction_start", input=f"echo '{code}'")
    relay.supervisor.call("interaction_await", **started)
    assert code in str(relay.supervisor.call("event_list", **started))
