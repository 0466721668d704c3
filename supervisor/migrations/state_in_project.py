"""Moving the state that release 0.1.0 kept in the project to its place outside.

It is copied, made safe and put in place, and only then deleted. One rename commits the move, so a
move that is killed is either begun again or finished at the next start.

A clone can bring such state along, so it may be a stranger's. Only plain files with our own names
are taken, and whatever would act by itself waits for the owner.
"""

import contextlib
import json
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from supervisor.agent.conversations import forget_modes_that_do_not_ask
from supervisor.features.network.answers import hold_hosts
from supervisor.features.workspace.archive import abandon_undos
from supervisor.features.workspace.services import hold_services
from supervisor.migrations.into_journal import copy_into_journal
from supervisor.project.places import IN_PROJECT, MOVE_LIST, make_private, write_whole
from supervisor.runtime.database import FolderLock
from supervisor.runtime.errors import StorageError
from supervisor.settings.model import Settings

_VERSION = 1
_OLD_DATA = f"{IN_PROJECT}-agent"
_DATABASES = "journal links tokens gateway logins network workspace services usage"
_STATE_FILES = (
    *(f"{name}.sqlite3{end}" for name in _DATABASES.split() for end in ("", "-wal", "-shm")),
    *("*.revoked-link", "*.revoked-token", "*.network-rules"),
)
_DATA_FILES = ("snapshots.git", *(f"interactions.sqlite3{end}" for end in ("", "-wal", "-shm")))
# The rest of snapshots.git is made anew. Its settings could name programs for git to run.
_OBJECTS = f"{_OLD_DATA}/snapshots.git/objects/[0-9a-f][0-9a-f]/*"

Listing = dict[str, list[int]]  # Each file's size and time, by its path in the project.


def move_old_state(project: Path, settings: Settings) -> list[str]:
    """Returns what the owner should know. Raises `StorageError`, and then nothing is lost."""
    state = settings.state_dir
    try:
        with contextlib.ExitStack() as stack:
            if not (listing := _list(project, settings)) and not (state / MOVE_LIST).exists():
                return []
            if (project / IN_PROJECT).is_dir():
                lock = FolderLock(project / IN_PROJECT)
                lock.acquire()
                stack.callback(lock.release)
                listing = _list(project, settings)  # A server that has just ended has changed it.
            if not state.exists():
                _copy(project, listing, settings)
            if _clear_away(project, listing, state / MOVE_LIST):
                return []
    except OSError as error:
        raise StorageError(
            f"Cannot move the state from {project / IN_PROJECT} to {state}: {error.strerror}. "
            f"Nothing is lost. To leave it where it is, set SUPERVISOR_STATE_DIR={IN_PROJECT}."
        ) from None
    return [
        f"{project / IN_PROJECT} holds state of an earlier release, which is not used, since this "
        f"project has state in {state}. It may hold prompts, so delete it or move it elsewhere."
    ]


def _list(project: Path, settings: Settings) -> Listing:
    patterns = [f"{IN_PROJECT}/{name}" for name in _STATE_FILES]
    data = project / _OLD_DATA
    is_ours = os.path.lexists(data) and data.lstat().st_uid == os.geteuid()  # Not an agent user's.
    if is_ours and settings.agent_data_dir.parent == settings.state_dir.parent:
        patterns += (f"{_OLD_DATA}/{name}" for name in _DATA_FILES)
    found = {}
    for top in (path for pattern in patterns for path in project.glob(pattern)):
        for path in (top.parent, *_tree(top)):
            status = path.lstat()
            if stat.S_ISREG(status.st_mode):
                found[str(path.relative_to(project))] = [status.st_size, status.st_mtime_ns]
            elif not stat.S_ISDIR(status.st_mode):
                raise StorageError(
                    f"{path} is a link or a special file, so the state of an earlier release is "
                    "not moved from there. If it is yours, name its folder in "
                    "SUPERVISOR_STATE_DIR. If not, delete it."
                )
    return found


def _tree(top: Path) -> Iterator[Path]:
    yield top
    for folder, folders, files in os.walk(top):
        yield from (Path(folder, name) for name in folders + files)


def _copy(project: Path, listing: Listing, settings: Settings) -> None:
    state, staging = settings.state_dir, settings.state_dir.with_name("moving")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        staged = make_private(make_private(staging) / IN_PROJECT)
        for name in listing:
            if name.count("/") == 1 or Path(name).match(_OBJECTS):
                make_private((staging / name).parent)
                shutil.copyfile(project / name, staging / name)
                (staging / name).chmod(0o600)
        copy_into_journal(staged)
        for make_safe in (hold_services, hold_hosts, abandon_undos, forget_modes_that_do_not_ask):
            make_safe(staged)
        write_whole(staged / MOVE_LIST, json.dumps({"version": _VERSION, "files": listing}))
        for path in _tree(staging):
            _flush(path)
        if (staging / _OLD_DATA).exists():
            shutil.rmtree(settings.agent_data_dir, ignore_errors=True)  # An earlier try left it.
            (staging / _OLD_DATA).rename(settings.agent_data_dir)
        staged.rename(state)
        _flush(state.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _clear_away(project: Path, listing: Listing, move_list: Path) -> bool:
    """Delete the old files if they are just what was moved, and return whether they were."""
    if not move_list.exists():
        return False
    shutil.rmtree(move_list.parent.with_name("moving"), ignore_errors=True)
    moved = json.loads(move_list.read_bytes())["files"]
    if is_unchanged := all(moved.get(name) == entry for name, entry in listing.items()):
        for name in listing:
            (project / name).unlink()
        tops = {name.partition("/")[0] for name in moved}
        emptied = _tree(project / _OLD_DATA / "snapshots.git") if _OLD_DATA in tops else ()
        for folder in (*reversed(list(emptied)), *(project / top for top in tops)):
            with contextlib.suppress(OSError):
                folder.rmdir()
    move_list.unlink()
    return is_unchanged


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
