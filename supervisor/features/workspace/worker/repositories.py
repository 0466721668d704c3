"""What the user's own repositories say: which files git ignores, and where HEAD stands.

They are only read, and no program that their settings name is run.
"""

import contextlib
import hashlib
import os
from pathlib import Path

from supervisor.features.workspace.worker.folder import join, lineage
from supervisor.features.workspace.worker.git import Git, pack_names, unpack_names
from supervisor.features.workspace.worker.signature import signature
from supervisor.features.workspace.worker.snapshot import Head

SETTINGS = ("config", "hooks", "info")  # In .git.


class IgnoreRules:
    """The rules in one repository, whose top may lie above the workspace, or in a plain folder.

    Paths are the workspace's.
    """

    def __init__(self, git: Git, root: Path, top: Path) -> None:
        self.tracked: set[str] = set()  # With the folders above them. Git ignores none of these.
        self.patterns: tuple[bytes, ...] = ()  # All but the .gitignore files in the workspace.
        self._git, self._root, self._top = git, root, top
        self._exclude_file = git.repository / "info" / hashlib.sha256(bytes(top)).hexdigest()[:16]
        self._above = "/".join(root.parts[len(top.parts) :])  # From the top to the workspace.
        self._below = "/".join(top.parts[len(root.parts) :])  # Or the other way.
        self._seen: dict[str, object] = {}
        self._index: Path | None = None
        self._settings = [top / ".git/config", *git.users_settings]
        self._files: list[Path] = []

    def refresh(self) -> None:
        """Read again what may have changed."""
        if self._has_changed("settings", *self._settings):
            self._find_files()
        outer = (self._top / each / ".gitignore" for each in ("", *lineage(self._above)[1:]))
        patterns = tuple(map(_read, (*self._files, *(outer if self._above else ()))))
        if patterns != self.patterns:
            self._exclude_file.write_bytes(b"\n".join(patterns[: len(self._files)]))
            self.patterns = patterns
        if self._has_changed("index", *filter(None, [self._index])):
            listed = self._git.ask_users(self._root / self._below, "ls-files", "-z")
            files = {join(self._below, path) for path in unpack_names(listed) if self._index}
            folders = {path.rpartition("/")[0] for path in files}
            self.tracked = files.union(*map(lineage, folders))

    def matching(self, paths: list[str]) -> list[str]:
        """Those that a pattern ignores. Our own git is asked, as theirs may be broken."""
        cut = len(self._below) + 1 if self._below else 0
        # The ./ keeps git from reading a name that starts with a colon as magic.
        asked = {f"./{join(self._above, path[cut:])}".rstrip("/"): path for path in paths}
        setting = f"core.excludesFile={self._exclude_file}"
        command = ("-c", setting, "check-ignore", "--no-index", "-z", "--stdin")
        found = self._git.run(*command, stdin=pack_names(asked), ok=1, work_tree=self._top)
        return [asked[path] for path in unpack_names(found)]

    def _find_files(self) -> None:
        ask, top = self._git.ask_users, self._top
        named = ask(top, "config", "--path", "core.excludesFile").rstrip(b"\n")
        self._files = [top / os.fsdecode(named) if named else self._git.users_ignore_file]
        self._index = None
        if os.path.lexists(top / ".git"):
            wanted = ("--git-path", "info/exclude", "--git-path", "index", "--git-path", "config")
            if len(lines := os.fsdecode(ask(top, "rev-parse", *wanted)).split("\n")) == 4:
                exclude, self._index, self._settings[0] = (top / line for line in lines[:3])
                self._files.append(exclude)

    def _has_changed(self, what: str, *files: Path) -> bool:
        before, self._seen[what] = self._seen.get(what), [_signature_of(file) for file in files]
        return before != self._seen[what]


def top_above(root: Path) -> Path | None:
    """The top of the repository that holds `root`."""
    return next(filter(is_repository, (root, *root.parents)), None)


def is_repository(folder: Path) -> bool:
    return os.path.isfile(folder / ".git") or os.path.lexists(folder / ".git/HEAD")  # noqa: PTH113


def head_of(git: Git, root: Path) -> Head | None:
    if (top := top_above(root)) is None:
        return None
    parts = " ".join(name for name in SETTINGS if os.path.lexists(top / ".git" / name))
    commit = git.ask_users(root, "rev-parse", "--quiet", "--verify", "HEAD^{commit}")
    branch = git.ask_users(root, "symbolic-ref", "--quiet", "--short", "HEAD")
    return (
        Head(os.fsdecode(branch).strip(), commit.decode().strip(), parts)
        if commit or branch
        else None
    )


def data_folder_of(git: Git, root: Path) -> Path | None:
    """The folder that is usually called .git."""
    found = os.fsdecode(git.ask_users(root, "rev-parse", "--git-common-dir")).removesuffix("\n")
    return Path(os.path.normpath(root / found)) if found else None


def _signature_of(file: Path) -> object:
    with contextlib.suppress(OSError):
        return signature(file.stat())
    return None


def _read(file: Path) -> bytes:
    with contextlib.suppress(OSError):
        if file.is_file():
            return file.read_bytes().removeprefix(b"\xef\xbb\xbf")  # Git skips a leading mark too.
    return b""
