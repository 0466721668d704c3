"""Rolling an image through the fleet: first one agent alone, and then a few at a time."""

import contextlib
from dataclasses import dataclass
from functools import partial

from supervisor.fleet import health, power
from supervisor.fleet.agent_token import has_our_token, require_our_token
from supervisor.fleet.api import exactly_once
from supervisor.fleet.batch import Batch, Report, few_at_a_time
from supervisor.fleet.errors import FleetError, MachineDestroyed, PassedOver
from supervisor.fleet.fleet import Fleet, describe
from supervisor.fleet.identity import Agent
from supervisor.fleet.machine_config import REVISION, SECRET_NAMES, UNCONFIRMED, Release
from supervisor.fleet.shapes import Machine, SecretsVersion
from supervisor.runtime.types import Json

AT_ONCE = 4


@dataclass(frozen=True)
class Rollout:
    """One run of `update`. Without an `image`, each agent keeps its own.

    `work_seconds` is how long to wait for each agent's work. With None, the work is cut off.
    """

    fleet: Fleet
    image: str | None
    work_seconds: float | None
    rekey: bool = False

    async def run(self, agents: dict[str, Agent], batch: Batch) -> None:
        """Update the agents, and begin no other once one has failed."""

        async def job(name: str, report: Report) -> Json:
            return await self._update(agents[name], report)

        # An agent that an earlier run left unhealthy must be healthy before any other is touched.
        suspects = await self._unconfirmed(list(agents.values()))
        waiting = iter(sorted(agents, key=lambda name: name not in suspects))
        is_proven = False  # Whether one agent has come up healthy on the new release.
        while (suspects or not is_proven) and not batch.failed and (name := next(waiting, None)):
            await batch.run([name], job)
            is_proven = is_proven or batch.results[name].get("updated", False)
            suspects.discard(name)
        await batch.run(waiting, job, AT_ONCE, halt=True)

    async def _unconfirmed(self, agents: list[Agent]) -> set[str]:
        """The names of those that an earlier run changed, but did not see healthy."""
        names = set()

        async def look(agent: Agent) -> None:
            try:
                if UNCONFIRMED in (await self.fleet.require_machine(agent)).metadata:
                    names.add(agent.name)
            except MachineDestroyed:  # The mark has gone with the Machine.
                names.add(agent.name)
            except FleetError:
                pass  # Its own update will report the error.

        await few_at_a_time(agents, look)
        return names

    async def _update(self, agent: Agent, report: Report) -> Json:
        fleet = self.fleet
        machine = await fleet.require_machine(agent)
        if machine.config is None:
            raise PassedOver("Fly cannot reach the host of its Machine. Run this again later.")
        if not self.rekey:
            require_our_token(agent, machine)
        release = fleet.release(agent, self.image or machine.config["image"])
        expected_image = self.image or fleet.settings.image
        if not _has_release(machine, release):
            await self._wait_for_work(agent, machine, report)
            machine = await self._replace(agent, machine, release, report)
        elif UNCONFIRMED not in machine.metadata:
            return {**describe(agent, machine, expected_image), "updated": False}
        machine = await power.start(fleet, agent, machine, report)
        await health.wait_until_ready(fleet, agent, report)
        if machine.metadata.get(UNCONFIRMED) == "stopped":
            with contextlib.suppress(health.NoAnswer):  # It will then stop by itself when idle.
                if not await health.work_of(fleet, agent):
                    machine = await power.stop(fleet, agent, machine, report)
        await fleet.api.delete(f"{agent.path}/machines/{machine.id}/metadata/{UNCONFIRMED}")
        return {**describe(agent, machine, expected_image), "updated": True}

    async def _wait_for_work(self, agent: Agent, machine: Machine, report: Report) -> None:
        # An agent that does not have our token cannot be asked.
        can_ask = machine.state not in power.AT_REST and has_our_token(agent, machine)
        if self.work_seconds is None or not can_ask:
            return
        try:
            await health.wait_until_idle(self.fleet, agent, self.work_seconds, report)
        except health.NoAnswer as error:
            # One that the last update broke is not worth waiting for, and this may be its cure.
            if UNCONFIRMED not in machine.metadata:
                cure = "So it may have running work. To update it all the same, use --force."
                raise PassedOver(f"{error} {cure}") from None

    async def _replace(
        self, agent: Agent, old: Machine, release: Release, report: Report
    ) -> Machine:
        report("replacing the Machine's image and secrets")
        api = self.fleet.api
        before = dict.fromkeys(filter(None, old.metadata.get(SECRET_NAMES, "").split(",")))
        values = {**before, **release.secrets}  # A name that is left with None is deleted.
        stored = await api.post(SecretsVersion, f"{agent.path}/secrets", {"values": values})
        config = release.updated_config(old.config or {})
        was_stopped = old.state in (*power.AT_REST, "stopping")
        config["metadata"].setdefault(UNCONFIRMED, "stopped" if was_stopped else "started")
        body = {
            "config": config,
            "current_version": old.version,
            "min_secrets_version": stored.version,
        }

        async def look() -> Machine | None:
            machine = await self.fleet.require_machine(agent)
            return machine if _has_release(machine, release) else None

        replace = partial(api.post, Machine, f"{agent.path}/machines/{old.id}", body, repeat=False)
        new = await exactly_once(replace, look)
        # The old version may still be answering, so `started` is not taken on trust.
        return new.model_copy(update={"state": "replacing"}) if new.state == "started" else new


def _has_release(machine: Machine, release: Release) -> bool:
    is_current = machine.metadata.get(REVISION) == release.metadata[REVISION]
    return is_current and machine.image == release.image
