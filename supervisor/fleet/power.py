"""Starting and stopping an agent's Machine."""

import asyncio

from supervisor.fleet.api import exactly_once
from supervisor.fleet.batch import Report
from supervisor.fleet.errors import FleetError, MachineDestroyed, OutcomeUnknown
from supervisor.fleet.fleet import Fleet
from supervisor.fleet.identity import Agent
from supervisor.fleet.shapes import Machine, Reached

AT_REST = ("stopped", "suspended", "failed")

_ON_ITS_WAY_UP = ("created", "starting", "started", "replacing")
_WAIT_SECONDS = 300  # A large image takes minutes to pull.


async def start(fleet: Fleet, agent: Agent, machine: Machine, report: Report) -> Machine:
    machine = await _settled(fleet, agent, machine, report)
    if machine.state == "started":
        return machine
    report("starting")
    await _ask_to(fleet, agent, machine, "start", _ON_ITS_WAY_UP)
    return await _wait_for(fleet, agent, machine, "started", report)


async def stop(fleet: Fleet, agent: Agent, machine: Machine, report: Report) -> Machine:
    machine = await _settled(fleet, agent, machine, report)
    if machine.state != "started":
        return machine
    report("stopping")
    await _ask_to(fleet, agent, machine, "stop", ("stopping", *AT_REST))
    return await _wait_for(fleet, agent, machine, "stopped", report)


async def _settled(fleet: Fleet, agent: Agent, machine: Machine, report: Report) -> Machine:
    """Wait until a change that is under way has ended, in whichever state it ends."""
    if machine.state not in ("started", *AT_REST):
        machine = await _wait_for(fleet, agent, machine, "settled", report)
    if machine.state == "destroyed":
        raise MachineDestroyed(agent.name, agent.app)
    return machine


async def _wait_for(
    fleet: Fleet, agent: Agent, machine: Machine, state: str, report: Report
) -> Machine:
    report(f"waiting until the Machine has {state}")
    path = f"{agent.path}/machines/{machine.id}/wait"
    # Fly's manual requires `instance_id`, and its OpenAPI file prefers `version`.
    query = {"state": state, "version": machine.version, "instance_id": machine.version}
    clock = asyncio.get_running_loop().time
    deadline = clock() + _WAIT_SECONDS
    while clock() < deadline:
        try:
            reached = await fleet.api.get(Reached, path, query, repeat=False)
        except OutcomeUnknown:  # Fly ends each wait with a 408 after a minute.
            continue
        return machine.model_copy(update={"state": reached.state})
    raise FleetError(
        f"Its Machine has not {state} after {_WAIT_SECONDS} s. See: fly logs -a {agent.app}"
    )


async def _ask_to(
    fleet: Fleet, agent: Agent, machine: Machine, action: str, done: tuple[str, ...]
) -> None:
    """Fly refuses to start a Machine that is starting, as it is after a request has woken it."""

    async def ask() -> bool:
        await fleet.api.send("POST", f"{agent.path}/machines/{machine.id}/{action}", repeat=False)
        return True

    async def look() -> bool | None:
        return (await fleet.require_machine(agent)).state in done or None

    await exactly_once(ask, look)
