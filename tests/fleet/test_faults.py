"""Each fault, at each request of each command, ends in the state that no fault would."""

import asyncio
import contextlib
import itertools
import re

import httpx
import pytest

from supervisor.fleet.errors import ApiError
from tests.support.machines_api import Refusal, at, no_fault, refuse

pytestmark = pytest.mark.slow


def made(world):
    world.create("ann", wait=False)


def asleep(world):
    made(world)
    world.stop("ann")


# What comes first, and then the command that meets the faults.
SCENES = {
    "create": (lambda world: None, lambda world: world.create("ann")),
    "list": (made, lambda world: world.list()),
    "start": (asleep, lambda world: world.start("ann")),
    "stop": (made, lambda world: world.stop("ann")),
    "update": (made, lambda world: world.update("ann")),
    "update asleep": (asleep, lambda world: world.update("ann")),
    "destroy": (made, lambda world: world.destroy("ann")),
}


def outcome(world):
    world.runner.run(world.fly.finish_changes())
    return [
        {
            "ips": len(app.ips),
            "secrets": set(app.secrets[-1]),
            "volumes": [v["state"] for v in app.volumes.values() if v["state"] == "created"],
            "machines": [
                (m["state"], m["config"]["image"], set(m["config"]["metadata"]))
                for m in app.machines.values()
            ],
            "versions": len({version for _, version in world.boots}),
        }
        for app in world.fly.apps.values()
    ]


def at_each_step(new_world, scene):
    """Yield a prepared world, the command and a step, and then compare the outcome."""
    prepare, command = SCENES[scene]
    prepare(plain := new_world())
    command(plain)
    expected = outcome(plain)
    assert all(len(app["volumes"]) == len(app["machines"]) == 1 for app in expected)
    for step, call in enumerate(plain.fly.calls):
        prepare(world := new_world())
        yield world, command, step
        assert outcome(world) == expected, (step, call.action)


def errors(results):
    return [result["error"] for result in results if "error" in result]


async def connection_breaks(call, effect):
    await effect()
    raise httpx.ReadError("")


PASSING = {
    "408 before": refuse(408),
    "408 after": refuse(408, after_effect=True),
    "429": refuse(429),
}


@pytest.mark.parametrize(
    ("scene", "fault"), [*itertools.product(SCENES, PASSING), ("create", "broken connection")]
)
def test_one_run_rides_out_a_passing_fault(new_world, scene, fault):
    for world, command, step in at_each_step(new_world, scene):
        world.fly.fault = at(step, PASSING.get(fault, connection_breaks))
        assert not errors(command(world)), step


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize("after_effect", [False, True])
def test_a_second_run_finishes_what_ctrl_c_cut_short(new_world, scene, after_effect):
    for world, command, step in at_each_step(new_world, scene):

        async def ctrl_c(call, effect, world=world):
            if after_effect:
                with contextlib.suppress(Refusal):
                    await effect()
            world.task.cancel()  # This is what asyncio.run does on SIGINT.
            await asyncio.Future()

        world.fly.fault = at(step, ctrl_c)
        with pytest.raises(asyncio.CancelledError):
            command(world)
        assert not errors(command(world)), step


@pytest.mark.parametrize("scene", ["create", "start", "update"])
def test_a_second_run_finishes_what_a_lack_of_capacity_stopped(new_world, scene):
    steps_that_told = 0
    for world, command, step in at_each_step(new_world, scene):
        world.fly.fault = at(step, refuse(412, "insufficient_capacity"))
        try:
            told = errors(command(world))
        except ApiError as error:
            told = [str(error)]
        assert all("no capacity" in error for error in told)
        steps_that_told += bool(told)
        assert not errors(command(world)), step
    assert steps_that_told


@pytest.mark.parametrize("action", ["create_volume", "create_machine"])
@pytest.mark.parametrize("status", [409, 412, 503])
@pytest.mark.parametrize("code", ["insufficient_capacity", "volume_placement_capacity"])
def test_no_capacity_is_named_and_spares_the_other_agents(world, action, status, code):
    world.fly.fault = at(action, refuse(status, code))
    (error,) = errors(world.create("ann", "bob"))
    assert "no capacity" in error


@pytest.mark.parametrize("status", [408, 429, 500])
def test_a_fault_that_lasts_is_given_up_on_and_named(world, status):
    async def fault(call, effect):
        return await (refuse(status) if call.action == "create_volume" else no_fault)(call, effect)

    world.fly.fault = fault
    (error,) = errors(world.create("ann"))
    assert f"POST /apps/team-ann/volumes with {status}" in error


@pytest.mark.parametrize("action", ["create_app", "create_volume", "create_machine"])
@pytest.mark.parametrize("delay", [0.5, 1.08, 3])
def test_a_request_that_takes_effect_after_its_408_leaves_one_of_each(world, action, delay):
    async def late(call, effect):
        async def in_a_while():
            await asyncio.sleep(delay)
            with contextlib.suppress(Refusal):
                await effect()

        world.straggler = asyncio.create_task(in_a_while())
        return 408, {}

    world.fly.fault = at(action, late)
    assert not errors(world.create("ann"))
    assert not errors(world.create("ann"))
    (app,) = outcome(world)
    assert (len(app["volumes"]), len(app["machines"])) == (1, 1)


@pytest.mark.parametrize("lag", [n * 0.04 for n in range(6)])
@pytest.mark.parametrize(
    ("for_volumes", "for_machines"),
    [((), ()), ((0.2, 0.35), (2, 2)), ((0.2, 0.35), (20, 20)), ((0.2, 5), (6, 2))],
)
def test_two_creates_at_once_make_one_agent(world, lag, for_volumes, for_machines):
    """Fly takes these many seconds over the first and the second request of each kind."""
    delays = {"create_volume": list(for_volumes), "create_machine": list(for_machines)}
    delays["delete_volume"] = [3]

    async def unevenly_slow(call, effect):
        if delays.get(call.action):
            await asyncio.sleep(delays[call.action].pop(0))
        return await effect()

    async def create(after):
        await asyncio.sleep(after)
        return await world.commands().create(["ann"], None, True)

    async def both():
        return await asyncio.gather(create(0), create(lag))

    world.fly.fault = unevenly_slow
    first, second = world.run(both())
    assert (errors(first), first) == ([], second)
    (app,) = outcome(world)
    assert (len(app["volumes"]), len(app["machines"])) == (1, 1)


def test_a_new_app_may_answer_404_for_a_moment(world):
    world.fly.new_app_seconds = 5
    assert not errors(world.create("ann"))


def test_an_app_that_is_cut_short_while_still_hidden_is_found_again(world):
    world.fly.new_app_seconds = 14
    world.fly.fault = at("create_app", refuse(400, after_effect=True))
    assert errors(world.create("ann"))
    assert not errors(world.create("ann"))


def test_many_agents_stay_within_the_rate_limits(world):
    names = [f"a{number}" for number in range(12)]
    results = world.create(*names) + world.update() + world.destroy(*names)
    assert (len(results), errors(results), world.fly.throttled) == (36, [], [])


@pytest.mark.parametrize(("seconds", "told"), [(150, []), (1000, ["has not settled after 300 s"])])
def test_a_slow_machine_is_waited_for_past_flys_own_wait_but_not_for_ever(world, seconds, told):
    world.boot_seconds = seconds
    found = [re.search("has not [^.]*", error)[0] for error in errors(world.create("ann"))]
    assert found == told


@pytest.mark.parametrize("state", ["stopped", "failed"])
@pytest.mark.parametrize("scene", ["create", "update"])
def test_a_new_version_that_fly_does_not_start_is_started(world, scene, state):
    prepare, command = SCENES[scene]
    prepare(world)
    world.fly.launch_ends_in = state
    assert command(world)[0].get("state") == world.app("ann").machine["state"] == "started"


@pytest.mark.parametrize(
    ("passing", "final"),
    [("suspending", "suspended"), ("starting", "failed"), ("unheard of", "stopped")],
)
@pytest.mark.parametrize("command", ["start", "stop"])
def test_a_machine_may_come_to_rest_by_itself(world, command, passing, final):
    async def changing(call, effect):
        world.fly.change(world.app("ann"), world.app("ann").machine, passing, final)
        return await effect()

    made(world)
    world.fly.fault = at("list_machines", changing)
    (result,) = getattr(world, command)("ann")
    assert result.get("state") == ("started" if command == "start" else final)
