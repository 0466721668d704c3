"""The stress run of sandboxes, checkouts and sleep.

Each conversation has a branch and a sandbox, falls asleep between its tasks, and is then kept,
published or just dropped. At the end, plain git must find every file that an agent wrote.
"""

import subprocess
import threading
import time
from pathlib import Path

from bench.rig import ROOT, Rig, require
from bench.snapshots import GIT
from bench.stress_agent import content_of
from bench.stress_run import SUPERVISOR, Fault, Run
from bench.stress_tasks import Clients, check_log, check_state, report, settled_log, supervising
from supervisor.client import ClientError, ToolError

VICTIMS = ["stress_agent.py", "bwrap", "workspace.worker", "repo.worker", "git -", SUPERVISOR]
SETTINGS = """sleep_after = 1
[sandbox]
read = ["{root}"]
write = ["acts"]
"""
UNSAVED = "The user has not committed this.\n"


class Branches(Clients):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.kept: list[str] = []  # Words, each of which names a file.
        self.published: dict[str, list[str]] = {}  # The same, by branch.
        self.woken = 0

    def branch(self, word: str) -> None:
        with self._noting_a_full_disk():
            opened = self.owner.call("conversation_new", {"title": word, "checkout": True})
        ident, words = opened["conversationId"], [word, word[::-1]]
        named = {"conversationId": ident}
        try:
            self._task(ident, words[0])
            time.sleep(2)
            listed = self.owner.call("conversation_list")["conversations"]
            is_awake = next(each["awake"] for each in listed if each["conversationId"] == ident)
            self._task(ident, words[1])
            self.woken += not is_awake
            if word[3] < "6":
                self.owner.call("conversation_keep", named)
                self.kept += words
            elif word[3] < "b":
                self.published[self.owner.call("conversation_publish", named)["branch"]] = words
        finally:
            self._run.persist(lambda: self.drop(ident))

    def drop(self, ident: str) -> None:
        """It may be tried again, whatever became of the last try."""
        try:
            dropped = self.owner.call("conversation_close", {"conversationId": ident})
        except ToolError:
            closed = self.owner.call("conversation_list", {"closed": True})["conversations"]
            if not any(each["conversationId"] == ident and not each["folder"] for each in closed):
                raise
        else:
            if "folder" in dropped:
                raise ToolError(f"The folder stays: {dropped['notes']}")


def git(folder: Path, *words: str) -> str:
    return subprocess.check_output([*GIT, "-C", folder, *words], text=True)


def make_repository(work: Path, remote: Path) -> None:
    work.mkdir()
    (work / "notes").write_text("committed\n")
    for line in ("init -qb main", "add notes", "commit -qm first", f"clone -q --bare . {remote}"):
        git(work, *line.split())
    git(work, "remote", "add", "origin", str(remote))
    git(work, "config", "user.name", "stress")
    git(work, "config", "user.email", "stress@example.com")
    (work / "notes").write_text(UNSAVED)


def whole_in(repository: Path, *refs: str) -> set[str]:
    """The words whose files are there, with all their content."""
    lines = {line for ref in refs for line in git(repository, "ls-tree", ref).splitlines()}
    return {
        name
        for *_, blob, name in map(str.split, lines)
        if git(repository, "cat-file", "blob", blob).encode() == content_of(name)
    }


def check_git(clients: Branches, work: Path, remote: Path, acts: Path) -> dict[str, bool]:
    written = {file.stem for file in acts.glob("*.written")}
    lost = written - whole_in(work, *git(work, "branch", "--format=%(refname)").split())
    kept, pushed = written & set(clients.kept), clients.published
    unkept = kept - whole_in(work, "HEAD")
    short = [name for name in pushed if (written & set(pushed[name])) - whole_in(remote, name)]
    status = git(work, "status", "--porcelain")
    git(work, "fsck", "--no-dangling")
    return {
        f"{len(lost)} of {len(written):,} files are on no branch": not lost,
        f"{len(unkept)} of {len(kept):,} kept files are not in main": bool(kept and not unkept),
        f"{len(short)} of {len(pushed):,} pushed branches lack a file": bool(pushed and not short),
        f"the user's folder has only their own change: {status!r}": (
            (status, (work / "notes").read_text()) == (" M notes\n", UNSAVED)
        ),
        f"{clients.woken:,} tasks woke their conversation": clients.woken > 0,
    }


def main(seconds: float) -> list[str]:
    """Return the faults."""
    require("git", "bwrap")
    with Rig() as rig:
        run = Run(rig, seconds, (ClientError,))
        make_repository(work := rig.folder / "work", remote := rig.folder / "remote.git")
        with supervising(rig, run, SETTINGS.format(root=ROOT)):
            clients = Branches(run)
            if not clients.owner.get("/status")["agent"]["sandbox"]["enabled"]:
                raise Fault("there is no sandbox")
            threading.Thread(target=clients.follow, daemon=True).start()
            run.go([(clients.branch, 0.05)] * 4, VICTIMS, attendants=[(clients.answer, 0.1)] * 2)
            for each in clients.owner.call("conversation_list")["conversations"][1:]:
                clients.drop(each["conversationId"])  # The answer that named it was lost.
            checks = check_log(clients, settled_log(clients)) | check_state(clients)
            checks |= check_git(clients, work, remote, rig.folder / "acts")
        left = list(rig.folder.glob("*/state-checkouts/**/notes"))
        checks[f"{len(left)} checkouts left on the disk"] = not left
        return report(run, clients, checks)
