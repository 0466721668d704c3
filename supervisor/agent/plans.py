"""What is launched for each kind of agent and for a preset, and what a preset still lacks."""

import asyncio
import contextlib
import dataclasses
import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple, get_args

from supervisor.agent.own_settings import own_addresses, read_codex
from supervisor.agent.presets import OWN_PROVIDER, PRESETS, Preset, plain_preset_of, preset_of
from supervisor.runtime import environment
from supervisor.runtime.launch import Launch, bundled_command
from supervisor.runtime.process import SpawnFailed, spawn
from supervisor.settings.launches import plan_launch
from supervisor.settings.model import AgentSettings, PresetName, Settings

_ASKING_SECONDS = 10.0


def known_agent(agent: AgentSettings) -> Preset | None:
    """The preset that is named, or else the one whose agent the command runs."""
    if agent.preset:
        return PRESETS.get(agent.preset)  # The demo is no real agent, and has no row.
    return preset_of(agent.command) if agent.kind == "acp" else None


def plain_agent(agent: AgentSettings) -> Preset | None:
    """The preset whose agent runs as a plain command, in which form it can ask nobody."""
    return plain_preset_of(agent.command) if agent.kind == "command" else None


class Plan(NamedTuple):
    """An agent that a conversation can have, and what is the same for each of its launches."""

    name: str  # Its preset's, if it is a known agent, and else its kind.
    settings: AgentSettings
    launch: Launch
    preset: Preset | None


def plan_agents(settings: Settings) -> list[Plan]:
    """The agent of the settings. If that is a preset, the other presets follow it."""
    own = settings.agent
    names = [name for name in get_args(PresetName) if own.preset not in (None, name)]
    others = (
        own.model_copy(update={"preset": n, "command": (), "auth_method": None}) for n in names
    )
    return [
        Plan(
            agent.preset or (known.name if known else agent.kind),
            agent,
            _launch_of(agent, settings.agent_data_dir),
            known,
        )
        for agent in (own, *others)
        for known in [known_agent(agent)]
    ]


def _launch_of(agent: AgentSettings, home: Path) -> Launch:
    launch = plan_launch("agent", agent, home)
    if agent.kind == "demo":
        return dataclasses.replace(launch, command=bundled_command("demo"))
    if agent.preset == "demo":
        return dataclasses.replace(launch, command=launch.command or bundled_command("demo_acp"))
    if agent.preset:
        preset = PRESETS[agent.preset]
        names = [*preset.key_variables, preset.base_url_variable, *preset.other_variables]
        names += () if launch.user else preset.settings_variables
        launch = _handing_on(launch, names)
        if preset.name == "codex" and not launch.user:  # With a user, the file is the agent's.
            wanted = [n for n in read_codex(launch.env).variables if n != "SUPERVISOR_TOKEN"]
            secrets = (*launch.secrets, *environment.variables(wanted).values())
            launch = dataclasses.replace(_handing_on(launch, wanted), secrets=secrets)
        if not launch.user and (addresses := own_addresses(preset.name, launch.env)):
            launch = dataclasses.replace(launch, env=launch.env | {OWN_PROVIDER: addresses})
    return launch


def _handing_on(launch: Launch, names: list[str]) -> Launch:
    handed_on = {name: value for name in names if (value := environment.variable(name))}
    return dataclasses.replace(launch, env=handed_on | launch.env)


def complete_launch(plan: Plan, launch: Launch) -> Launch:
    """Add what is known of the agent, if it is to ask. It blocks."""
    agent, preset = plan.settings, plan.preset
    if preset is None or not agent.force_ask_mode:
        return launch
    deny = agent.permissions == "deny"
    added = preset.environment(launch.env, deny=deny)
    command = preset.denying(launch.command) if deny else launch.command
    return dataclasses.replace(launch, command=command, env=launch.env | added)


async def unmet_needs(agent: AgentSettings, launch: Launch) -> list[str]:
    """What a known agent seems to lack, each with its cure. It is started all the same."""
    if (preset := known_agent(agent) or plain_agent(agent)) is None:
        return []
    needs = []
    if not await can_sign_in(preset, launch):
        needs.append(f"{preset.title} has no key and no login. {_key_cure(preset, agent)}")
    if await asyncio.to_thread(_runs_on_node, launch):
        version = re.match(r"v(\d{1,4})\.", await _output_of(launch, "node", "--version") or "")
        if version is None:
            needs.append(preset.wants_node("there is none on PATH"))
        elif int(version[1]) < preset.minimum_node:
            needs.append(preset.wants_node(f"the one on PATH is {version[1]}"))
    if agent.kind == "acp" and agent.force_ask_mode:
        needs += (
            f"{name} is not a JSON object, so the settings that {preset.title} needs cannot be "
            "added to it. Make it plain JSON, with no comments."
            for name in preset.unreadable_settings(launch.env)
        )
    return needs


def _key_cure(preset: Preset, agent: AgentSettings) -> str:
    if agent.preset:
        return preset.login_cure
    for name in preset.key_variables:
        if environment.variable(name):
            return f'{name} is set, but not handed on. Add pass_env = ["{name}"] to [agent].'
    return f"{preset.login_cure} Name the variable in [agent] pass_env."


async def can_sign_in(preset: Preset, launch: Launch) -> bool:
    """Whether the agent has a key or a login. Nothing is checked with its provider."""
    variables = "|".join([*preset.key_variables, preset.other_sign_ins])
    if any(value and re.fullmatch(variables, name) for name, value in launch.env.items()):
        return True
    if preset.name == "codex" and (await asyncio.to_thread(read_codex, launch.env)).provider:
        return True
    files = [Path(launch.env.get("HOME", "/nonexistent"), file) for file in preset.login_files]
    if await asyncio.to_thread(any, map(os.path.lexists, files)):
        return True
    if sys.platform == "darwin" and preset.keychain_item:
        # This finds the item, and does not read its secret.
        lookup = ("security", "find-generic-password", "-s", preset.keychain_item)
        return await _output_of(launch, *lookup) is not None
    return False


def _runs_on_node(launch: Launch) -> bool:
    """Some agents are native programs, and a hand-written command may name a Node of its own."""
    program = launch.command[0]
    if program in ("node", "npx"):
        return True
    with contextlib.suppress(OSError):
        found = Path(shutil.which(program, path=launch.env["PATH"]) or "/")
        if found.is_file():
            with found.open("rb") as file:
                return re.match(rb"#!\S*/env (-S )?node\b", file.read(100)) is not None
    return False


async def _output_of(launch: Launch, *command: str) -> str | None:
    """The start of what a program prints in the agent's environment, or None if it fails."""
    asking = dataclasses.replace(launch, command=command)
    with contextlib.suppress(SpawnFailed, TimeoutError):
        async with asyncio.timeout(_ASKING_SECONDS), spawn(asking, stdin=False) as process:
            output = await process.stdout.read()
            return None if await process.wait() else output.decode(errors="replace")
    return None
