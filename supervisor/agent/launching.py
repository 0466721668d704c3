"""What is launched for each kind of agent and for a preset, and what a preset still lacks."""

import asyncio
import contextlib
import dataclasses
import os
import re
import shutil
from pathlib import Path

from supervisor.agent.presets import PRESETS, Preset, preset_of
from supervisor.runtime import environment
from supervisor.runtime.keepalive import CannotStart
from supervisor.runtime.launch import Launch, bundled_command
from supervisor.runtime.process import SpawnFailed, spawn
from supervisor.settings.launches import plan_launch
from supervisor.settings.model import AgentSettings, Settings

_NODE_SECONDS = 10.0
_GET_NODE = "Install it from https://nodejs.org, or with your package manager."


def known_agent(agent: AgentSettings) -> Preset | None:
    """The preset that is named, or else the one whose agent the command runs."""
    if agent.preset:
        return PRESETS.get(agent.preset)  # The demo is no real agent, and has no row.
    return preset_of(agent.command) if agent.kind == "acp" else None


def plan_agent(settings: Settings) -> Launch:
    """What is the same for every launch."""
    agent = settings.agent
    launch = plan_launch("agent", agent, settings.agent_data_dir)
    if agent.kind == "demo":
        return dataclasses.replace(launch, command=bundled_command("demo"))
    if agent.preset == "demo":
        return dataclasses.replace(launch, command=launch.command or bundled_command("demo_acp"))
    if agent.preset:
        preset = PRESETS[agent.preset]
        names = [*preset.key_variables, preset.base_url_variable, *preset.other_variables]
        handed_on = {name: value for name in names if (value := environment.variable(name))}
        return dataclasses.replace(launch, env=handed_on | launch.env)
    return launch


def complete_launch(agent: AgentSettings, launch: Launch) -> Launch:
    """Add what is known of the agent, if it is to ask. Blocks, and raises `CannotStart`."""
    preset = known_agent(agent)
    if preset is None or not agent.must_ask:
        return launch
    added = preset.environment(launch.env, deny=agent.permissions == "deny")
    command = launch.command or _command_of(preset, launch.env["PATH"])
    return dataclasses.replace(launch, command=command, env=launch.env | added)


async def unmet_needs(agent: AgentSettings, launch: Launch) -> list[str]:
    """What a known agent seems to lack, each with its cure. It is started all the same."""
    if (preset := known_agent(agent)) is None:
        return []
    needs = []
    if not await asyncio.to_thread(_has_key_or_login, preset, launch):
        handed = "" if agent.preset else " Name the variable in [agent] pass_env."
        needs.append(f"{preset.title} has no key and no login. {preset.login_cure}{handed}")
    if (major := await _node_version(launch)) and major < preset.minimum_node:
        wanted = f"{preset.title} needs Node.js {preset.minimum_node} or newer"
        needs.append(f"{wanted}, and the one on PATH is {major}. {_GET_NODE}")
    return needs


def _command_of(preset: Preset, path: str) -> tuple[str, ...]:
    if shutil.which(preset.program, path=path):
        return preset.command
    if shutil.which("npx", path=path):
        return preset.npx_command
    raise CannotStart(
        f"{preset.title} needs Node.js {preset.minimum_node} or newer: neither {preset.program} "
        f"nor npx is on PATH. {_GET_NODE}"
    )


def _has_key_or_login(preset: Preset, launch: Launch) -> bool:
    home = Path(launch.env.get("HOME", "/nonexistent"))
    has_key = any(launch.env.get(name) for name in preset.key_variables)
    return has_key or any(os.path.lexists(home / file) for file in preset.login_files)


async def _node_version(launch: Launch) -> int | None:
    asking = dataclasses.replace(launch, command=("node", "--version"))
    with contextlib.suppress(SpawnFailed, TimeoutError):
        async with asyncio.timeout(_NODE_SECONDS), spawn(asking, stdin=False) as node:
            if found := re.match(rb"v(\d{1,4})\.", await node.stdout.read()):
                return int(found[1])
    return None
