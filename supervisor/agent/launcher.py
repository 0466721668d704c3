"""What the agent and its programs are started with: the plan, and all that features add to it."""

import asyncio
import dataclasses
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from supervisor.agent.actors import Actor, Actors
from supervisor.agent.attachments import Attachments
from supervisor.agent.conversations import Conversations
from supervisor.agent.plans import Plan, complete_launch, plan_agents
from supervisor.agent.programs import Programs, programs_folder
from supervisor.agent.troubles import Troubles
from supervisor.feature import Base, Feature
from supervisor.journal.events import Origin
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.launch import Launch, is_credential
from supervisor.runtime.sandbox import Occupant, Sandbox
from supervisor.settings.launches import own_secrets, placeholder_keys


class Launcher:
    """Keys are taken out when this is made. A feature can only hand on something in their place."""

    def __init__(self, base: Base, features: Sequence[Feature]) -> None:
        settings = base.settings
        self.plans = {plan.name: plan for plan in plan_agents(settings)}
        self.main = next(iter(self.plans.values()))  # The one that the settings name.
        self.actors = Actors(has_conversations=settings.agent.kind in ("acp", "command"))
        self.conversations = Conversations(base.journal.log, self.main.name)
        self.troubles = Troubles(base.journal.log)
        self.attachments = Attachments(settings)
        self._programs = Programs(programs_folder(settings))
        self._sandboxes = base.sandboxes
        self._checkouts = base.checkouts
        self._is_sandboxed = settings.is_sandboxed
        self._has_sessions = settings.agent.kind == "acp"
        self._placeholders = placeholder_keys(settings)
        self._features = features
        self._events = base.journal.log
        self._ports = base.ports
        self._launches = {
            name: _without(plan.launch, [n for f in features for n in f.withheld(plan.launch.env)])
            for name, plan in self.plans.items()
        }
        agent = self._launches[self.main.name]
        keys = [name for name, value in agent.env.items() if is_credential(name, value)]
        keys += (provider.key_env for provider in settings.providers if provider.key_env)
        self.keyless = _without(agent, keys)
        handed_on = (secret for each in self._launches.values() for secret in each.secrets)
        self._events.hide(self._secret([*own_secrets(settings), *handed_on]))

    def plan_of(self, agent: str) -> Plan:
        if agent not in self.plans:
            raise SupervisorError(
                f"The agent {agent[:100]!r} can be had only beside another preset. Start the "
                "supervisor with --preset, or set [agent] preset."
            )
        return self.plans[agent]

    async def agent(
        self, stack: AsyncExitStack, plan: Plan, origin: Origin
    ) -> tuple[Launch, Actor]:
        """The launch of one of the agent's processes. Raises `CannotStart` or `SpawnFailed`."""
        launch, is_own = self._launches[plan.name], self.actors.has_conversations
        sandbox = await self._sandbox(stack, str(origin.conversation), plan) if is_own else None
        actor = self.actors.new(origin, is_agent=True, sandbox=sandbox)
        env = launch.env | {
            "SUPERVISOR_MCP_SECRET": stack.enter_context(self.actors.admitted(actor))
        }
        if url := sandbox.origin if sandbox else self._ports.origin:
            env["SUPERVISOR_MCP_URL"] = f"{url}/mcp"
        for feature in self._features:
            env |= await feature.equip(actor, plan.launch, stack)
        launch = dataclasses.replace(launch, env=env)
        if plan.preset and not launch.command:
            outside = self._sandboxes.safe_outside(plan.launch) if sandbox else launch
            launch = dataclasses.replace(launch, command=await self._programs.find(plan, outside))
        launch = await asyncio.to_thread(complete_launch, plan, launch)
        stack.enter_context(self._events.hiding(self._secret(launch.credentials)))
        return await self._placed(launch, actor), actor

    async def program(self, stack: AsyncExitStack, conversation: str) -> tuple[Launch, Actor]:
        """A launch like the agent's own, but with no credential. Give it a name and a command."""
        sandbox = await self._sandbox(stack, conversation, None)
        actor = self.actors.new(Origin(conversation), is_agent=False, sandbox=sandbox)
        env = dict(self.keyless.env)
        for feature in self._features:
            env |= await feature.equip(actor, self.keyless, stack)
        return await self._placed(dataclasses.replace(self.keyless, env=env), actor), actor

    def folder_of(self, conversation: str) -> Path:
        checkout = self._checkouts.of(conversation)
        return checkout.folder if checkout else (self.keyless.cwd or Path()).absolute()

    async def _placed(self, launch: Launch, actor: Actor) -> Launch:
        if checkout := self._checkouts.of(actor.conversation):
            launch = await asyncio.to_thread(checkout.adapt, launch)
        return actor.sandbox.adapt(launch) if actor.sandbox else launch

    async def _sandbox(
        self, stack: AsyncExitStack, conversation: str, plan: Plan | None
    ) -> Sandbox | None:
        if self._has_sessions or self._is_sandboxed:
            await asyncio.to_thread(self.attachments.prepare, conversation)
        if not self._is_sandboxed:
            return None
        record = await self.conversations.lookup(conversation)
        plan = plan or self.plans.get(record.agent if record else "", self.main)
        occupant = Occupant(
            conversation,
            plan.name,
            record and record.session,
            plan.launch,
            self._launches[plan.name],
            self.actors.new(Origin(conversation), is_agent=False).origin,
        )
        return await self._sandboxes.enter(stack, self._checkouts.of(conversation), occupant)

    def _secret(self, values: Iterable[str]) -> list[str]:
        return [value for value in values if value not in self._placeholders]


def _without(launch: Launch, names: list[str]) -> Launch:
    """What is taken out is still hidden in the program's output."""
    env = {name: value for name, value in launch.env.items() if name not in names}
    return dataclasses.replace(launch, env=env, secrets=(*launch.secrets, *launch.credentials))
