"""Telling what would be lost with an agent, and destroying it."""

from supervisor.fleet.api import exactly_once
from supervisor.fleet.batch import Report
from supervisor.fleet.errors import FleetError, NameTaken
from supervisor.fleet.fleet import Fleet
from supervisor.fleet.identity import Agent


async def loss_of(fleet: Fleet, agent: Agent) -> str:
    return f"the app {agent.app}, with its addresses, secrets and Machines" + "".join(
        f", and the volume {volume.id} ({volume.size_gb} GB), with all that is on it: "
        "the agent's files, history and tokens"
        for volume in await fleet.volumes(agent)
    )


async def destroy(fleet: Fleet, agent: Agent, report: Report) -> None:
    """The user may have been slow to confirm, so the name is looked up once more."""
    if (found := await fleet.find(agent.name)) == agent:
        report("destroying")
        await _delete_app(fleet, agent)
    elif found:
        raise FleetError("It has been made anew since you were asked, so it is kept.")


async def _delete_app(fleet: Fleet, agent: Agent) -> None:
    """A deletion is not repeated blindly, as another app may have taken the name since."""

    async def delete() -> bool:
        await fleet.api.delete(agent.path, repeat=False)
        return True

    async def is_gone() -> bool | None:
        try:
            return await fleet.find(agent.name) != agent or None
        except NameTaken:
            return True

    await exactly_once(delete, is_gone)
