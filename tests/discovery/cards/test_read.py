import json

import pytest

from supervisor import CardCache, CardError, fetch_card, invalidate_card
from tests.support.running import closed_port
from tests.support.wire import View

pytestmark = pytest.mark.anyio
CARD = {"name": "test/zoë", "x-unknown": {"kept": [None, 1.5]}}
TEXT = json.dumps(CARD, indent=1, ensure_ascii=False)
PLACES = [
    "/mcp",
    "/mcp/.well-known/mcp-card",
    "/mcp/server-card",
    "/.well-known/mcp-card",
    "/.well-known/mcp/server-card.json",
    "/.well-known/mcp.json",
]


async def failure(source, **options):
    with pytest.raises(CardError) as error:
        await fetch_card(source, ttl=0, **options)
    return error.value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_as_people_save_it(tmp_path, encoding):
    (path := tmp_path / "card.json").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    assert await fetch_card(path) == CARD


@pytest.mark.parametrize(
    "content", ["", "{", "[]", "[" * 300, "{}".ljust(8 * 1024 * 1024 + 1)], ids=range(5)
)
async def test_a_file_that_is_missing_or_no_card(tmp_path, content):
    path = tmp_path / "card.json"
    assert (await failure(path)).kind == "io"
    path.write_text(content)
    assert (await failure(path)).kind == "parse"
    path.write_text("{}".ljust(8 * 1024 * 1024))
    assert await fetch_card(path) == {}


@pytest.mark.parametrize("at", range(len(PLACES)))
async def test_the_places_are_tried_in_order(httpx_mock, at):
    misses = [{"json": {"status": "ok"}}, *[{"status_code": 404}, {"text": "<html>"}] * 2]
    for place, miss in zip(PLACES[:at], misses, strict=False):
        httpx_mock.add_response(url=f"http://h.test{place}", **miss)
    httpx_mock.add_response(url=f"http://h.test{PLACES[at]}", json=CARD)
    assert await fetch_card("http://h.test/mcp", ttl=0) == CARD
    assert [request.url.path for request in httpx_mock.get_requests()] == PLACES[: at + 1]


async def test_a_catalog_is_the_last_resort(httpx_mock):
    entry = {"type": "application/mcp-server-card+json", "url": "/elsewhere"}
    httpx_mock.add_response(
        url="http://h.test/.well-known/ai-catalog.json", json={"entries": [1, entry]}
    )
    httpx_mock.add_response(url="http://h.test/elsewhere", json=CARD)
    httpx_mock.add_response(status_code=404, is_reusable=True)
    assert await fetch_card("http://h.test", ttl=0) == CARD


async def test_a_well_known_url_is_the_only_one_tried_and_its_secrets_stay_hidden(httpx_mock):
    httpx_mock.add_response(status_code=404)
    error = await failure("http://me:hunter2@h.test/.well-known/x?key=hunter2")
    assert error.kind == "http"
    assert str(error) == "No card at http://me:***@h.test/.well-known/x?key=***: it answered 404."


@pytest.mark.parametrize("hops", [10, 11])
async def test_ten_redirects_at_most_and_a_password_follows_none_to_another_host(httpx_mock, hops):
    for hop in range(hops):
        httpx_mock.add_response(status_code=302, headers={"location": f"http://{hop}.test/"})
    source = "http://me:pw@h.test/.well-known/mcp-card"
    if hops == 10:
        httpx_mock.add_response(json=CARD)
        assert await fetch_card(source, ttl=0) == CARD
    else:
        assert "redirects" in str(await failure(source))
    assert ["authorization" in r.headers for r in httpx_mock.get_requests()] == [True] + [
        False
    ] * 10


@pytest.mark.parametrize("location", ["file:///etc/passwd", "http://h.test/", "https://h.test:x"])
async def test_a_redirect_leads_to_no_file_and_no_plain_http(httpx_mock, location):
    httpx_mock.add_response(status_code=301, headers={"location": location})
    assert (await failure("https://h.test/.well-known/mcp-card")).kind == "http"


async def test_a_dead_or_silent_host(closing):
    assert "refused" in str(await failure(f"http://127.0.0.1:{closed_port()}"))
    silent = closing(View(lambda wire: wire.until_closed()))
    assert (await failure(f"http://127.0.0.1:{silent.port}", timeout=0.2)).kind == "http"
    assert silent.connections == 1


async def test_the_cache_keeps_for_five_minutes_within_its_size(tmp_path):
    now = [0]
    cache = CardCache(size=2, clock=lambda: now[0])

    async def read(name, version, **options):
        (tmp_path / name).write_text(json.dumps({"v": version}))
        return (await fetch_card(tmp_path / name, cache=cache, **options)).pop("v")

    assert [await read("a", 1), await read("a", 2), await read("a", 3, ttl=0)] == [1, 1, 3]
    now[0] = 299
    assert [await read("a", 4), await read("a", 5, ttl=10)] == [3, 5]
    now[0] = 599
    assert await read("a", 6) == 6
    cache.invalidate(tmp_path / "a")
    assert [await read("a", 7), await read("b", 1), await read("c", 1)] == [7, 1, 1]
    assert [await read("c", 2), await read("a", 8)] == [1, 8]


async def test_the_default_cache_can_be_emptied(httpx_mock):
    httpx_mock.add_response(json=CARD, is_reusable=True)
    for _ in range(2):
        invalidate_card()
        assert [await fetch_card("http://h.test"), await fetch_card("http://h.test")] == [CARD] * 2
    assert len(httpx_mock.get_requests()) == 2
