"""Where the workspace is, whose it is, and what in it is the supervisor's own."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from supervisor.project.places import IN_PROJECT, user_folder
from supervisor.runtime import environment
from supervisor.runtime.checkouts import Checkout
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.sandbox import Sandboxes
from supervisor.runtime.users import User
from supervisor.settings.launches import plan_launch
from supervisor.settings.model import Settings

# The agent's data folder may be the workspace itself. Then only these are left out of it.
_IN_THE_DATA_FOLDER = (
    "snapshots.git",
    *(f"interactions.sqlite3{end}" for end in ("", "-wal", "-shm")),
)
_FOR_GIT = ("PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")


class Layout(NamedTuple):
    name: str  # Its changes are stored under this.
    root: Path
    user: User | None
    env: dict[str, str]  # This is for git.
    repository: Path
    hidden: tuple[Path, ...]
    sandboxes: Sandboxes
    checkout: Checkout | None = None

    def of_checkout(self, checkout: Checkout) -> "Layout":
        return self._replace(
            name="checkout",
            root=checkout.folder,
            env=checkout.without_source(self.env),
            repository=checkout.snapshots,
            hidden=(),
            checkout=checkout,
        )


def plan_layout(settings: Settings, sandboxes: Sandboxes) -> Layout:
    """Raises `SettingsError` if the state cannot be kept out of the workspace."""
    agent = plan_launch("agent", settings.agent, settings.agent_data_dir)
    root = (agent.cwd or Path()).absolute()
    if settings.workspace and os.path.realpath(root) == os.path.realpath(settings.state_dir):
        raise SettingsError(
            f"state_dir is the workspace, {root}, so files, diffs and undo would reach the state. "
            "Give state_dir or [agent] cwd another folder."
        )
    data = settings.agent_data_dir.absolute()
    own = [user_folder(), settings.state_dir, data, *(data / name for name in _IN_THE_DATA_FOLDER)]
    own += filter(
        None, [settings.checkouts_dir, settings.attachments_dir, settings.file, _log_file()]
    )
    for_git = (
        _FOR_GIT[:2] if settings.is_sandboxed else _FOR_GIT
    )  # A sandbox brings git's settings.
    own_settings = {} if agent.user else environment.variables(for_git)
    # A project that is moved together with its state keeps its history.
    anchor = Path(IN_PROJECT) if settings.has_default_state_dir else settings.state_dir
    return Layout(
        name=ascii(os.path.relpath(root, anchor))[1:-1],
        root=root,
        user=agent.user,
        env=own_settings | {name: agent.env[name] for name in for_git if name in agent.env},
        repository=data / "snapshots.git",
        hidden=tuple(path.absolute() for path in own),
        sandboxes=sandboxes,
    )


def refuse_home_as_workspace(settings: Settings) -> None:
    """Snapshots of a home folder would copy its keys, and its programs never leave it still."""
    agent, table = settings.agent, settings.workspace
    if not (table and table.snapshots and agent.kind in ("acp", "command")):
        return
    root = os.path.realpath(agent.cwd or (settings.agent_data_dir if agent.user else "."))
    if Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(root):  # noqa: PTH111
        raise SettingsError(
            f"The agent would work in {root}, which holds your whole home folder, and snapshots "
            "would copy all of it, with your keys. Go to a project's folder and start there, or "
            "name one in [agent] cwd."
        )


def _log_file() -> Path | None:
    """A log in the workspace would be in every diff, and would stand in the way of every undo."""
    with contextlib.suppress(OSError):
        if (file := Path("/proc/self/fd/2").readlink()).is_file():
            return file
    return None
