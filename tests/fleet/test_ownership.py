"""The fleet touches only its own apps, and keeps each token to its own agent."""

import copy
import json

import pytest

from supervisor.fleet.commands import Commands
from supervisor.fleet.errors import ApiUnavailable, FleetError
from supervisor.fleet.identity import Agent, network_name
from supervisor.runtime.errors import SettingsError
from tests.support.machines_api import API_TOKEN, ORG, App, Refusal, at

STRANGERS = {
    "of another organisation": ("others", "default"),
    "of ours, made by hand": (ORG, "default"),
    "on another agent's network": (ORG, network_name("team", "bob", "ab12")),
    "with our mark, in an organisation that we can read": (
        "ann-lee",
        network_name("team", "ann", "ab12"),
    ),
}


@pytest.fixture(params=STRANGERS)
def stranger(request, world):
    world.fly.apps["team-ann"] = App("team-ann", *STRANGERS[request.param])


def test_create_names_a_taken_name_and_makes_the_other_agents(world, stranger):
    ann, cat = world.create("ann", "cat")
    assert "team-ann is taken" in ann["error"]
    assert cat["state"] == "started"
    assert {call.method for call in world.fly.calls if call.app == "team-ann"} == {"GET"}


@pytest.mark.parametrize("command", ["start", "stop", "update", "destroy"])
def test_no_command_touches_an_app_that_we_did_not_make(world, stranger, command):
    with pytest.raises(FleetError, match="team-ann is taken"):
        getattr(world, command)("ann")
    assert (world.changes(), world.asked) == ([], [])


def test_such_an_app_is_not_listed(world, stranger):
    assert world.list() == []


def test_a_name_that_is_taken_after_we_looked_is_left_alone(world):
    async def overtaken(call, effect):
        world.fly.apps["team-ann"] = App("team-ann", ORG, "default")
        return await effect()

    world.fly.fault = at("create_app", overtaken)
    assert "is taken" in world.create("ann")[0]["error"]
    assert world.changes() == ["create_app"]


def test_fleets_whose_prefixes_overlap_do_not_share_agents(world):
    world.create("b-ann")
    world.settings["prefix"] = "team-b"
    assert world.list() == []


def test_the_personal_organisation_is_known_by_its_other_slug(world):
    world.settings["org"] = "personal"
    world.create("ann")
    assert world.stop("ann")[0]["state"] == "stopped"


def test_a_half_made_agent_is_listed_and_can_be_destroyed(world):
    async def refused(call, effect):
        raise Refusal(422, "no more addresses")

    world.fly.fault = at("assign_ip", refused)
    world.create("ann")
    assert world.list()[0]["state"] == "incomplete"
    world.destroy("ann")
    assert not world.fly.apps


def test_destroy_does_not_repeat_itself_on_an_app_that_has_taken_the_name(world):
    async def overtaken(call, effect):
        await effect()
        world.fly.apps["team-ann"] = App("team-ann", ORG, "default")
        raise Refusal(408, "timed out")

    world.create("ann")
    world.fly.fault = at("delete_app", overtaken)
    world.destroy("ann")
    assert world.app("ann").network == "default"


def test_destroy_keeps_an_agent_that_was_made_anew_while_it_asked(world):
    world.create("ann")
    asked_about = list(world.run(world.commands().losses(["ann"])))
    world.destroy("ann")
    world.create("ann")
    assert "made anew" in world.run(world.commands().destroy(asked_about))[0]["error"]
    assert world.fly.apps


@pytest.mark.parametrize(
    "sign",
    [{"created_at": "1970-01-02T00:00:00Z"}, {"blocks": 1}, {"host_status": "unreachable"}],
    ids=["made later", "was mounted", "nobody can tell"],
)
def test_a_second_volume_that_may_hold_something_is_kept(world, sign):
    world.create("ann")
    volumes = world.app("ann").volumes
    (own,) = volumes.values()
    volumes["vol_fork"] = own | {"id": "vol_fork", "attached_machine_id": None, "blocks": 0} | sign
    world.create("ann")
    assert world.changes() == []


def test_an_agent_whose_machine_was_removed_gets_its_volume_back(world):
    world.create("ann")
    app = world.app("ann")
    (volume,) = app.volumes.values()
    app.machines.clear()
    volume["attached_machine_id"] = None
    world.create("ann")
    assert (list(app.volumes), volume["attached_machine_id"]) == ([volume["id"]], app.machine["id"])


def test_a_cloned_machine_is_named_as_what_is_in_the_way(world):
    world.create("ann")
    app = world.app("ann")
    app.machines["clone"] = copy.deepcopy(app.machine) | {"id": "clone", "name": "other"}
    assert ", clone, and an agent has one" in world.update()[0]["error"]


def test_each_agent_has_a_network_and_a_token_of_its_own_even_under_an_old_name(world):
    def identity(name):
        return world.app(name).network, world.environment(name)["SUPERVISOR_TOKEN"]

    world.create("ann", "bob")
    first = [*identity("ann"), *identity("bob")]
    world.destroy("ann")
    world.create("ann")
    assert len({*first, *identity("ann")}) == 6


def test_the_mark_and_the_token_of_a_made_agent_never_change():
    network = network_name("team", "ann", "0123456789abcdef")
    assert network == "supervisor1-0123456789abcdef-1a640eaf3296"
    assert Agent("ann", "team-ann", network).token("t" * 16) == (
        "cd02d3fc8e467767ca1c596117a3e454f329a7c06505901ed73632a8260bd762"
    )


def test_the_owners_tokens_go_to_no_machine(world):
    world.create("ann")
    sent = json.dumps([call.body for call in world.fly.calls])
    assert "the-owners-made-up-token" not in sent
    assert "fm2_" not in sent


def test_a_repository_and_its_token_go_to_that_agent_alone_and_stay(world, monkeypatch):
    def held(name):
        return [world.environment(name).get(f"SUPERVISOR_REPO{end}") for end in ("", "_TOKEN")]

    url, token = "https://forge.test/team/app.git", "made-up-repository-token"
    monkeypatch.setenv("SUPERVISOR_REPO_TOKEN", token)
    world.create("ann", repository=url)
    world.create("bob")
    config = world.app("ann").machine["config"]
    assert (config["env"]["SUPERVISOR_REPO"], token in json.dumps(config)) == (url, False)
    assert held("ann") == [url, token]
    monkeypatch.delenv("SUPERVISOR_REPO_TOKEN")
    assert [each["updated"] for each in world.update()] == [True, True]
    assert (held("ann"), held("bob")) == ([url, token], [None, None])


def test_an_agent_that_is_there_is_given_no_other_repository(world):
    url = "https://forge.test/team/app.git"
    world.create("ann", repository=url)
    world.create("bob")
    ann, bob = world.create("ann", "bob", repository="https://forge.test/team/other.git")
    assert (url in ann["error"], "no repository" in bob["error"]) == (True, True)
    assert world.changes() == []
    assert "error" not in world.create("ann", repository=url)[0]


@pytest.mark.parametrize("value", ["", "x the-owners-made-up-token", API_TOKEN.split()[1]])
def test_a_secret_that_is_unset_or_holds_an_owners_token_stops_all(world, monkeypatch, value):
    world.settings["secrets"] = ["KEY"]
    monkeypatch.setenv("KEY", value)
    with pytest.raises(SettingsError, match="KEY"):
        world.create("ann")
    assert world.fly.calls == []


@pytest.mark.parametrize("quoted_by", ["fly", "the agent"])
def test_an_error_that_quotes_a_secret_is_shown_without_it(world, monkeypatch, quoted_by):
    async def echo(call, effect):
        raise Refusal(400, f"{call.body} {API_TOKEN}")

    world.settings["secrets"] = ["KEY"]
    monkeypatch.setenv("KEY", "sk-made-up-key")
    if quoted_by == "fly":
        world.fly.fault = at("set_secrets", echo)
    error = world.create("ann", image="fails")[0]["error"]
    (sent,) = [call.body["values"] for call in world.fly.calls if call.action == "set_secrets"]
    assert "[redacted]" in error
    assert not [secret for secret in (*sent.values(), "fm2_") if secret in error]


@pytest.mark.parametrize("held", ["fm2_first-made-up", "fm2_second-made-up"])
def test_each_part_of_a_compound_api_token_is_kept_from_the_machines(world, monkeypatch, held):
    monkeypatch.setenv("FLY_API_TOKEN", "FlyV1 fm2_first-made-up,fm2_second-made-up")
    monkeypatch.setenv("KEY", held)
    world.settings["secrets"] = ["KEY"]
    with pytest.raises(SettingsError, match="KEY holds FLY_API_TOKEN"):
        world.create("ann")


def test_a_wrong_api_token_is_named_and_ends_the_whole_command(world):
    with pytest.raises(ApiUnavailable, match="Check FLY_API_TOKEN"):
        world.run(Commands(world.fleet("wrong"), world).create(["ann", "bob"], None, True))


@pytest.mark.parametrize("command", ["create", "start", "update"])
def test_a_changed_owners_token_is_named_and_changes_nothing(world, monkeypatch, command):
    world.create("ann")
    monkeypatch.setenv("SUPERVISOR_TOKEN", "another-made-up-token")
    assert "update --rekey ann" in getattr(world, command)("ann")[0]["error"]
    assert (world.changes(), world.asked) == ([], [])


def test_rekey_moves_an_agent_to_the_new_token(world, monkeypatch):
    world.create("ann")
    monkeypatch.setenv("SUPERVISOR_TOKEN", "another-made-up-token")
    assert world.update(image="v1", rekey=True)[0]["updated"]
    assert "error" not in world.start("ann")[0]


def test_without_the_owners_token_an_agent_can_still_be_stopped_and_destroyed(world, monkeypatch):
    world.create("ann")
    monkeypatch.delenv("SUPERVISOR_TOKEN")
    states = [results[0]["state"] for results in (world.stop(), world.list(), world.destroy("ann"))]
    assert states == ["stopped", "stopped", "destroyed"]
