"""What each `supervisor fleet` command does. Each gives a result for each agent, by name."""

from collections.abc import Awaitable, Callable, Sequence

from supervisor.fleet import creating, credentials, destroying, health, power
from supervisor.fleet.agent_token import require_our_token
from supervisor.fleet.batch import Batch, Progress, Report, few_at_a_time
from supervisor.fleet.fleet import Fleet, describe
from supervisor.fleet.identity import Agent, app_name
from supervisor.fleet.machine_config import REPOSITORY_TOKEN
from supervisor.fleet.updating import Rollout
from supervisor.runtime.environment import variable
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.types import Json


class Commands:
    """Where `names` is empty, all agents are meant. Settings are checked before Fly is asked."""

    def __init__(self, fleet: Fleet, progress: Progress) -> None:
        self._fleet = fleet
        secrets = filter(None, map(variable, (*fleet.settings.secrets, REPOSITORY_TOKEN)))
        self._batch = Batch(fleet.settings.prefix, progress, secrets)

    async def create(
        self, names: Sequence[str], image: str | None, wait: bool, repository: str | None = None
    ) -> list[Json]:
        fleet = self._fleet
        if not (chosen := image or fleet.settings.image):
            raise SettingsError("Name the agents' image, with --image or as [fleet] image.")
        self._check_secrets()

        async def job(name: str, report: Report) -> Json:
            agent, machine = await creating.create(fleet, name, chosen, repository, report)
            if wait:
                machine = await power.start(fleet, agent, machine, report)
                await health.wait_until_ready(fleet, agent, report)
            return describe(agent, machine, chosen)

        names = self._checked(names)
        self._batch.progress.begin(len(names))
        await self._batch.run(names, job)
        return self._results()

    async def overview(self) -> list[Json]:
        async def job(agent: Agent, report: Report) -> Json:
            return describe(agent, await self._fleet.machine(agent))

        return await self._for_each(await self._select(()), job)

    async def start(self, names: Sequence[str], wait: bool) -> list[Json]:
        fleet = self._fleet
        if wait:
            credentials.owners_token()

        async def job(agent: Agent, report: Report) -> Json:
            machine = await power.start(fleet, agent, await fleet.require_machine(agent), report)
            if wait:
                require_our_token(agent, machine)
                await health.wait_until_ready(fleet, agent, report)
            return describe(agent, machine)

        return await self._for_each(await self._select(names), job)

    async def stop(self, names: Sequence[str]) -> list[Json]:
        async def job(agent: Agent, report: Report) -> Json:
            machine = await self._fleet.machine(agent)
            return describe(
                agent, machine and await power.stop(self._fleet, agent, machine, report)
            )

        return await self._for_each(await self._select(names), job)

    async def update(
        self, names: Sequence[str], image: str | None, work_seconds: float | None, rekey: bool
    ) -> list[Json]:
        self._check_secrets()
        rollout = Rollout(self._fleet, image, work_seconds, rekey)
        agents = await self._select(names)
        self._batch.progress.begin(len(agents))
        await rollout.run(agents, self._batch)
        return self._results()

    async def losses(self, names: Sequence[str]) -> dict[Agent, str]:
        """In words, what `destroy` would take from each of these agents that exists."""
        fleet, losses = self._fleet, {}

        async def look(name: str) -> None:
            if agent := await fleet.find(name):
                losses[agent] = await destroying.loss_of(fleet, agent)

        await few_at_a_time(self._checked(names), look)
        return dict(sorted(losses.items(), key=lambda item: item[0].name))

    async def destroy(self, agents: Sequence[Agent]) -> list[Json]:
        async def job(agent: Agent, report: Report) -> Json:
            await destroying.destroy(self._fleet, agent, report)
            return {"name": agent.name, "app": agent.app, "state": "destroyed"}

        return await self._for_each({agent.name: agent for agent in agents}, job)

    async def _select(self, names: Sequence[str]) -> dict[str, Agent]:
        """A wrong name is refused before any agent is touched."""
        if not names:
            return {agent.name: agent for agent in await self._fleet.agents()}
        found = {}

        async def look(name: str) -> None:
            found[name] = await self._fleet.require(name)

        names = self._checked(names)
        await few_at_a_time(names, look)
        return {name: found[name] for name in names}

    async def _for_each(
        self, agents: dict[str, Agent], job: Callable[[Agent, Report], Awaitable[Json]]
    ) -> list[Json]:
        self._batch.progress.begin(len(agents))
        await self._batch.run(agents, lambda name, report: job(agents[name], report))
        return self._results()

    def _results(self) -> list[Json]:
        return [result for _, result in sorted(self._batch.results.items())]

    def _checked(self, names: Sequence[str]) -> list[str]:
        for name in names:
            app_name(self._fleet.settings.prefix, name)
        return list(dict.fromkeys(names))

    def _check_secrets(self) -> None:
        credentials.secrets_to_hand_on(self._fleet.settings.secrets)
