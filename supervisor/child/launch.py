"""What to run, where, and with which environment."""

import os
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

from supervisor.settings import environment
from supervisor.settings.model import ChildSettings

_SHORTEST_SECRET = 8  # hiding a shorter value would garble ordinary words


@dataclass(frozen=True)
class Launch:
    name: str  # for the log and for errors
    command: tuple[str, ...]
    cwd: Path | None = None
    env: dict[str, str] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    def redact(self, text: str) -> str:
        """Hide the secrets that the child was given from text that it printed."""
        for secret in self.secrets:
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[redacted]")
        return text


def plan_launch(name: str, settings: ChildSettings) -> Launch:
    """A child's environment is a short allowlist, plus what its settings name."""
    env = environment.inherited()
    # Programs installed beside the supervisor are found even if its venv is not activated.
    env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    passed = environment.variables(settings.pass_env)
    env |= passed | settings.env
    return Launch(name, settings.command, settings.cwd, env, tuple(passed.values()))
