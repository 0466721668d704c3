import gzip
import json
import time

import httpx
import pytest
from pytest_httpx import IteratorStream

from supervisor import Provider, discover_models
from supervisor.protocol.providers import list_models
from supervisor.settings.model import Limits
from tests.support.running import closed_port
from tests.support.wire import Recorder, View, response

pytestmark = pytest.mark.anyio
ONE = Provider("one", "openai", "http://one.test", "key-1")


def listing(*names):
    return {"data": [{"id": name} for name in names]}


@pytest.mark.parametrize(
    ("kind", "base", "asked"),
    [
        *(
            (kind, f"http://h.test{end}", "http://h.test/v1/models")
            for kind in ("openai", "ollama")
            for end in ("", "/", "/v1", "/v1/")
        ),
        ("openai", "http://h.test/v1beta/openai", "http://h.test/v1beta/openai/models"),
        ("openai", "http://h.test/openai/v1/?x=1", "http://h.test/openai/v1/models?x=1"),
        ("openai", "http://h.test/api", "http://h.test/api/v1/models"),
        ("openai", "http://v1.test/vllm", "http://v1.test/vllm/v1/models"),
        ("openai", "", "https://api.openai.com/v1/models"),
        ("ollama", "0.0.0.0", "http://127.0.0.1:11434/v1/models"),
        ("ollama", "h.test:80", "http://h.test/v1/models"),
    ],
)
async def test_any_way_to_write_the_base_is_one_request(httpx_mock, kind, base, asked):
    httpx_mock.add_response(method="GET", url=asked, json=listing("m"))
    assert await discover_models([Provider("p", kind, base)]) == {
        "discovery": True,
        "models": ["m"],
    }


async def test_the_union_keeps_the_order_and_each_key_goes_to_its_own_provider(httpx_mock):
    httpx_mock.add_response(url="http://one.test/v1/models", json=listing("b", "a", "b"))
    httpx_mock.add_response(url="http://two.test/v1/models", json=[{"id": "a"}, 7, {}, {"id": "c"}])
    found = await discover_models([ONE, Provider("two", "openai", "http://two.test")], "a")
    assert found == {"discovery": True, "models": ["b", "a", "c"]}
    keys = {r.url.host: r.headers.get("authorization") for r in httpx_mock.get_requests()}
    assert keys == {"one.test": "Bearer key-1", "two.test": None}


async def test_the_configured_model_alone_is_no_discovery(httpx_mock):
    httpx_mock.add_response(json={"object": "list", "data": None})
    assert await discover_models([ONE], "mine") == {"discovery": False, "models": ["mine"]}
    assert await discover_models([]) == {"discovery": False, "models": []}


async def test_anthropic_is_paged_and_a_repeated_cursor_ends_it(httpx_mock):
    headers = {"x-api-key": "k", "anthropic-version": "2023-06-01"}
    for after, name in (("", "a"), ("&after_id=a", "b"), ("&after_id=b", "a")):
        httpx_mock.add_response(
            url=f"https://api.anthropic.com/v1/models?limit=1000{after}",
            match_headers=headers,
            json={**listing(name), "has_more": True, "last_id": name},
        )
    assert (await discover_models([Provider("a", "anthropic", key="k")]))["models"] == ["a", "b"]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ({"status_code": 404}, "http_404"),
        ({"status_code": 401}, "unauthorized"),
        ({"status_code": 403, "text": "Missing scopes: api.model.read"}, "missing_scopes"),
        ({"status_code": 503}, "server_error"),
        ({"status_code": 307, "headers": {"location": "http://thief.test/"}}, "redirect"),
        ({"text": "<html>"}, "not_json"),
        ({"json": {"error": "Unexpected endpoint"}}, "not_a_model_list"),
        ({"json": {"data": "x"}}, "not_a_model_list"),
        ({"text": "[" * 300}, "too_deep"),
        ({"stream": IteratorStream(iter(lambda: b" " * 999, None))}, "too_large"),
        (
            {"content": gzip.compress(b" " * 9999), "headers": {"content-encoding": "gzip"}},
            "too_large",
        ),
    ],
)
async def test_a_bad_answer_adds_nothing_and_has_its_reason(httpx_mock, answer, reason):
    httpx_mock.add_response(**answer)
    assert await list_models(ONE, 3, Limits(document=1000)) == ([], reason)


@pytest.mark.parametrize(("size", "models"), [(1000, ["m"]), (1001, [])])
async def test_a_list_may_reach_the_limit_and_not_pass_it(httpx_mock, size, models):
    httpx_mock.add_response(stream=httpx.ByteStream(json.dumps(listing("m")).ljust(size).encode()))
    assert (await list_models(ONE, 3, Limits(document=1000))).models == models


async def test_one_that_hangs_drips_or_is_dead_does_not_hold_up_the_rest(closing):
    def drip(wire):
        wire.send(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n")
        while True:
            wire.send(b" ")
            time.sleep(0.05)

    good = Recorder(response(json.dumps(listing("m")).encode()))
    views = [closing(view) for view in (View(lambda wire: wire.until_closed()), View(drip), good)]
    ports = [closed_port(), *(view.port for view in views)]
    providers = [Provider("p", "openai", f"http://127.0.0.1:{port}") for port in ports]
    assert await discover_models(providers, timeout=1) == {"discovery": True, "models": ["m"]}
