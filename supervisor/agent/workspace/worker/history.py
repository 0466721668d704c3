"""The requests that are about two snapshots: their diff, and going from one to the other."""

from supervisor.agent.workspace.messages import WorkspaceError, name_some
from supervisor.agent.workspace.worker.channel import Channel
from supervisor.agent.workspace.worker.compare import Comparison
from supervisor.agent.workspace.worker.folder import Folder
from supervisor.agent.workspace.worker.git import Git
from supervisor.agent.workspace.worker.patch import PATCH_MB, make_patch
from supervisor.agent.workspace.worker.restore import Restoration
from supervisor.runtime.types import Json


class HistoryOperations:
    def __init__(self, folder: Folder, git: Git, channel: Channel) -> None:
        self._folder = folder
        self._git = git
        self._channel = channel

    def diff(self, old: str, new: str) -> Json:
        """Reply with the summary, and then send the patch."""
        comparison = self._compare(old, new)
        summary = comparison.summary()
        patch, missing = make_patch(self._git, comparison)
        if missing:
            note = f"A patch holds {PATCH_MB} MB, so this one lacks {name_some(missing)}."
            summary |= {"truncated": True, "notes": [*summary["notes"], note]}
        self._channel.reply(summary)
        self._channel.send_content([patch])
        return {}

    def check(self, old: str, new: str) -> Json:
        """Whether the workspace can go from `old` to `new`, and what that would change."""
        comparison = self._compare(old, new).for_undo()
        Restoration(self._folder, self._git, comparison).check()
        notes = self._compare(new, old).summary()["notes"]
        return {"files": comparison.summary()["files"], "notes": notes}

    def restore(self, old: str, new: str) -> Json:
        """Go from `old` to `new`. If this fails, it has changed nothing."""
        comparison = self._compare(old, new).for_undo()
        restoration = Restoration(self._folder, self._git, comparison)
        try:
            restoration.stage()
        except (WorkspaceError, OSError):
            restoration.discard()
            raise
        left = restoration.commit()
        if not left:
            return {"notes": []}
        restoration.discard()
        return {"notes": [f"Left alone, as changed meanwhile or not writable: {name_some(left)}."]}

    def _compare(self, old: str, new: str) -> Comparison:
        return Comparison(self._git, old, new, self._folder.hidden)
