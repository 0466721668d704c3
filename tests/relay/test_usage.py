"""Usage is added up, stored, tied to interactions and held to a budget."""

import asyncio
import contextlib
import json
import re
import sqlite3

import pytest
from click.testing import CliRunner

from supervisor.cli import main
from supervisor.feature import Base
from supervisor.features.relay.usage import OverBudget, Tokens, Usage, on_receipt
from supervisor.journal.events import NOWHERE, Origin
from supervisor.journal.service import Journal
from supervisor.migrations.into_journal import copy_into_journal
from supervisor.runtime.logs import Warnings
from supervisor.runtime.ports import Ports
from supervisor.settings.model import Settings
from tests.support.relaying import KEY, PATHS, SHELL, Relayed, answer, chunked_head, chunks, events
from tests.support.running import eventually

pytestmark = pytest.mark.anyio

DAY = 86_400
CALL = Tokens(100, 20, 3, 2, calls=1)
OPENING = {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}}


class Clock:
    now = 20_000 * DAY

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def base(tmp_path, clock):
    settings = Settings(state_dir=tmp_path)
    with contextlib.closing(Journal(settings, clock)) as journal:
        yield Base(settings, journal, Ports(), Warnings(), bool, None, None)
        await journal.flush()


@pytest.fixture
def usage(base, closing):
    return closing(Usage(base, {"p": 200}))


async def of_interaction(base, number):
    return on_receipt(await base.journal.actions.of_interaction(number))


async def report(usage):
    return (await usage.today())["providers"][0]


async def spend(usage, tokens=CALL, likely=1):
    async with usage.reserve("p", likely):
        await asyncio.sleep(0)
        usage.add("p", "m", NOWHERE, tokens)


async def test_a_day_is_told_in_all_by_model_and_by_interaction(usage):
    for model, number in (("a", 0), ("b", 0), ("b", None), ("b", None)):
        usage.add("p", model, Origin("main", number), CALL)
    one, two, three, four = (Tokens.sum([CALL] * n).as_json() for n in range(1, 5))
    assert await report(usage) == {
        "name": "p",
        **four,
        "tokensPerDay": 200,
        "models": [{"name": "a", **one}, {"name": "b", **three}],
        "interactions": [{"interactionId": "0", **two}],
        "shared": two,
    }


async def test_each_interaction_has_its_own_calls(usage, base):
    for number in (1, 2, 2, None):
        usage.add("p", "m", Origin("main", number), CALL)
    found = [await of_interaction(base, number) for number in (1, 2, 3)]
    assert [(each["calls"], each["shared"]["calls"]) for each in found] == [(1, 0), (2, 0), (0, 0)]


async def test_an_interaction_keeps_its_usage_past_midnight(usage, base, clock):
    for _ in range(2):
        usage.add("p", "m", Origin("main", 1), CALL)
        clock.now += DAY
    assert (await of_interaction(base, 1))["providers"][0]["models"][0]["inputTokens"] == 200


async def test_the_budget_starts_anew_at_midnight_utc(usage, clock):
    await spend(usage, Tokens(cache_read=200))
    clock.now += DAY - 1
    with pytest.raises(OverBudget, match="budget"):
        await spend(usage)
    clock.now += 1
    await spend(usage)
    assert (await report(usage))["totalTokens"] == usage.spent_today("p") == CALL.total


async def test_many_calls_at_once_cannot_all_slip_in_under_the_budget(usage):
    calls = (spend(usage, likely=1000) for _ in range(20))
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert outcomes.count(None) == 2


async def test_the_names_of_models_are_bounded(usage):
    for number in range(120):
        usage.add("p", f"{number} \ud800" + "x" * 500, NOWHERE, CALL)
    names = [model["name"] for model in (await report(usage))["models"]]
    assert (len(names), max(map(len, names)), "other" in names) == (101, 100, True)


async def test_old_days_are_dropped_and_receipts_keep_their_part(usage, base, clock):
    first = clock.now
    for number, days in enumerate((1, 399, 0)):
        usage.add("p", "m", Origin("main", number), CALL)
        clock.now += days * DAY
    calls = []
    for clock.now in (first, first + DAY):
        calls.append((await report(usage))["calls"])
    assert (calls, (await of_interaction(base, 0))["calls"]) == ([0, 1], 1)


async def test_usage_that_cannot_be_stored_still_counts_and_is_warned_of(usage, base, tmp_path):
    (tmp_path / "usage.sqlite3").mkdir()
    await spend(usage, Tokens(200))
    await asyncio.to_thread(eventually, lambda: "not stored" in str(list(base.warnings)))
    with pytest.raises(OverBudget):
        await spend(usage)


async def test_the_first_format_opens(tmp_path, closing, base):
    columns = (
        "day, provider, model, interaction, input, output, cache_read, cache_write, calls, "
        "estimated_calls, PRIMARY KEY (day, provider, model, interaction)"
    )
    with contextlib.closing(sqlite3.connect(tmp_path / "usage.sqlite3")) as database:
        database.executescript(
            f"CREATE TABLE days ({columns}); CREATE TABLE shares ({columns});"
            "INSERT INTO days VALUES ('2024-10-04', 'p', 'm', 7, 100, 20, 3, 2, 1, 0);"
            "PRAGMA user_version = 1"
        )
    copy_into_journal(tmp_path)
    found = await report(closing(Usage(base, {})))
    assert found["interactions"] == [{"interactionId": "7", **CALL.as_json()}]


def test_a_call_is_counted_for_the_interaction_whose_key_it_has(relay, provider):
    other = relay.supervisor.call("interaction_start", input="sleep 60")
    relay.call("anthropic")
    relay.supervisor.call("interaction_cancel", **other)
    assert relay.usage("anthropic")["interactions"] == [
        relay.supervisor.held_run | Tokens(100, 20, calls=1).as_json()
    ]


def test_counting_tokens_and_listing_models_are_free(relay, provider):
    relay.call("gemini", "/v1beta/models/m:countTokens")
    relay.call("gemini", "/v1beta/models", method="GET")
    assert (len(provider.requests), relay.usage("gemini")["calls"]) == (2, 0)


def test_a_call_whose_caller_leaves_is_estimated_and_marked(relay, provider):
    sent = chunked_head() + chunks(events({"delta": "x" * 400}))
    provider.reply = lambda wire: (wire.send(sent), wire.until_closed())
    with contextlib.closing(relay.call("openai", "/v1/responses", stream=True)) as got:
        next(got.iter_raw())
    eventually(lambda: relay.usage("openai")["estimated"])
    assert relay.usage("openai")["outputTokens"] == 100


def test_a_call_that_a_shutdown_cuts_off_is_counted(launch, launch_relay, provider, server):
    relay = launch_relay(provider.table("anthropic"), server=server, top="drain_timeout = 0.2\n")
    sent = chunked_head() + chunks(events(OPENING))
    provider.reply = lambda wire: (wire.send(sent), wire.until_closed())
    with contextlib.closing(relay.call("anthropic", stream=True)) as got:
        pieces = got.iter_raw()
        next(pieces)
        relay.supervisor.process.terminate()
        relay.supervisor.exit_code()
    [used] = launch(folder=relay.supervisor.folder).ready().get("/usage")["providers"]
    assert (used["inputTokens"], used["estimatedCalls"]) == (9, 1)


def test_the_command_prints_the_route(relay):
    env = {"SUPERVISOR_URL": relay.supervisor.url, "SUPERVISOR_TOKEN": relay.supervisor.token}
    printed = CliRunner().invoke(main, ["usage"], env=env).stdout
    assert json.loads(printed) == relay.supervisor.get("/usage")


def test_a_budget_holds_across_a_restart(launch_relay, provider):
    table = provider.table("anthropic", "tokens_per_day = 200")
    first = launch_relay(table)
    assert first.call("anthropic").status_code == 200
    first.supervisor.stop()
    second = launch_relay(table, folder=first.supervisor.folder)
    assert [second.call("anthropic").status_code for _ in range(2)] == [200, 402]


@pytest.fixture(scope="module")
def exhausted(launch_shared, shared_provider):
    """A supervisor in which one call has used up each provider's budget."""
    tables = "".join(shared_provider.table(kind, "tokens_per_day = 1") for kind in PATHS)
    relay = Relayed(launch_shared(SHELL + tables, env={"REAL_KEY": KEY}))
    shared_provider.reply = answer()
    assert [relay.call(kind).status_code for kind in PATHS] == [200] * 4
    return relay


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        (
            "anthropic",
            '{"type": "error", "error": {"type": "billing_error", "message": %s}}',
        ),
        (
            "openai",
            '{"error": {"message": %s, "type": "invalid_request_error", "param": null, '
            '"code": "insufficient_quota"}}',
        ),
        ("gemini", '{"error": {"code": 400, "message": %s, "status": "FAILED_PRECONDITION"}}'),
        ("ollama", '{"error": %s}'),
    ],
    ids=list(PATHS),
)
def test_past_the_budget_a_call_is_refused_in_the_apis_shape(exhausted, provider, kind, shape):
    got = exhausted.call(kind)
    assert got.status_code == (402 if kind == "anthropic" else 400)
    assert (got.headers["x-should-retry"], provider.requests) == ("false", [])
    assert re.sub('"The provider [^"]*tokens_per_day[^"]*"', "%s", got.text) == shape


def test_past_the_budget_what_is_free_still_passes(exhausted, provider):
    assert exhausted.call("anthropic", "/v1/messages/count_tokens").status_code == 200


def test_the_status_tells_of_a_budget_that_is_used_up(exhausted):
    assert "gemini has used its budget" in str(exhausted.supervisor.agent()["warnings"])


def test_under_a_budget_a_background_call_is_refused(exhausted):
    got = exhausted.call("openai", "/v1/responses", json={"background": True})
    assert "background" in got.json()["error"]["message"]


def test_the_metrics_have_the_tokens_the_calls_and_the_budget(exhausted):
    assert {
        'supervisor_model_tokens_total{provider="anthropic",type="input"} 100.0',
        'supervisor_model_tokens_total{provider="anthropic",type="output"} 20.0',
        'supervisor_model_calls_total{outcome="reported",provider="anthropic"} 1.0',
        'supervisor_model_calls_total{outcome="estimated",provider="gemini"} 1.0',
        'supervisor_model_tokens_today{provider="anthropic"} 120.0',
        'supervisor_model_tokens_per_day{provider="anthropic"} 1.0',
    } <= set(exhausted.supervisor.http.get("/_supervisor/metrics").text.splitlines())
