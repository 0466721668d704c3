"""Making an agent. Each step looks before it acts, so a second run finishes the first."""

import asyncio
import secrets
from datetime import timedelta
from functools import partial

from supervisor.fleet.agent_token import require_our_token
from supervisor.fleet.api import exactly_once
from supervisor.fleet.batch import Report
from supervisor.fleet.credentials import secrets_to_hand_on
from supervisor.fleet.errors import ApiError, ApiUnavailable, FleetError
from supervisor.fleet.fleet import Fleet
from supervisor.fleet.identity import Agent, app_name, network_name
from supervisor.fleet.machine_config import (
    MACHINE_NAME,
    REPOSITORY,
    REPOSITORY_TOKEN,
    VOLUME_NAME,
    Release,
)
from supervisor.fleet.shapes import Address, Addresses, Machine, SecretsVersion, Volume
from supervisor.runtime.environment import variable
from supervisor.runtime.types import Json

_TWIN_WINDOW = timedelta(minutes=5)  # Volumes that a race made are no further apart than this.
_RIGHT_OF_WAY_SECONDS = 30


async def create(
    fleet: Fleet, name: str, image: str, repository: str | None, report: Report
) -> tuple[Agent, Machine]:
    """Make whatever the agent lacks. A Machine that is there already is not changed."""
    report("making the app and its network")
    agent = await _app(fleet, name)
    if machine := await fleet.machine(agent):
        require_our_token(agent, machine)
        has = ((machine.config or {}).get("env") or {}).get(REPOSITORY)
        if repository and has != repository:
            raise FleetError(
                f"It is there already, with {has or 'no repository'}. Give --repo to a new agent."
            )
    else:
        release = fleet.release(agent, image)
        report("allocating addresses")
        await _addresses(fleet, agent)
        report("setting secrets")
        # No update names the repository's token, so it stays.
        own = (REPOSITORY_TOKEN,) if repository and variable(REPOSITORY_TOKEN) else ()
        body = {"values": secrets_to_hand_on(own) | release.secrets}
        stored = await fleet.api.post(SecretsVersion, f"{agent.path}/secrets", body)
        report("making the volume")
        volume = await _volume(fleet, agent, release)
        report("making the Machine")
        machine = await _machine(
            fleet, agent, release.new_config(volume.id, repository), volume, stored.version
        )
    await _remove_twin_volumes(fleet, agent, machine)
    return agent, machine


async def _app(fleet: Fleet, name: str) -> Agent:
    prefix = fleet.settings.prefix
    app = app_name(prefix, name)
    try:
        agent = await fleet.find(name)
    except ApiError as error:
        if error.status != 401:  # A very new app gives that too. A bad token fails again below.
            raise
        agent = None
    if agent is None:
        network = network_name(prefix, name, secrets.token_hex(8))
        body = {"name": app, "org_slug": fleet.settings.org, "network": network}
        try:
            await fleet.api.send("POST", "/apps", body)
            agent = Agent(name, app, network)
        except ApiError as error:
            if error.status == 401:
                raise ApiUnavailable(str(error)) from None
            # The name may have been taken by our own last try, or by another run like this one.
            if error.code != "name_taken" and "already been taken" not in str(error):
                raise
    fleet.api.note_new_app(app)
    if agent := agent or await fleet.find(name):
        return agent
    raise fleet.taken(name)


async def _addresses(fleet: Fleet, agent: Agent) -> None:
    path = f"{agent.path}/ip_assignments"

    async def assigned() -> dict[str, Address]:
        listed = (await fleet.api.get(Addresses, path)).ips or []
        return {"v6" if ":" in address.ip else "shared_v4": address for address in listed}

    async def look(kind: str) -> Address | None:
        return (await assigned()).get(kind)

    for kind in sorted({"shared_v4", "v6"} - (await assigned()).keys()):
        assign = partial(fleet.api.post, Address, path, {"type": kind}, repeat=False)
        await exactly_once(assign, partial(look, kind))


async def _volume(fleet: Fleet, agent: Agent, release: Release) -> Volume:
    """Find or make the volume to mount. Two runs at once may each make one, and must agree."""

    async def look() -> list[Volume] | None:
        return await _data_volumes(fleet, agent) or None

    async def make() -> list[Volume]:
        settings = fleet.settings
        body = {"name": VOLUME_NAME, "size_gb": settings.volume_gb, "compute": release.guest}
        body |= {"region": settings.region} if settings.region else {}
        made = await fleet.api.post(Volume, f"{agent.path}/volumes", body, repeat=False)
        return await look() or [made]

    volumes = await look() or await exactly_once(make, look)
    # Another run may have seen only its own volume, and be making a Machine on that one.
    for _ in range(_RIGHT_OF_WAY_SECONDS):
        if len(volumes) == 1 or any(volume.attached_machine_id for volume in volumes):
            break
        await asyncio.sleep(1)
        volumes = await look() or volumes
    return min(volumes, key=_preference)


async def _data_volumes(fleet: Fleet, agent: Agent) -> list[Volume]:
    return [volume for volume in await fleet.volumes(agent) if volume.name == VOLUME_NAME]


def _preference(volume: Volume) -> tuple[bool, bool, float, str]:
    """Sort a volume that is attached first, then one that may hold files, and then the oldest."""
    made = volume.created_at.timestamp() if volume.created_at else 0
    return not volume.attached_machine_id, volume.is_empty, made, volume.id


async def _machine(
    fleet: Fleet, agent: Agent, config: Json, volume: Volume, secrets_version: int
) -> Machine:
    """A volume takes only one Machine, so of two requests that race, Fly refuses the second."""
    body = {
        "name": MACHINE_NAME,
        "region": volume.region,
        "config": config,
        "min_secrets_version": secrets_version,
    }
    make = partial(fleet.api.post, Machine, f"{agent.path}/machines", body, repeat=False)
    return await exactly_once(make, partial(fleet.machine, agent))


async def _remove_twin_volumes(fleet: Fleet, agent: Agent, machine: Machine) -> None:
    """Delete what a race or a repeated request left over.

    A twin has our name, was never mounted, and was made along with the Machine's own volume. A
    fork or a restored snapshot that someone made later is therefore kept.
    """
    volumes = await _data_volumes(fleet, agent)
    own = next((v.created_at for v in volumes if v.attached_machine_id == machine.id), None)
    for volume in volumes:
        is_twin = own and volume.created_at and abs(volume.created_at - own) < _TWIN_WINDOW
        if is_twin and volume.is_empty and not volume.attached_machine_id:
            await fleet.api.delete(f"{agent.path}/volumes/{volume.id}")
