"""What is launched for each kind of agent."""

import dataclasses
import json

from supervisor.runtime.launch import Launch, bundled_launch
from supervisor.settings.launches import plan_launch
from supervisor.settings.model import Settings

_MODULES = {"demo": "demo", "command": "command", "acp": "acp_agent"}
_OPTIONS = {"command", "concurrency", "queue", "output_limit", "permissions"}


def plan_agent(settings: Settings) -> Launch:
    """All kinds but `mcp` are a bundled program, which speaks MCP on their behalf."""
    agent, folder = settings.agent, settings.agent_data_dir
    launch = plan_launch("agent", agent, folder)
    if agent.kind == "mcp":
        return launch
    options = json.dumps({**agent.model_dump(include=_OPTIONS), "data_dir": str(folder)})
    bundled = bundled_launch(_MODULES[agent.kind], *([options] if agent.command else []))
    return dataclasses.replace(launch, command=bundled.command)
