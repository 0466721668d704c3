"""Answer one request after the other. The only argument is a JSON object that says where.

This starts as the supervisor's user, because the agent's may be unable to read our Python. It
imports all that it needs, and becomes the agent's user before it looks at the workspace.
"""

import gc
import json
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from supervisor.features.workspace.messages import WorkspaceError
from supervisor.features.workspace.worker.attribution import Attribution
from supervisor.features.workspace.worker.channel import Channel
from supervisor.features.workspace.worker.files import FileOperations
from supervisor.features.workspace.worker.folder import Folder
from supervisor.features.workspace.worker.git import Git
from supervisor.features.workspace.worker.history import HistoryOperations
from supervisor.features.workspace.worker.record import Recorder
from supervisor.features.workspace.worker.scan import Rules
from supervisor.names import GIT_SETTINGS
from supervisor.runtime.types import Json
from supervisor.runtime.users import become


def main(plan: Json) -> None:
    become(plan["identity"])
    signal.signal(signal.SIGTERM, _leave)
    gc.set_threshold(200_000)  # A scan makes many tuples and no cycles.
    channel = Channel(sys.stdin.buffer, sys.stdout.buffer)
    operations = _operations(plan, channel)
    while True:
        request = channel.request()
        try:
            channel.reply(operations[request.pop("operation")](**request))
        except WorkspaceError as error:
            channel.reply({"error": str(error), "code": error.code})
        except OSError as error:
            channel.reply({"error": f"{error}.", "code": "workspace_failed"})


def _operations(plan: Json, channel: Channel) -> dict[str, Callable[..., Json]]:
    folder = Folder(plan["root"], plan["hidden"])
    env = plan["env"] | {name: os.environ[name] for name in os.environ.keys() & {GIT_SETTINGS}}
    git = Git(Path(plan["repository"]), folder.root, env)
    files = FileOperations(folder, git, channel)
    recorder = Recorder(folder, git, Rules(**plan["rules"]))
    history = HistoryOperations(folder, git, channel)
    operations: list[Callable[..., Json]] = [
        *(files.describe, files.list, files.search, files.read),
        *(files.write, files.make_folder, files.delete),
        *(recorder.record, recorder.prune, Attribution(folder, git, recorder).advance),
        *(history.diff, history.plan, history.restore),
    ]
    return {operation.__name__: operation for operation in operations}


def _leave(signum: int, frame: object) -> None:
    """Unwind, so that a half-written file is removed. If that has begun, let it finish."""
    if not isinstance(sys.exception(), SystemExit):
        raise SystemExit


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
