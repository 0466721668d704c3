"""What to run, where, and with which environment."""

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

from supervisor.runtime import environment
from supervisor.runtime.users import User

_CREDENTIAL = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH(?!OR_)|_PAT$", re.IGNORECASE)
_SHORTEST_SECRET = 8  # hiding a shorter value would garble ordinary words


@dataclass(frozen=True)
class Launch:
    name: str  # for the log and for errors
    command: tuple[str, ...]
    cwd: Path | None = None
    user: User | None = None
    env: dict[str, str] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    @property
    def credentials(self) -> list[str]:
        """The values in its environment that, going by their names, must not reach an agent."""
        named = (value for name, value in self.env.items() if _CREDENTIAL.search(name))
        return [value for value in named if len(value) >= _SHORTEST_SECRET]

    def redact(self, text: str) -> str:
        """Hide the secrets that the child was given from text that it printed."""
        for secret in (*self.secrets, *self.credentials):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[redacted]")
        return text


def bundled_launch(name: str, *arguments: str) -> Launch:
    # The flags keep the agent's PYTHONPATH and working folder from standing in for our modules.
    command = (sys.executable, "-E", "-P", "-m", f"supervisor.bundled.{name}", *arguments)
    return Launch(name, command, env=environment.inherited())
