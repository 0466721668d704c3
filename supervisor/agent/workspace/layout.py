"""Where the workspace is, whose it is, and what in it is the supervisor's own."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from supervisor.runtime.errors import SettingsError
from supervisor.runtime.launch import Launch
from supervisor.runtime.users import User
from supervisor.settings.model import Settings

# The agent's data folder may be the workspace itself. Then only these are left out of it.
_IN_THE_DATA_FOLDER = (
    "snapshots.git",
    *(f"interactions.sqlite3{end}" for end in ("", "-wal", "-shm")),
)


class Layout(NamedTuple):
    root: Path
    user: User | None
    env: dict[str, str]  # This is for git.
    repository: Path
    hidden: tuple[Path, ...]


def plan_layout(settings: Settings, agent: Launch) -> Layout:
    """Raises `SettingsError` if the state cannot be kept out of the workspace."""
    root = (agent.cwd or Path()).absolute()
    if settings.workspace and os.path.realpath(root) == os.path.realpath(settings.state_dir):
        raise SettingsError(
            f"state_dir is the workspace, {root}, so files, diffs and undo would reach the state. "
            "Give state_dir or [agent] cwd another folder."
        )
    data = settings.agent_data_dir.absolute()
    own = [settings.state_dir, data, *(data / name for name in _IN_THE_DATA_FOLDER)]
    own += filter(None, [settings.file, _log_file()])
    return Layout(
        root=root,
        user=agent.user,
        env={name: agent.env[name] for name in ("PATH", "HOME") if name in agent.env},
        repository=data / "snapshots.git",
        hidden=tuple(path.absolute() for path in own),
    )


def _log_file() -> Path | None:
    """A log in the workspace would be in every diff, and would stand in the way of every undo."""
    with contextlib.suppress(OSError):
        if (file := Path("/proc/self/fd/2").readlink()).is_file():
            return file
    return None
