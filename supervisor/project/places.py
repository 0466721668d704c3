"""Where a project's state lives. A project is the folder in which a supervisor is started."""

import hashlib
import os
import re
from pathlib import Path

import platformdirs

from supervisor.names import NAME

IN_PROJECT = ".supervisor"  # The names of our folders in a project begin so, where it has any.
MOVE_LIST = "moved-from.json"  # While this is in the state, the old place is still to be cleared.


def user_folder() -> Path:
    """The folder for all of this user's projects."""
    return platformdirs.user_state_path(NAME)


def make_user_folder(part: str) -> Path:
    """Make one part of the user's folder, which only they can enter. Raises `OSError`."""
    make_private(user_folder())
    keep_out_of_git(user_folder())
    return make_private(user_folder() / part)


def project_home(folder: Path) -> Path:
    """The folder that holds a project's state and its agent's data."""
    return user_folder() / "projects" / name_for(folder)


def default_state_dir() -> Path:
    return project_home(Path.cwd()) / "state"


def repository_top(folder: Path) -> Path | None:
    """The top of the work tree that holds `folder`. One that holds the home folder is dotfiles."""
    home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111
    for top in (folder, *folder.parents):
        if home.is_relative_to(top):
            break
        if os.path.isfile(top / ".git") or os.path.lexists(top / ".git/HEAD"):  # noqa: PTH113
            return top
    return None


def name_for(path: Path) -> str:
    """A file name that stands for an absolute path, and that a person can recognise."""
    legible = re.sub(r"[^\w.-]+", "-", path.name, flags=re.ASCII)[:40].strip(".-") or "root"
    return f"{legible}-{hashlib.sha256(bytes(path)).hexdigest()[:12]}"


def make_private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def make_shared(folder: Path, group: int | None) -> None:
    """Make a folder of ours that an agent's user, who is in `group`, can read but not change."""
    keep_out_of_git(make_private(folder))
    if group is not None:
        os.chown(folder, -1, group, follow_symlinks=False)
        folder.chmod(0o750)


def keep_out_of_git(folder: Path) -> None:
    """Have any repository around `folder` ignore it. An ignore file that is there is left."""
    if not os.path.lexists(file := folder / ".gitignore"):
        write_whole(file, "*\n", mode=0o644)


def write_whole(file: Path, content: str | bytes, *, mode: int = 0o600) -> None:
    """Replace a file in one step, once its content is on the disk. Raises `OSError`."""
    draft = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as output:
            output.write(content.encode() if isinstance(content, str) else content)
            output.flush()
            os.fsync(output.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
