"""What to run, where, and with which environment."""

import re
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from supervisor.runtime import environment
from supervisor.runtime.redaction import Redactor
from supervisor.runtime.sandbox import Sandbox
from supervisor.runtime.users import User

_CREDENTIAL = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH(?!OR_)|_PAT$", re.IGNORECASE)


@dataclass(frozen=True)
class Launch:
    name: str  # What the log and errors call the child.
    command: tuple[str, ...]
    cwd: Path | None = None
    user: User | None = None
    env: dict[str, str] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)
    sandbox: Sandbox | None = field(default=None, repr=False)

    @property
    def credentials(self) -> list[str]:
        """The values in its environment that are credentials."""
        return [value for name, value in self.env.items() if is_credential(name, value)]

    @cached_property
    def redactor(self) -> Redactor:
        """Hides all that the child was given in confidence, for the log and for errors."""
        return Redactor([*self.secrets, *self.credentials])


def is_credential(name: str, value: str) -> bool:
    """Whether a variable holds a credential, going by its name or the shape of its value."""
    return bool(_CREDENTIAL.search(name)) or "PRIVATE KEY-----" in value


def bundled_command(name: str, *arguments: str) -> tuple[str, ...]:
    """The command that runs a module of `supervisor.bundled`."""
    # The flags keep the agent's PYTHONPATH and working folder from standing in for our modules.
    return (sys.executable, "-E", "-P", "-m", f"supervisor.bundled.{name}", *arguments)


def bundled_launch(name: str, *arguments: str) -> Launch:
    return Launch(name, bundled_command(name, *arguments), env=environment.inherited())
