"""What a preset and the usual variables imply about the relay."""

import pytest

from supervisor.features.relay.feature import with_relayed_providers
from supervisor.runtime.errors import SettingsError
from supervisor.settings.model import Settings
from supervisor.settings.providers import USUAL_VARIABLES

CLAUDE = {"preset": "claude", "user": "agent"}
KEY = {"ANTHROPIC_API_KEY": "k"}
MINE = {"name": "mine", "kind": "anthropic"}


@pytest.fixture
def relayed(monkeypatch):
    """The name, the URL and the key's variable of each provider that ends up relayed."""
    for usual in USUAL_VARIABLES.values():
        for name in (usual.base_url, *usual.keys):
            monkeypatch.delenv(name, raising=False)

    def work_out(agent, env, *providers):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        settings = with_relayed_providers(Settings(agent=agent, providers=providers))
        return [(each.name, each.url, each.key_env) for each in settings.providers if each.relay]

    return work_out


@pytest.mark.parametrize("preset", ["claude", "codex", "gemini", "opencode", "demo"])
def test_a_contained_preset_relays_each_key_that_any_conversation_would_hold(relayed, preset):
    names = ["anthropic", "openai", "gemini"]
    env = {usual.keys[0]: "k" for usual in USUAL_VARIABLES.values()}
    assert relayed({"preset": preset, "user": "agent"}, env) == [
        (name, "", USUAL_VARIABLES[name].keys[0]) for name in names
    ]


@pytest.mark.parametrize(
    ("agent", "env", "providers"),
    [
        ({"preset": "claude"}, KEY, []),
        ({"command": "agent", "user": "agent"}, KEY, []),
        (CLAUDE, {}, []),
        (CLAUDE | {"env": KEY}, KEY, []),
        (CLAUDE, KEY, [MINE | {"relay": False}]),
    ],
    ids=["no user", "no preset", "no key", "a key of its own", "switched off"],
)
def test_otherwise_nothing_is_relayed(relayed, agent, env, providers):
    assert relayed(agent, env, *providers) == []


@pytest.mark.parametrize("where", ["ours", "the agent's"])
def test_the_key_goes_where_the_sdk_would_have_sent_it(relayed, where):
    url = {"ANTHROPIC_BASE_URL": "https://gateway.test/v1/account/anthropic/"}
    agent, env = (CLAUDE, url) if where == "ours" else (CLAUDE | {"env": url}, {})
    assert relayed(agent, env | {"ANTHROPIC_AUTH_TOKEN": "k"}) == [
        ("anthropic", "https://gateway.test/v1/account/anthropic/v1", "ANTHROPIC_AUTH_TOKEN")
    ]


def test_a_table_with_only_a_budget_is_the_presets_provider(relayed):
    assert relayed(CLAUDE, KEY, MINE | {"tokens_per_day": 5}) == [("mine", "", "ANTHROPIC_API_KEY")]


def test_a_provider_with_its_own_address_is_not_sent_the_usual_key(relayed):
    own = MINE | {"name": "anthropic", "url": "http://other.test"}
    assert relayed(CLAUDE, KEY, own) == [("anthropic-relay", "", "ANTHROPIC_API_KEY")]
    assert relayed(CLAUDE, KEY, own | {"relay": True}) == [("anthropic", own["url"], None)]


def test_a_budget_that_would_do_nothing_stops_start_up(relayed):
    with pytest.raises(SettingsError, match=r"mine is not relayed.*Set relay = true"):
        relayed({}, KEY, MINE | {"tokens_per_day": 5})


def test_the_status_tells_of_a_key_that_is_not_set(launch_relay, provider):
    relay = launch_relay(provider.table("openai").replace("REAL_KEY", "UNSET_KEY"))
    assert "Set UNSET_KEY." in str(relay.supervisor.agent()["warnings"])


def test_a_gateways_key_goes_to_the_gateway(relayed):
    table = {"name": "g", "kind": "openai", "relay": True, "key_env": "GATEWAY_KEY"}
    env = {"OPENAI_BASE_URL": "https://gateway.test/v1"}
    assert relayed({}, env, table) == [("g", "https://gateway.test/v1", "GATEWAY_KEY")]


@pytest.mark.parametrize(
    ("preset", "blanked", "ours"),
    [
        ("claude", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        ("claude", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"),
        ("codex", "OPENAI_API_KEY", "CODEX_API_KEY"),
    ],
)
def test_blanking_one_variable_does_not_hand_over_the_key_in_another(
    relayed, preset, blanked, ours
):
    [(_, _, key_env)] = relayed(CLAUDE | {"preset": preset, "env": {blanked: ""}}, {ours: "k"})
    assert key_env == ours
