import logging
import socket
import time

import httpx
import pytest

from supervisor import Provider, ProviderUnreachable, probe
from tests.support.running import closed_port
from tests.support.wire import View, response

pytestmark = pytest.mark.anyio


async def verdict(kind, url, key=None):
    provider = Provider("p", kind, url, key)
    try:
        assert await probe(provider) is provider
    except ProviderUnreachable as error:
        return error.reason
    return None


@pytest.mark.parametrize(
    ("kind", "status", "text", "reason"),
    [
        ("ollama", 200, "", None),
        ("ollama", 401, "", None),
        ("ollama", 499, "", None),
        ("ollama", 500, "", "server_error"),
        ("openai", 404, "", None),
        ("openai", 401, "", "unauthorized"),
        ("openai", 401, "Missing scopes: api.model.read", None),
        ("anthropic", 401, "", "unauthorized"),
        ("anthropic", 529, "", "server_error"),
    ],
)
async def test_the_status_decides(httpx_mock, caplog, kind, status, text, reason):
    caplog.set_level(logging.DEBUG)
    path, seconds = ("/api/tags", 0.5) if kind == "ollama" else ("/v1/models", 2)
    httpx_mock.add_response(url=f"http://h.test{path}", status_code=status, text=text)
    assert await verdict(kind, "http://h.test/v1/") == reason
    limits = httpx_mock.get_request().extensions["timeout"]
    assert (limits["connect"], limits["read"], caplog.records) == (seconds, seconds, [])


def drip_headers(wire):
    wire.send(b"HTTP/1.1 200 OK\r\nX: ")
    while True:
        wire.send(b"x")
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("scheme", "serve", "reason"),
    [
        ("http", lambda wire: wire.until_closed(), "timeout"),
        ("http", drip_headers, "timeout"),
        ("http", lambda wire: wire.head(), "network"),
        ("https", lambda wire: (wire.send(response()), wire.until_closed()), "tls"),
    ],
)
async def test_real_failures_have_their_reasons(closing, scheme, serve, reason):
    assert await verdict("ollama", f"{scheme}://127.0.0.1:{closing(View(serve)).port}") == reason


async def test_a_refusal_names_the_url_without_its_secrets():
    port = closed_port()
    with pytest.raises(ProviderUnreachable) as error:
        await probe(Provider("p", "openai", f"http://me:hunter2@localhost:{port}?k=hunter2"))
    assert error.value.reason == "connection_refused"
    assert error.value.url == f"http://me:***@localhost:{port}?k=***"
    assert "hunter2" not in str(error.value)


async def test_an_unknown_host_is_dns(httpx_mock):
    failure = httpx.ConnectError("no such name")
    failure.__cause__ = socket.gaierror(socket.EAI_NONAME, "no such name")
    httpx_mock.add_exception(failure)
    assert await verdict("openai", "http://h.test") == "dns"


async def test_a_key_that_no_header_can_hold_is_a_failure_that_does_not_show_it(closing):
    url = f"http://127.0.0.1:{closing(View(lambda wire: wire.head())).port}"
    assert (
        await verdict("openai", url, "a\nb") == await verdict("openai", url, "é") == "unauthorized"
    )


@pytest.mark.parametrize(
    ("kind", "url"), [("unheard-of", ""), ("openai", "ftp://x"), ("openai", "h:x")]
)
async def test_an_unknown_kind_or_a_broken_url_is_a_programming_error(kind, url):
    with pytest.raises(ValueError, match="provider"):
        await probe(Provider("p", kind, url))
