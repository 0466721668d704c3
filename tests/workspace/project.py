"""A workspace with its snapshots, and ways to look at it."""

import contextlib
import itertools
import os
import stat
import subprocess
from pathlib import Path

import psutil

from supervisor.agent.workspace.layout import plan_layout
from supervisor.agent.workspace.snapshots import Snapshots
from supervisor.runtime.environment import inherited
from supervisor.runtime.launch import Launch
from supervisor.settings.model import Settings
from supervisor.settings.workspace import WorkspaceSettings

SHELL_AGENT = '[agent]\nkind = "command"\ncommand = ["sh", "-ec", "{input}"]\n'

_IDS = itertools.count(1)


class Project:
    def __init__(self, folder, name="work", env=None, file=None, **settings):
        self.root = folder / name
        self.root.mkdir(exist_ok=True)
        self.warnings = {}
        launch = Launch(
            "agent", (), self.root, env={**inherited(), "HOME": str(folder), **(env or {})}
        )
        self.layout = plan_layout(Settings(state_dir=folder / "state", file=file), launch)
        self.snapshots = Snapshots(
            self.layout, WorkspaceSettings(**settings), folder / "state", self.warnings.__setitem__
        )

    def sh(self, script):
        subprocess.run(["sh", "-ec", script], cwd=self.root, check=True)

    @contextlib.asynccontextmanager
    async def interaction(self):
        async with self.snapshots.around(ident := f"i{next(_IDS)}"):
            yield ident

    async def run(self, script):
        """An interaction that runs a script. Returns its id."""
        async with self.interaction() as ident:
            self.sh(script)
        return ident

    async def diff(self, ident=None):
        return await self.snapshots.diff(ident)

    async def undo(self, ident):
        return await self.snapshots.undo(ident, "owner")

    def state(self):
        return state_of(self.root)


def state_of(root):
    """Everything under `root`, each with its mode and its content."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = path.read_bytes() if stat.S_ISREG(mode) else None
            link = os.readlink(path) if stat.S_ISLNK(mode) else None  # noqa: PTH115
            found[str(path.relative_to(root))] = mode, content if link is None else link
    return found


def statuses(result):
    return {file["path"]: file["status"] for file in result["files"]}


def workers_of(process):
    found = []
    for child in process.children():
        with contextlib.suppress(psutil.Error):
            if "supervisor.agent.workspace.worker" in child.cmdline():
                found.append(child)
    return found


def interact(supervisor, script):
    """Have the shell agent run a script. Returns the interaction's id."""
    ident = supervisor.call("interaction_start", input=script)["interactionId"]
    supervisor.call("interaction_await", interactionId=ident)
    return ident
