"""A workspace with its snapshots, and ways to look at it."""

import contextlib
import itertools
import os
import stat
import subprocess
from pathlib import Path
from types import SimpleNamespace

import psutil

from supervisor.features.workspace.layout import plan_layout
from supervisor.features.workspace.snapshots import Snapshots
from supervisor.journal.events import Origin
from supervisor.runtime.sandbox import Sandboxes
from supervisor.settings.model import Settings
from supervisor.settings.workspace import WorkspaceSettings

SHELL_AGENT = '[agent]\nkind = "command"\ncommand = ["sh", "-ec", "{input}"]\n'

_IDS = itertools.count(1)


class Project:
    def __init__(self, folder, name="work", env=None, file=None, **settings):
        self.root = folder / name
        self.root.mkdir(parents=True, exist_ok=True)
        self.warnings, self.notices = {}, []
        agent = {"command": ["-"], "cwd": self.root, "env": {"HOME": str(folder), **(env or {})}}
        self.layout = plan_layout(
            Settings(state_dir=folder / "state", file=file, agent=agent), Sandboxes()
        )
        self.snapshots = Snapshots(
            self.layout, WorkspaceSettings(**settings), folder / "state", self.warnings.__setitem__
        )

    def sh(self, script):
        subprocess.run(["sh", "-ec", script], cwd=self.root, check=True)

    @contextlib.asynccontextmanager
    async def task(self, conversation="main", *, number=None, is_one_command=False):
        """An ACP agent's task, whose tool calls its `watcher` is to be told of."""
        number = next(_IDS) if number is None else number
        run = SimpleNamespace(
            number=number,
            ident=str(number),
            origin=Origin(conversation, number),
            record=lambda kind, data: self.notices.append(data["text"]),
        )
        async with self.snapshots.around(run, is_one_command=is_one_command):
            yield run

    @contextlib.asynccontextmanager
    async def interaction(self, number=None):
        async with self.task(number=number, is_one_command=True) as run:
            yield run.ident

    async def run(self, script):
        """An interaction that runs a script. Returns its id."""
        async with self.interaction() as ident:
            self.sh(script)
        return ident

    async def diff(self, ident=None):
        return await self.snapshots.diff(ident)

    async def undo(self, ident, *excepted):
        return await self.snapshots.undo(ident, "owner", excepted)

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
            if "supervisor.features.workspace.worker" in child.cmdline():
                found.append(child)
    return found


def interact(supervisor, script):
    """Have the shell agent run a script. Returns the interaction's id."""
    ident = supervisor.call("interaction_start", input=script)["interactionId"]
    supervisor.call("interaction_await", interactionId=ident)
    return ident
