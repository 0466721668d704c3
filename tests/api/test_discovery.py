import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client

from tests.support.commands import output, run
from tests.support.running import closed_port, eventually
from tests.support.wire import Recorder, response

MODELS = response(b'{"data": [{"id": "big"}]}')
CARD_KEY = "io.modelcontextprotocol/server-card"
CARD_PATHS = [
    "/.well-known/mcp-card",
    "/.well-known/mcp/server-card.json",
    "/_supervisor/mcp/server-card",
]


def provider(name, port, more=""):
    return f'[[providers]]\nname = "{name}"\nkind = "openai"\nurl = "http://127.0.0.1:{port}"\n{more}\n'


def test_providers_are_asked_lazily_and_once_for_every_surface(launch, closing):
    api = closing(Recorder(MODELS))
    settings = '[discovery]\nmodel = "mine"\n' + provider("api", api.port, 'key_env = "KEY"')
    supervisor = launch(settings, env={"KEY": "sk-1\n"}).ready()
    supervisor.call("interaction_start", input="serve x")
    supervisor.http.get("/")
    assert (
        supervisor.http.get("/", headers={"Fly-Forwarded-Port": str(api.port)}).status_code == 403
    )
    assert api.requests == []

    expected = {"discovery": True, "models": ["big", "mine"]}
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(supervisor.get, ["/models"] * 8)) == [expected] * 8
    assert output("models", against=supervisor) == expected
    capabilities = supervisor.get("/capabilities")
    assert (capabilities["intelligence"], len(capabilities["views"])) == (expected, 1)
    assert {"halt", "interaction_start"} <= {tool["name"] for tool in capabilities["tools"]}
    for uri, content in {"intelligence": expected, "capabilities": capabilities}.items():
        read = supervisor.rpc("resources/read", {"uri": f"supervisor://{uri}"})["result"]
        assert json.loads(read["contents"][0]["text"]) == content
    as_agent = supervisor.rpc("tools/call", {"name": "models_list"}, {"dc-agent-mcp": ""})
    assert as_agent["result"]["structuredContent"] == expected
    assert [request.get("authorization") for request in api.requests] == [b"Bearer sk-1"]


def test_the_list_is_asked_for_again_after_its_ttl(launch, closing):
    api = closing(Recorder(MODELS))
    supervisor = launch("[discovery]\nttl = 0.1\n" + provider("api", api.port)).ready()
    supervisor.get("/models")
    api.answer = response(b"[]")
    eventually(lambda: supervisor.get("/models") == {"discovery": False, "models": []})


def test_each_providers_trouble_is_on_providers_and_not_in_the_log(launch, closing):
    answers = {
        "good": MODELS,
        "key": response(b"{}", line=b"HTTP/1.1 401 No"),
        "page": response(b"<html>"),
    }
    ports = {name: closing(Recorder(answer)).port for name, answer in answers.items()}
    settings = "".join(provider(*entry) for entry in {**ports, "dead": closed_port()}.items())
    supervisor = launch(settings).ready()
    report = supervisor.get("/providers")
    assert [(p["name"], p["reachable"], p["reason"]) for p in report["providers"]] == [
        ("good", True, None),
        ("key", False, "unauthorized"),
        ("page", True, "not_json"),
        ("dead", False, "connection_refused"),
    ]
    assert supervisor.get("/models")["models"] == ["big"]
    assert "WARNING" not in supervisor.log
    probed = run("probe", "--config", str(supervisor.folder / "supervisor.toml"))
    assert (probed.exit_code, json.loads(probed.stdout)) == (1, report)


def test_the_agent_waits_for_a_required_provider_and_recovers(launch, closing):
    api = closing(Recorder(response(b"", line=b"HTTP/1.1 503 Loading")))
    supervisor = launch(provider("api", api.port, "required = true")).listening()
    eventually(lambda: len(api.requests) >= 2)
    agent = supervisor.agent()
    assert (agent["state"], agent["pid"]) == ("loading", None)
    assert re.search("api.*server_error", agent["error"])
    assert supervisor.http.get("/_supervisor/readyz").status_code == 503
    api.answer = MODELS
    assert supervisor.call("interaction_start", input="hi") == {"interactionId": "0"}
    assert supervisor.agent()["error"] is None


@pytest.fixture(scope="module")
def public(launch_shared, server):
    settings = '[web]\npublic_url = "https://agent.test"\n' + provider("secret", 1)
    return launch_shared(settings, server=server, env={"SUPERVISOR_TOKEN": "t" * 16}).ready()


@pytest.mark.parametrize("path", CARD_PATHS)
def test_the_card_is_public_cacheable_and_valid(public, path):
    answer = public.http.get(path, headers={"origin": "https://other.test"})
    card, headers = answer.json(), answer.headers
    assert headers["content-type"] == "application/mcp-server-card+json"
    assert (headers["access-control-allow-origin"], headers["cache-control"][-12:]) == (
        "*",
        "max-age=3600",
    )
    assert card["$schema"].endswith("/v1/server-card.schema.json")
    assert re.fullmatch(r"[a-zA-Z0-9.-]+/[a-zA-Z0-9._-]+", card["name"])
    assert card["version"]
    assert 0 < len(card["description"]) <= 100
    assert card["remotes"][0]["url"] == "https://agent.test/_supervisor/mcp"
    assert not re.search('127.0.0.1|secret"|tttt|tools', answer.text)
    assert (
        public.http.get(path, headers={"if-none-match": f"W/{headers['etag']}"}).status_code == 304
    )
    assert public.http.options(path).status_code == 204


def test_the_catalog_and_the_command_find_the_card(public):
    (entry,) = public.http.get("/.well-known/ai-catalog.json").json()["entries"]
    assert entry["url"] == "https://agent.test" + CARD_PATHS[2]
    assert output("card", public.url) == public.http.get(CARD_PATHS[0]).json()
    assert run("card", "no-such-file").exit_code == 1


@pytest.mark.anyio
async def test_a_card_file_is_published_as_it_is_in_both_eras(launch, tmp_path):
    card = {"name": "a/b", "x": [None]}
    (tmp_path / "card.json").write_text(json.dumps(card), "utf-8-sig")
    supervisor = launch('[discovery]\ncard = "card.json"', folder=tmp_path).ready()
    assert "lacks $schema, version, description" in supervisor.log
    assert supervisor.http.get(CARD_PATHS[0]).json() == card
    for mode in ("legacy", "auto"):
        async with Client(f"{supervisor.url}/_supervisor/mcp", mode=mode) as client:
            greeting = client.session.initialize_result or client.session.discover_result
            assert greeting.meta[CARD_KEY] == card
            listed = [resource.uri for resource in (await client.list_resources()).resources]
            assert "well-known://mcp-card" in listed
            read = await client.read_resource("well-known://mcp-card")
            assert json.loads(read.contents[0].text) == card


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ('[discovery]\ncard = "none.json"', "none.json"),
        ('[discovery]\ncard = "supervisor.toml"', "not JSON"),
        (provider("a", 1) * 2, "twice"),
        (provider("a", "x"), "url"),
        ('[providers]\nname = "a"', "[[double brackets]]"),
    ],
)
def test_wrong_discovery_settings_stop_start_up(launch, settings, named):
    supervisor = launch(settings)
    assert supervisor.exit_code() == 2
    assert named in supervisor.log


def test_probe_asks_a_relayed_provider_where_the_relay_would(closing, tmp_path):
    api = closing(Recorder(MODELS))
    file = tmp_path / "supervisor.toml"
    file.write_text('[[providers]]\nname = "api"\nkind = "openai"\nrelay = true\n')
    env = {"OPENAI_BASE_URL": f"http://127.0.0.1:{api.port}/v1", "OPENAI_API_KEY": "sk-1"}
    # If it asked the provider's usual address after all, the request would end at this closed port.
    env |= dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://127.0.0.1:{closed_port()}")
    env |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
    output("probe", "--config", str(file), env=env)
    assert {request.get("authorization") for request in api.requests} == {b"Bearer sk-1"}
