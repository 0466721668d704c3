"""Git in one work tree, with no hook, and with nothing that could change what a commit shows."""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, NamedTuple

from supervisor.runtime.errors import SupervisorError

GITLINK = "160000"
ABSENT = "000000"

_SETTINGS = (
    *("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.commitGraph=false"),
    *("core.splitIndex=false", "core.safecrlf=false", "gc.auto=0", "maintenance.auto=false"),
    *("advice.graftFileDeprecated=false", "submodule.recurse=false"),
)
OPTIONS = [word for setting in _SETTINGS for word in ("-c", setting)]
VARIABLES = {
    **dict.fromkeys(("GIT_NO_REPLACE_OBJECTS", "GIT_NO_LAZY_FETCH"), "1"),
    **dict.fromkeys(("GIT_OPTIONAL_LOCKS", "GIT_TERMINAL_PROMPT"), "0"),
    "GIT_GRAFT_FILE": os.devnull,
    "LC_ALL": "C",
}
# The mirror may be another user's, which git holds for a trap unless it is told.
UPLOAD_PACK = "git -c 'safe.directory=*' upload-pack"
NOT_INSTALLED = "git is not installed. Install it, or give `checkout: false`."

_UNDER_WAY = {
    "MERGE_HEAD": "a merge",
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}


class GitFailed(SupervisorError):
    def __init__(self, said: bytes) -> None:
        self.said = " ".join(said.decode(errors="replace").split())[-600:].rstrip(".")
        is_full = re.search("No space left|quota exceeded|unable to write|write error", self.said)
        cure = " The disk seems to be full. Free some room, and try again." if is_full else ""
        super().__init__(f"git failed: {self.said or 'it gave no reason'}.{cure}")


class Edit(NamedTuple):
    """What differs at one path between two trees."""

    old_mode: str
    new_mode: str
    old: str
    new: str
    path: str

    @property
    def status(self) -> str:
        return {self.old_mode: "added", self.new_mode: "deleted"}.get(ABSENT, "modified")


class Git:
    def __init__(self, top: Path, env: Mapping[str, str] | None = None) -> None:
        self.top = top
        self._env = {**os.environ, **VARIABLES, **(env or {})}
        self._env["GIT_CEILING_DIRECTORIES"] = str(top.parent)

    def with_variables(self, **more: str) -> "Git":
        return Git(self.top, self._env | more)

    def as_author(self, name: str, email: str) -> "Git":
        roles = ("AUTHOR", "COMMITTER")
        names = {f"GIT_{role}_NAME": name for role in roles}
        return self.with_variables(**names, **{f"GIT_{role}_EMAIL": email for role in roles})

    @contextlib.contextmanager
    def with_draft_index(self) -> Iterator[tuple["Git", Path]]:
        with tempfile.TemporaryDirectory(prefix="supervisor-") as folder:
            yield self.with_variables(GIT_INDEX_FILE=f"{folder}/index"), Path(folder, "index")

    def attempt(self, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command = ["git", *OPTIONS, *arguments]
        return subprocess.run(
            command, input=stdin, capture_output=True, cwd=self.top, env=self._env
        )

    def run(self, *arguments: str, stdin: bytes = b"") -> str:
        if (done := self.attempt(*arguments, stdin=stdin)).returncode:
            raise GitFailed(done.stderr or done.stdout)
        return os.fsdecode(done.stdout).removesuffix("\n")

    def ask(self, *arguments: str) -> str | None:
        """What it prints, or None if it says no."""
        done = self.attempt(*arguments)
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def names(self, *arguments: str, stdin: bytes = b"") -> list[str]:
        """For a command with -z."""
        return self.run(*arguments, stdin=stdin).split("\0")[:-1]

    @contextlib.contextmanager
    def stream(self, *arguments: str) -> Iterator[IO[bytes]]:
        with subprocess.Popen(
            ["git", *OPTIONS, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self.top,
            env=self._env,
        ) as process:
            assert process.stdout is not None
            yield process.stdout
        if process.returncode:
            raise GitFailed(b"a file of the diff cannot be read")

    def become(self, *arguments: str) -> None:
        """Replace this process."""
        os.chdir(self.top)
        os.execvpe("git", ["git", *OPTIONS, *arguments], self._env)

    def commit_of(self, name: str) -> str | None:
        return self.ask(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"
        )

    def branch(self) -> str | None:
        """The one that HEAD is on."""
        ref = self.ask("symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    def contains(self, newer: str, older: str) -> bool:
        return self.ask("merge-base", "--is-ancestor", older, newer) is not None

    def path_of(self, name: str) -> Path:
        """A file in what is usually .git."""
        return self.top / self.run("rev-parse", "--git-path", name)

    def under_way(self) -> str | None:
        folder = Path(self.run("rev-parse", "--absolute-git-dir"))
        return next((what for name, what in _UNDER_WAY.items() if (folder / name).exists()), None)

    def edits(self, old: str, new: str) -> list[Edit]:
        fields = self.names("diff-tree", "-r", "-z", "--no-renames", old, new)
        pairs = zip(fields[::2], fields[1::2], strict=True)
        return [Edit._make([*head[1:].split()[:4], path]) for head, path in pairs]


def with_nuls(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\0" for line in lines))


def as_lines(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))


def free_name(wanted: str, taken: Iterable[str]) -> str:
    """A branch's name that none of `taken` stands in the way of, even on a disk without case."""
    known = {name.casefold() for name in taken}
    if wanted.partition("/")[0].casefold() in known:  # A branch cannot be a folder too.
        wanted = wanted.replace("/", "-")
    known |= {name[:at] for name in known for at, letter in enumerate(name) if letter == "/"}
    names = (wanted, *(f"{wanted}-{number}" for number in range(2, len(known) + 3)))
    return next(name for name in names if name.casefold() not in known)
