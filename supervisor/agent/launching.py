"""What is launched for each kind of agent and for a preset, and what a preset still lacks."""

import asyncio
import contextlib
import dataclasses
import os
import re
import shutil
import sys
from pathlib import Path

from supervisor.agent.presets import PRESETS, Preset, plain_preset_of, preset_of
from supervisor.runtime import environment
from supervisor.runtime.keepalive import CannotStart
from supervisor.runtime.launch import Launch, bundled_command
from supervisor.runtime.process import SpawnFailed, spawn
from supervisor.settings.launches import plan_launch
from supervisor.settings.model import AgentSettings, Settings

_ASKING_SECONDS = 10.0
_GET_NODE = "Install it from https://nodejs.org, or with your package manager."


def known_agent(agent: AgentSettings) -> Preset | None:
    """The preset that is named, or else the one whose agent the command runs."""
    if agent.preset:
        return PRESETS.get(agent.preset)  # The demo is no real agent, and has no row.
    return preset_of(agent.command) if agent.kind == "acp" else None


def plain_agent(agent: AgentSettings) -> Preset | None:
    """The preset whose agent runs as a plain command, in which form it can ask nobody."""
    return plain_preset_of(agent.command) if agent.kind == "command" else None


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
    deny = agent.permissions == "deny"
    added = preset.environment(launch.env, deny=deny)
    command = launch.command or _command_of(preset, launch.env["PATH"])
    command = preset.denying(command) if deny else command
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
            needs.append(_wants_node(preset, "there is none on PATH"))
        elif int(version[1]) < preset.minimum_node:
            needs.append(_wants_node(preset, f"the one on PATH is {version[1]}"))
    if agent.kind == "acp" and agent.must_ask:
        needs += (
            f"{name} is not a JSON object, so the settings that {preset.title} needs cannot be "
            "added to it. Make it plain JSON, with no comments."
            for name in preset.unreadable_settings(launch.env)
        )
    return needs


def unattended_warning(agent: AgentSettings) -> str | None:
    """A warning if a coding agent runs as a plain command. An ACP agent's driver has its own."""
    if (preset := plain_agent(agent)) is None:
        return None
    return (
        f"The agent may act without asking: as a plain command, {preset.title} does all that its "
        f'arguments and settings allow. With preset = "{preset.name}" it asks you.'
    )


def _command_of(preset: Preset, path: str) -> tuple[str, ...]:
    if shutil.which(preset.program, path=path):
        return preset.command
    if shutil.which("npx", path=path):
        return preset.npx_command
    raise CannotStart(_wants_node(preset, f"neither {preset.program} nor npx is on PATH"))


def _wants_node(preset: Preset, found: str) -> str:
    return f"{preset.title} needs Node.js {preset.minimum_node} or newer, and {found}. {_GET_NODE}"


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
