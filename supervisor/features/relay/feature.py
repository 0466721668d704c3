"""The model relay, through which the agent calls a provider without holding its key."""

import asyncio
import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING

from supervisor.agent.actors import Actor
from supervisor.agent.presets import NO_PROVIDER_TOOLS, OWN_PROVIDER
from supervisor.agent.run import Run
from supervisor.feature import Base, Feature
from supervisor.features.relay.implied import with_relayed_providers
from supervisor.features.relay.usage import Usage
from supervisor.names import RELAY_PREFIX
from supervisor.runtime.launch import Launch
from supervisor.runtime.redaction import SHORTEST_SECRET
from supervisor.settings.providers import USUAL_VARIABLES

if TYPE_CHECKING:
    from supervisor.features.relay.relay import Relay

_LAST_COUNT_SECONDS = 2.0
# The relay does not cover these logins. Each has the usual variable that could take its place.
_LOGINS = {"CLAUDE_CODE_OAUTH_TOKEN": "ANTHROPIC_API_KEY", "OPENCODE_API_KEY": "OPENAI_API_KEY"}


class ModelRelay(Feature):
    api = "supervisor.features.relay.api:declare"
    complete = staticmethod(with_relayed_providers)

    def __init__(self, base: Base) -> None:
        self._base = base
        relayed = [each for each in base.settings.providers if each.relay]
        self.usage = Usage(base, {each.name: each.tokens_per_day for each in relayed})
        self.relays: dict[str, Relay] = {}
        self._logins_handed_on: set[str] = set()
        if relayed:  # They need httpx.
            from supervisor.features.relay.relay import make_relays

            self.relays = make_relays(base.settings, self.usage)

    def withheld(self, env: Mapping[str, str]) -> Collection[str]:
        return self._variables(env, dict.fromkeys(self._relays_for(env), ""), "")

    async def equip(
        self, actor: Actor, planned: Launch, stack: contextlib.AsyncExitStack
    ) -> Mapping[str, str]:
        origin = actor.sandbox.origin if actor.sandbox else self._base.ports.origin
        if not (actor.is_agent and origin):
            return {}
        self._logins_handed_on |= planned.env.keys() & _LOGINS if planned.user else set()
        stand_ins = {
            name: stack.enter_context(self.relays[name].stand_in_for(actor))
            for name in self._relays_for(planned.env)
        }
        return self._variables(planned.env, stand_ins, origin)

    def around(self, run: Run) -> contextlib.AbstractAsyncContextManager[object]:
        if self.relays:
            self._base.journal.actions.note_recording(run.origin, "usage")
        return contextlib.nullcontext()

    def warnings(self) -> Iterator[str]:
        for name, relay in self.relays.items():
            if relay.settings.key_env and not relay.key:
                yield f"The relay has no key for the provider {name}. Set {relay.settings.key_env}."
        yield from self.usage.warnings()
        for login in sorted(self._logins_handed_on):
            yield (
                f"The agent holds {login}, since the relay does not cover a subscription login. "
                f"To keep it from the agent, set {_LOGINS[login]} in its place."
            )

    async def finish(self) -> None:
        """Let the calls that were cut off be counted."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.usage.settled(), _LAST_COUNT_SECONDS)
        for relay in self.relays.values():
            await relay.upstream.close()
        await self._base.journal.actions.flush()

    def close(self) -> None:
        self.usage.close()

    def _relays_for(self, env: Mapping[str, str]) -> list[str]:
        """We do not know what else the user's own provider needs, so it is not relayed unasked."""
        keys = () if OWN_PROVIDER in env else [value.strip() for value in env.values()]
        return [
            name
            for name, relay in self.relays.items()
            if not relay.settings.is_implied or (relay.key and relay.key in keys)
        ]

    def _variables(
        self, given: Mapping[str, str], stand_ins: Mapping[str, str], origin: str
    ) -> dict[str, str]:
        """What to set, or to replace in `given`. `stand_ins` has one for each relay to be used."""
        covered, variables = dict(given), {}
        for name, stand_in in stand_ins.items():
            relay = self.relays[name]
            usual = USUAL_VARIABLES[relay.settings.kind]
            # A variable that is passed on, under any name, must not undo the relay.
            if relay.key and len(relay.key) >= SHORTEST_SECRET and relay.key_is_secret:
                covered = {n: value.replace(relay.key, stand_in) for n, value in covered.items()}
            # The first provider of a kind has the usual names, and each other adds its own.
            suffix = f"_{name.upper().replace('-', '_')}" if usual.base_url in variables else ""
            variables[usual.base_url + suffix] = (
                f"{origin}{RELAY_PREFIX}{name}{usual.version_in_url}"
            )
            variables[usual.keys[0] + suffix] = stand_in
            if not suffix:
                variables |= {other: stand_in for other in usual.keys if other in given}
                if relay.screens and not relay.lets_search and relay.settings.kind == "openai":
                    variables[NO_PROVIDER_TOOLS] = "1"
        return {name: value for name, value in covered.items() if value != given[name]} | variables
