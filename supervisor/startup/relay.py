"""Making the relays, and giving the agent their addresses and stand-in keys at each launch."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from supervisor.agent.lifecycle import Agent
from supervisor.agent.presets import NO_PROVIDER_TOOLS
from supervisor.gateway.relay.usage import Usage
from supervisor.names import RELAY_PREFIX
from supervisor.runtime.redaction import SHORTEST_SECRET
from supervisor.settings.model import Settings
from supervisor.settings.providers import USUAL_VARIABLES, ProviderSettings

if TYPE_CHECKING:
    from supervisor.discovery.providers.provider import Provider
    from supervisor.gateway.relay.service import Relay

_LAST_COUNT_SECONDS = 2.0
# The relay does not cover these logins. Each has the usual variable that could take its place.
_LOGINS = {"CLAUDE_CODE_OAUTH_TOKEN": "ANTHROPIC_API_KEY", "OPENCODE_API_KEY": "OPENAI_API_KEY"}


class Relays:
    """`settings` must have been through `with_relayed_providers`."""

    def __init__(
        self, settings: Settings, providers: Mapping[str, "Provider"], agent: Agent
    ) -> None:
        relayed = [each for each in settings.providers if each.relay]
        budgets = {each.name: each.tokens_per_day for each in relayed}
        self.usage = Usage(settings.state_dir, budgets, time.time, agent.warn)
        self._providers = providers
        self.by_name = {each.name: self._make_relay(each, settings) for each in relayed}
        self._agent = agent
        self._given = agent.launch.env
        self._withhold_keys()
        agent.add_environment(self._environment)
        agent.add_warnings(self._warnings)

    async def run(self) -> None:
        """Wait until this is cancelled, and then let the calls that were cut off be counted."""
        try:
            await asyncio.Event().wait()
        finally:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.usage.settled(), _LAST_COUNT_SECONDS)
            for relay in self.by_name.values():
                await relay.upstream.close()

    def _make_relay(self, provider: ProviderSettings, settings: Settings) -> "Relay":
        # A supervisor without a relay should not have to load httpx before it answers.
        from supervisor.gateway.relay.service import Relay
        from supervisor.gateway.relay.upstream import Upstream

        return Relay(
            provider,
            Upstream(self._providers[provider.name]),
            self.usage,
            self._running,
            settings.limits,
            guarded=settings.network is not None,
        )

    def _withhold_keys(self) -> None:
        """Services and commands run as the agent's user too, and start from the agent's launch."""
        launch, replaced = self._agent.launch, self._environment("")
        env = {name: value for name, value in launch.env.items() if name not in replaced}
        secrets = (*launch.secrets, *launch.credentials)
        self._agent.launch = dataclasses.replace(launch, env=env, secrets=secrets)

    def _running(self) -> list[int]:
        origins = self._agent.interactions.running() if self._agent.interactions else []
        return [origin.interaction for origin in origins if origin.interaction is not None]

    def _environment(self, origin: str) -> dict[str, str]:
        given = self._given
        covers: dict[str, str] = {}
        variables: dict[str, str] = {}
        for name, relay in self.by_name.items():
            usual, stand_in = USUAL_VARIABLES[relay.settings.kind], relay.new_stand_in()
            # A variable that is passed on, under any name, must not undo the relay.
            if len(key := self._providers[name].key or "") >= SHORTEST_SECRET:
                covers[key] = stand_in
            # The first provider of a kind has the usual names, and each other adds its own.
            suffix = f"_{name.upper().replace('-', '_')}" if usual.base_url in variables else ""
            variables[usual.base_url + suffix] = (
                f"{origin}{RELAY_PREFIX}{name}{usual.version_in_url}"
            )
            variables[usual.keys[0] + suffix] = stand_in
            if not suffix:
                variables |= {other: stand_in for other in usual.keys if other in given}
                if relay.screens and relay.settings.kind == "openai":
                    variables[NO_PROVIDER_TOOLS] = "1"
        covered = {name: _covered(value, covers) for name, value in given.items()}
        return {name: value for name, value in covered.items() if value != given[name]} | variables

    def _warnings(self) -> Iterator[str]:
        for name, relay in self.by_name.items():
            if relay.settings.key_env and not self._providers[name].key:
                yield f"The relay has no key for the provider {name}. Set {relay.settings.key_env}."
        yield from self.usage.warnings()
        launch = self._agent.launch
        for login in filter(launch.env.__contains__, _LOGINS if launch.user else ()):
            yield (
                f"The agent holds {login}, since the relay does not cover a subscription login. "
                f"To keep it from the agent, set {_LOGINS[login]} in its place."
            )


def _covered(value: str, covers: Mapping[str, str]) -> str:
    for key, stand_in in covers.items():
        value = value.replace(key, stand_in)
    return value
