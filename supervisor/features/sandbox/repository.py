"""What a sandbox has of git: the repository without what runs programs, and the user's name.

Everything here blocks.
"""

import contextlib
import itertools
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from supervisor.features.sandbox.mounts import is_plain
from supervisor.project.places import write_whole
from supervisor.runtime.git_settings import config_text
from supervisor.runtime.launch import Launch
from supervisor.runtime.users import User

SETTINGS_INSIDE = Path("/run/supervisor/git")
# Git runs what these name, or takes its settings from where they point.
_DECISIVE = ("config", "config.worktree", "hooks", "commondir", "gitdir")
_USERS_KEYS = ("user.name", "user.email", "init.defaultbranch", "core.autocrlf", "pull.rebase")
_MAX_SUBMODULES, _MAX_DEPTH = 200, 20
_MAX_IGNORE_BYTES = 1024 * 1024
_GIT_SECONDS = 10


class Repository(NamedTuple):
    top: Path  # Its work tree, or the folder itself if that is in none.
    git_dir: Path | None = None
    common_dir: Path | None = None  # A linked work tree shares this with others.

    def protected(self, user: User | None) -> list[Path]:
        """Those that git would obey and that are missing are made, since a mount needs a place."""
        if not (self.git_dir and self.common_dir):
            return []
        folders = {self.git_dir, self.common_dir}
        folders.update(itertools.islice(_submodules(self.common_dir), _MAX_SUBMODULES))
        with user.looking() if user else contextlib.nullcontext():
            for folder in folders:
                with contextlib.suppress(OSError):
                    if not os.path.lexists(folder / "commondir"):
                        (folder / "hooks").mkdir(exist_ok=True)
                    if b"worktreeconfig" in _read(self.common_dir / "config").lower():
                        (folder / "config.worktree").open("x").close()
        paths = [folder / name for folder in folders for name in _DECISIVE]
        paths += filter(self._is_of_another_work_tree, self.common_dir.glob("worktrees/*"))
        paths += [] if self.git_dir == self.top / ".git" else [self.top / ".git"]
        forbidden = self.forbidden()
        return [path for path in paths if path not in forbidden and is_plain(path)]

    def unseen(self) -> Path | None:
        """A place elsewhere that git needs, and that only a file of the agent's vouches for."""
        if self.git_dir is None:
            is_linked = (self.top / ".git").is_file() or (self.top / ".git").is_symlink()
            return _pointed_at(self.top / ".git", self.top, "gitdir:") if is_linked else None
        objects = (self.common_dir or self.git_dir) / "objects"
        lent = _pointed_at(objects / "info/alternates", objects)
        return None if lent == objects else lent

    def _is_of_another_work_tree(self, folder: Path) -> bool:
        """Inside, git cannot see that work tree, and would prune what it knows of it."""
        theirs = _pointed_at(folder / "gitdir", folder)
        is_elsewhere = not theirs.is_relative_to(self.top)
        return folder != self.git_dir and is_elsewhere and os.path.isfile(theirs)  # noqa: PTH113

    def forbidden(self) -> list[Path]:
        """Git never makes these here, and would obey them."""
        if self.common_dir is None:
            return []
        folders = [
            self.common_dir,
            *itertools.islice(_submodules(self.common_dir), _MAX_SUBMODULES),
        ]
        return [folder / "commondir" for folder in folders]


def repository_of(folder: Path, homes: list[Path]) -> Repository:
    """A repository that holds a whole home folder, as one of dotfiles does, does not count."""
    for top in (folder, *folder.parents):
        if any(home.is_relative_to(top) for home in homes):
            break
        if os.path.islink(dot_git := top / ".git"):  # noqa: PTH114
            return Repository(top)
        if os.path.lexists(dot_git / "HEAD"):
            return Repository(top, dot_git, dot_git)
        if dot_git.is_file():
            return _linked(top)
    return Repository(folder)


def _linked(top: Path) -> Repository:
    """The agent may have written `.git`, so the place that it names must name this one too."""
    git_dir = _pointed_at(top / ".git", top, "gitdir:")
    if _pointed_at(git_dir / "gitdir", git_dir) == top / ".git" and not git_dir.is_relative_to(top):
        return Repository(top, git_dir, git_dir.parent.parent)
    is_a_submodule = any(git_dir.is_relative_to(each / ".git/modules") for each in top.parents)
    if is_a_submodule and os.fsencode(os.path.relpath(top, git_dir)) in _read(git_dir / "config"):
        return Repository(top, git_dir, git_dir)
    return Repository(top)


def _pointed_at(file: Path, base: Path, prefix: str = "") -> Path:
    if os.path.isdir(file):  # noqa: PTH112
        return Path(os.path.realpath(file))
    named = os.fsdecode(_read(file)).replace("\0", "").removeprefix(prefix).strip()
    named = named.partition("\n")[0]
    return Path(os.path.realpath(base / named))


def _submodules(git_dir: Path) -> Iterator[Path]:
    if not is_plain(git_dir / "modules"):
        return
    for folder, inner, files in os.walk(git_dir / "modules"):
        if "HEAD" in files:
            inner[:] = {"modules"}.intersection(inner)
            yield Path(folder)
        if len(Path(folder).parts) > len(git_dir.parts) + _MAX_DEPTH:
            inner.clear()


def _read(file: Path) -> bytes:
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(_MAX_IGNORE_BYTES)
    return b""


def write_users_settings(folder: Path, outside: Launch) -> None:
    """Their name, and what they ignore. The rest may hold credentials, or name their programs."""
    home = Path(outside.env.get("HOME", "/nonexistent"))
    found = _users_settings(outside)
    usual = Path(outside.env.get("XDG_CONFIG_HOME") or home / ".config", "git/ignore")
    named = found.pop("core.excludesfile", "")
    ignore = home / named.removeprefix("~/") if named else usual
    with outside.user.looking() if outside.user else contextlib.nullcontext():
        patterns = _read(ignore)
    settings = {"include.path": "/etc/gitconfig", "core.excludesFile": f"{SETTINGS_INSIDE}/ignore"}
    settings |= {"gc.auto": "0", "maintenance.auto": "false"}  # That is the user's git's job.
    settings |= {key: value for key, value in found.items() if key in _USERS_KEYS}
    if "filter.lfs.process" in found:
        settings |= {"filter.lfs.process": "git-lfs filter-process", "filter.lfs.required": "true"}
    config = config_text(settings)
    for name, text in (("config", config), ("ignore", patterns.decode(errors="replace"))):
        if not (folder / name).exists() or _read(folder / name) != text.encode():
            write_whole(folder / name, text, mode=0o644)
            (folder / name).chmod(0o644)


def _users_settings(outside: Launch) -> dict[str, str]:
    """The repository's own settings are left out, as the agent may have made it."""
    if (git := shutil.which("git", path=outside.env["PATH"])) is None:
        return {}
    try:
        listed = subprocess.run(
            [git, "config", "--list", "--show-scope", "--null"],
            env=outside.env,
            cwd=outside.cwd,  # A name may hold for this folder only.
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
            **(outside.user.for_popen() if outside.user else {}),
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired):
        return {}
    fields = listed.split("\0")
    entries = (
        each for scope, each in zip(fields[::2], fields[1::2], strict=False) if scope == "global"
    )
    return dict(each.partition("\n")[::2] for each in entries)
