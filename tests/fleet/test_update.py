"""Rolling an image through the fleet."""

import pytest

from supervisor.fleet.machine_config import FORMAT, TOKEN_CHECK
from supervisor.fleet.updating import AT_ONCE
from tests.support.machines_api import at, refuse

NAMES = "abcdefghij"


def test_one_goes_first_and_then_a_few_at_a_time(world):
    world.create(*NAMES)
    world.boots.clear()
    world.update()
    times = [time for time, _ in world.boots]
    together = [sum(abs(other - time) < 1 for other in times) for time in times]
    assert (together[0], max(together), world.images()) == (1, AT_ONCE, ["v2"] * len(NAMES))


def test_the_volume_and_what_was_added_by_hand_are_kept(world):
    world.create("ann")
    config = world.app("ann").machine["config"]
    config["env"]["TZ"], config["dns"] = "UTC", {"searches": ["example.com"]}
    world.update()
    new = world.app("ann").machine["config"]
    assert new["image"] == "v2"
    assert all(new[key] == config[key] for key in ("mounts", "env", "dns"))


def test_a_second_run_restarts_and_wakes_nobody(world):
    world.create("ann", "bob")
    world.stop("bob")
    world.update()
    assert [result["updated"] for result in world.update()] == [False, False]
    assert (world.changes(), world.asked) == ([], [])


def test_create_leaves_an_agent_on_its_image_and_says_so(world):
    world.create("ann")
    assert "--image v2" in world.create("ann", image="v2")[0]["note"]
    assert world.changes() == []


def test_secrets_and_memory_follow_the_settings(world, monkeypatch):
    monkeypatch.setenv("OLD", "old")
    monkeypatch.setenv("NEW", "new")
    world.settings["secrets"] = ["OLD"]
    world.create("ann")
    world.settings |= {"secrets": ["NEW"], "memory_mb": 6144}
    world.update(image="v1")
    environment, guest = world.environment("ann"), world.app("ann").machine["config"]["guest"]
    assert (environment.get("OLD"), environment["NEW"], guest["memory_mb"]) == (None, "new", 6144)


@pytest.mark.parametrize(
    ("size", "cpus"),
    [
        ({"memory_mb": 512}, ("shared", 2)),
        ({"memory_mb": 16384}, ("shared", 8)),
        ({"cpu": "Performance-2x"}, ("performance", 2)),
    ],
)
def test_the_cpus_are_those_chosen_or_fit_the_memory(world, size, cpus):
    world.settings |= size
    world.create("ann")
    guest = world.app("ann").machine["config"]["guest"]
    assert (guest["cpu_kind"], guest["cpus"]) == cpus


def test_a_stopped_agent_is_seen_healthy_and_stopped_again(world):
    world.create("ann")
    world.stop()
    assert world.update()[0]["state"] == world.app("ann").machine["state"] == "stopped"
    assert world.asked


def test_a_stopped_agent_that_is_given_work_meanwhile_stays_up(world):
    world.create("ann")
    world.stop()
    world.work["team-ann"]["running"] = True
    assert world.update()[0]["state"] == "started"


@pytest.mark.parametrize("image", ["crashes", "fails"])
@pytest.mark.parametrize("are_stopped", [False, True])
def test_a_bad_image_reaches_one_agent_however_often_it_is_tried(world, image, are_stopped):
    world.create("ann", "bob", "cat")
    if are_stopped:
        world.stop()
    world.update("bob", image=image)
    ann, bob, cat = world.update(image=image)
    assert "did not come up healthy" in bob["error"]
    assert ann["error"] == cat["error"] == "It was not tried, because bob failed."
    assert world.images() == ["v1", image, "v1"]


@pytest.mark.parametrize("image", ["crashes", "fails"])
def test_the_old_image_mends_an_agent_that_a_bad_one_broke(world, image):
    world.create("ann", "bob")
    world.update(image=image)
    assert [result["updated"] for result in world.update(image="v1")] == [True, False]


def test_after_a_later_failure_no_other_agent_is_begun(world):
    async def fault(call, effect):
        is_due = (call.action, call.app) == ("update_machine", "team-b")
        return await (refuse(400)(call, effect) if is_due else effect())

    world.create(*NAMES)
    world.fly.fault = fault
    assert len(world.update()) == len(NAMES)
    assert world.images() == ["v2", "v1", "v2", "v2", "v2", *["v1"] * 5]


@pytest.mark.parametrize("work", [{"running": True}, {"questions": 1}])
def test_it_waits_until_the_work_is_over(world, work):
    world.create("ann")
    world.work["team-ann"] = work
    ends = world.loop.now + 25
    world.loop.call_at(ends, work.clear)
    assert world.update()[0]["updated"]
    assert world.boots[-1][0] > ends


def test_an_agent_that_stays_busy_is_passed_over_and_the_rest_go_on(world):
    world.create("ann", "bob")
    world.work["team-ann"]["questions"] = 1
    assert "supervisor questions --agent ann" in world.update()[0]["error"]
    assert world.images() == ["v1", "v2"]


def test_an_agent_that_cannot_be_asked_is_not_taken_for_idle(world):
    world.create("ann", image="crashes", wait=False)
    assert "--force" in world.update()[0]["error"]
    assert world.changes() == []


def test_force_does_not_wait(world):
    world.create("ann")
    world.work["team-ann"]["running"] = True
    assert world.update(seconds=None)[0]["updated"]


def test_a_change_that_someone_else_makes_meanwhile_is_not_overwritten(world):
    async def changed_by_hand(call, effect):
        world.app("ann").machine["version"] = "theirs"
        return await effect()

    world.create("ann")
    world.fly.fault = at("set_secrets", changed_by_hand)
    assert "409" in world.update()[0]["error"]
    assert world.images() == ["v1"]


def test_a_machine_whose_host_is_down_is_listed_but_not_updated(world):
    world.create("ann")
    machine = world.app("ann").machine
    machine.update(config=None, incomplete_config={"image": "v1"})
    assert world.list()[0]["image"] == "v1"
    assert "cannot reach the host" in world.update(seconds=None)[0]["error"]


def undo_the_machine(app):
    """Leave the app as a `create` does that is cut short after it has made the volume."""
    app.machines.clear()
    for volume in app.volumes.values():
        volume.update(attached_machine_id=None, blocks=0)


OBSTACLES = {
    "its host is down": lambda app: app.machine.update(config=None, state="stopped"),
    "it was cloned": lambda app: app.machines.update(clone=app.machine | {"id": "clone"}),
    "it is half made": undo_the_machine,
    "it has another token": lambda app: app.machine["config"]["metadata"].update({TOKEN_CHECK: ""}),
    "it is of a newer format": lambda app: app.machine["config"]["metadata"].update({FORMAT: "2"}),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_an_agent_that_cannot_be_updated_does_not_hold_up_the_others(world, obstacle):
    world.create("ann", "bob")
    OBSTACLES[obstacle](world.app("ann"))
    ann, bob = world.update()
    assert ("error" in ann, bob.get("updated")) == (True, True)


def test_a_machine_that_fly_destroys_at_its_launch_stops_the_update(world):
    world.create("ann", "bob")
    world.fly.launch_ends_in = "destroyed"
    assert "supervisor fleet create ann" in world.update()[0]["error"]
    assert world.images() == ["v2", "v1"]


@pytest.mark.parametrize("is_still_listed", [False, True])
def test_an_image_that_cost_one_agent_its_machine_costs_no_other(world, is_still_listed):
    world.create("ann", "bob", "cat")
    world.fly.launch_ends_in = "destroyed"
    world.update("bob")
    if not is_still_listed:
        world.app("bob").machines.clear()
    ann, bob, cat = world.update()
    assert "supervisor fleet create bob" in bob["error"]
    assert ann["error"] == cat["error"] == "It was not tried, because bob failed."
    assert world.changes() == []


@pytest.mark.parametrize("rekey", [False, True])
def test_without_an_image_no_agent_is_taken_back_to_the_one_in_the_settings(world, rekey):
    world.create("ann", "bob")
    world.update("ann")
    world.settings["memory_mb"] = 2048
    ann, bob = world.update(image=None, rekey=rekey)
    assert (world.images(), ann["updated"], bob["updated"]) == (["v2", "v1"], True, True)
    assert ("--image v1" in ann["note"], "note" in bob) == (True, False)
