"""Finding the fleet's agents on Fly, with their Machines and volumes. Nothing here changes one."""

import contextlib
from collections.abc import AsyncIterator

import httpx

from supervisor.fleet import credentials
from supervisor.fleet.agent_token import token_of
from supervisor.fleet.api import MachinesApi
from supervisor.fleet.errors import ApiError, FleetError, MachineDestroyed, NameTaken, PassedOver
from supervisor.fleet.identity import Agent, app_name, recognise
from supervisor.fleet.machine_config import FORMAT, MACHINE_NAME, Release
from supervisor.fleet.shapes import App, Apps, Machine, Volume
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.types import Json
from supervisor.settings.fleet import FleetSettings
from supervisor.settings.model import Settings


class Fleet:
    """`http` reaches the agents. Only `find` and `agents` turn an app into an `Agent`."""

    def __init__(self, settings: FleetSettings, api: MachinesApi, http: httpx.AsyncClient) -> None:
        self.settings = settings
        self.api = api
        self.http = http
        self._slugs_of_org = {settings.org}

    async def agents(self) -> list[Agent]:
        """All the fleet's agents, in the order of their names."""
        prefix = self.settings.prefix
        found = (recognise(prefix, app.name, app.network) for app in await self._apps_of_org())
        return sorted(filter(None, found), key=lambda agent: agent.name)

    async def find(self, name: str) -> Agent | None:
        """The agent, or None if there is no such app. Raises for an app that is not ours."""
        app = app_name(self.settings.prefix, name)
        try:
            found = await self.api.get(App, f"/apps/{app}")
        except ApiError as error:
            if error.status == 404:
                return None
            raise self.taken(name) if error.status == 403 else error from None
        agent = recognise(self.settings.prefix, app, found.network)
        if agent is None or not await self._is_in_org(found):
            raise self.taken(name)
        return agent

    async def require(self, name: str) -> Agent:
        if agent := await self.find(name):
            return agent
        raise FleetError(
            f"There is no agent {name}. `supervisor fleet list` shows those there are."
        )

    def taken(self, name: str) -> NameTaken:
        return NameTaken(
            f"The name {app_name(self.settings.prefix, name)} is taken by an app that this fleet "
            f"did not make in the organisation {self.settings.org}, so it is left alone. "
            "App names are shared by all of Fly.io: choose another name or [fleet] prefix."
        )

    async def machine(self, agent: Agent) -> Machine | None:
        """The agent's one Machine. Others, such as that of `fly console`, are ignored."""
        machines = [
            machine
            for machine in await self.api.get(list[Machine], f"{agent.path}/machines")
            if (FORMAT in machine.metadata or machine.name == MACHINE_NAME)
            and not machine.state.startswith("destroy")
        ]
        if len(machines) > 1:
            raise PassedOver(
                f"{agent.app} has the Machines {', '.join(machine.id for machine in machines)}, "
                "and an agent has one. Remove the rest with `fly machine destroy`."
            )
        if machines and machines[0].metadata.get(FORMAT, "1") != "1":
            raise PassedOver(f"{agent.app} was made by a newer supervisor. Upgrade this one.")
        return machines[0] if machines else None

    async def require_machine(self, agent: Agent) -> Machine:
        if machine := await self.machine(agent):
            return machine
        if any(volume.blocks for volume in await self.volumes(agent)):  # One was mounted before.
            raise MachineDestroyed(agent.name, agent.app)
        raise PassedOver(f"It is half made. Finish it: supervisor fleet create {agent.name}")

    async def volumes(self, agent: Agent) -> list[Volume]:
        listed = await self.api.get(list[Volume], f"{agent.path}/volumes")
        return [v for v in listed if "destroy" not in v.state and v.state != "failed"]

    def release(self, agent: Agent, image: str) -> Release:
        secrets = credentials.secrets_to_hand_on(self.settings.secrets)
        secrets["SUPERVISOR_TOKEN"] = token_of(agent)
        return Release(image, self.settings, secrets)

    async def _apps_of_org(self) -> list[App]:
        return (await self.api.get(Apps, "/apps", {"org_slug": self.settings.org})).apps or []

    async def _is_in_org(self, app: App) -> bool:
        slug = app.organization and app.organization.slug
        if slug in self._slugs_of_org:
            return True
        # The organisation `personal` also has a slug of its own, which Fly may give instead.
        is_listed = any(listed.name == app.name for listed in await self._apps_of_org())
        if is_listed and slug:
            self._slugs_of_org.add(slug)
        return is_listed


@contextlib.asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[Fleet]:
    if settings.fleet is None:
        raise SettingsError(
            f'{settings.file} has no [fleet] table. Add one, with at least prefix = "my-team", '
            "or name another file in SUPERVISOR_CONFIG."
        )
    origin, token = credentials.api_origin(), credentials.api_token()
    secure = origin.startswith("https:")  # An outbound proxy must not see the token in the clear.
    async with (
        httpx.AsyncClient(verify=secure, trust_env=secure) as to_fly,
        httpx.AsyncClient() as to_agents,
    ):
        yield Fleet(settings.fleet, MachinesApi(to_fly, origin, token), to_agents)


def describe(agent: Agent, machine: Machine | None, expected_image: str | None = None) -> Json:
    """An agent as the commands print it, with a note if it runs another image than expected."""
    result = {
        "name": agent.name,
        "app": agent.app,
        "url": agent.url,
        "state": machine.state if machine else "incomplete",
        "machine": machine and machine.id,
        "region": machine and machine.region,
        "image": machine and machine.image,
    }
    if expected_image and result["image"] != expected_image:
        cure = f"supervisor fleet update {agent.name} --image {expected_image}"
        result["note"] = f"It keeps its image, {result['image']}. To change that: {cure}"
    return result
