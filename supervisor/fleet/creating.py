"""Making an agent. Each step looks before it acts, so a second run finishes the first."""

import secrets
from datetime import timedelta
from functools import partial

from supervisor.fleet.api import exactly_once
from supervisor.fleet.batch import Report
from supervisor.fleet.errors import ApiError, ApiUnavailable
from supervisor.fleet.fleet import Fleet, require_our_token
from supervisor.fleet.identity import Agent, app_name, network_name
from supervisor.fleet.machine_config import MACHINE_NAME, VOLUME_NAME, Release
from supervisor.fleet.shapes import Address, Addresses, Machine, SecretsVersion, Volume

_TWIN_WINDOW = timedelta(minutes=5)


async def create(fleet: Fleet, name: str, image: str, report: Report) -> tuple[Agent, Machine]:
    """Make whatever the agent lacks. A Machine that is there already is not changed."""
    report("making the app and its network")
    agent = await _app(fleet, name)
    if machine := await fleet.machine(agent):
        require_our_token(agent, machine)
    else:
        release = fleet.release(agent, image)
        report("allocating addresses")
        await _addresses(fleet, agent)
        report("setting secrets")
        body = {"values": release.secrets}
        stored = await fleet.api.post(SecretsVersion, f"{agent.path}/secrets", body)
        report("making the volume")
        volume = await _volume(fleet, agent, release)
        report("making the Machine")
        machine = await _machine(fleet, agent, release, volume, stored.version)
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
    """Two runs at once may each make a volume, so both choose among them by the same rule."""

    async def look() -> Volume | None:
        volumes = [volume for volume in await fleet.volumes(agent) if volume.name == VOLUME_NAME]
        return min(volumes, key=_preference, default=None)

    if volume := await look():
        return volume
    settings = fleet.settings
    body = {"name": VOLUME_NAME, "size_gb": settings.volume_gb, "compute": release.guest}
    body |= {"region": settings.region} if settings.region else {}
    make = partial(fleet.api.post, Volume, f"{agent.path}/volumes", body, repeat=False)
    made = await exactly_once(make, look)
    return await look() or made


def _preference(volume: Volume) -> tuple[bool, bool, float, str]:
    made = volume.created_at.timestamp() if volume.created_at else 0
    return not volume.attached_machine_id, not volume.blocks, made, volume.id


async def _machine(
    fleet: Fleet, agent: Agent, release: Release, volume: Volume, secrets_version: int
) -> Machine:
    """A volume takes only one Machine, so of two requests that race, Fly refuses the second."""
    body = {
        "name": MACHINE_NAME,
        "region": volume.region,
        "config": release.new_config(volume.id),
        "min_secrets_version": secrets_version,
    }
    make = partial(fleet.api.post, Machine, f"{agent.path}/machines", body, repeat=False)
    return await exactly_once(make, partial(fleet.machine, agent))


async def _remove_twin_volumes(fleet: Fleet, agent: Agent, machine: Machine) -> None:
    """Delete what a race or a repeated request left over.

    A twin has our name, was never mounted, and was made along with the Machine's own volume. A
    fork or a restored snapshot that someone made later is therefore kept.
    """
    volumes = [volume for volume in await fleet.volumes(agent) if volume.name == VOLUME_NAME]
    own = next((v.created_at for v in volumes if v.attached_machine_id == machine.id), None)
    for volume in volumes:
        is_twin = own and volume.created_at and abs(volume.created_at - own) < _TWIN_WINDOW
        if is_twin and not (volume.attached_machine_id or volume.blocks):
            await fleet.api.delete(f"{agent.path}/volumes/{volume.id}")
