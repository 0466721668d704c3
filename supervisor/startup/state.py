"""The state folder: making it and locking it at start-up, and saying what is wrong with it."""

import asyncio
import contextlib
import json
import logging
import os
import shlex
from pathlib import Path

from pydantic import SecretStr

from supervisor.migrations.into_journal import copy_into_journal
from supervisor.project.owner_token import keep_owner_token
from supervisor.project.places import (
    IN_PROJECT,
    MOVE_LIST,
    keep_out_of_git,
    make_private,
    make_user_folder,
    project_home,
    write_whole,
)
from supervisor.runtime import database
from supervisor.runtime.database import FolderLock
from supervisor.runtime.errors import StorageError
from supervisor.runtime.tasks import in_thread
from supervisor.settings.model import Settings

log = logging.getLogger(__name__)

_PROJECT_FILE = "project.json"
_PROJECT_VERSION = 1
_LOOK_SECONDS = 5.0
_CHECK_AFTER_SECONDS = 1.0  # Reading every file must not slow the first answers.


class State:
    """`settings` are those given, with the owner's token if one had to be made.

    Making this blocks, and raises `StorageError`. An agent that runs no commands may well store
    nothing, so for one of those a folder that cannot be made is no reason to stop.
    """

    def __init__(self, settings: Settings) -> None:
        self.project = Path.cwd()
        self.folder = settings.state_dir.absolute()
        self._lock = FolderLock(self.folder)
        self._notes: list[str] = []
        self._has_moved = False
        try:
            self._make(settings)
        except OSError as error:
            if settings.runs_commands:
                raise StorageError(
                    f"Cannot make the state in {self.folder}: {error.strerror}. "
                    "Name another folder with SUPERVISOR_STATE_DIR."
                ) from None
        if settings.runs_commands and settings.token is None:
            token = SecretStr(keep_owner_token(self.folder))
            settings = settings.model_copy(update={"token": token, "token_is_made": True})
        self.settings = settings
        self.close = self._lock.release

    async def run(self) -> None:
        """Say what start-up found, look through the files for damage, and watch for their loss."""
        if self._has_moved:
            log.info("the state that was in the project is now in %s", self.folder)
        for note in self._notes:
            log.warning("%s", note)
        await asyncio.sleep(_CHECK_AFTER_SECONDS)
        for file in self._own(database.opened):
            await in_thread(lambda: database.look_for_damage(file))  # noqa: B023
            if file in database.damaged:
                log.warning("%s", database.damaged[file])
        while not (losses := await asyncio.to_thread(self._losses)):  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_SECONDS)
        log.warning("%s", " ".join(losses))

    async def warnings(self) -> list[str]:
        """This looks at the disk each time, so that a loss shows at once."""
        damage = [database.damaged[file] for file in self._own(database.damaged)]
        return [*self._notes, *damage, *await asyncio.to_thread(self._losses)]

    def _make(self, settings: Settings) -> None:
        if settings.has_default_state_dir:
            self._notes += _settle_in(self.project)
            if os.path.lexists(self.folder / MOVE_LIST) or _has_old_folders(self.project):
                from supervisor.migrations.state_in_project import move_old_state

                is_new = not self.folder.exists()
                self._notes += move_old_state(self.project, settings)
                self._has_moved = is_new and self.folder.exists()
        make_private(self.folder)
        self._lock.acquire()
        copy_into_journal(self.folder)
        work = Path(os.path.realpath(settings.agent.cwd or self.project))
        if not any(each.is_relative_to(self.folder.resolve()) for each in (work, self.project)):
            with contextlib.suppress(OSError):  # On a full disk, the history can still be read.
                keep_out_of_git(self.folder)

    def _own(self, files: "dict[Path, int] | dict[Path, str]") -> list[Path]:
        return [file for file in list(files) if file.absolute().parent == self.folder]

    def _losses(self) -> list[str]:
        if self._lock.is_held and not self._lock.is_in_place():
            gone = [self.folder]
        else:
            gone = [file for file in self._own(database.opened) if not _is_in_place(file)]
        return [
            f"{each} was deleted or replaced while the supervisor ran, so what is stored there "
            "now is lost at its exit. Stop it, and put back a backup if you have one."
            for each in gone
        ]


def _is_in_place(file: Path) -> bool:
    with contextlib.suppress(OSError):
        inode = file.stat().st_ino
        return database.opened.get(file, inode) == inode
    return False


def _has_old_folders(project: Path) -> bool:
    return any(os.path.lexists(project / name) for name in (IN_PROJECT, f"{IN_PROJECT}-agent"))


def _settle_in(project: Path) -> list[str]:
    """Make the project's home. If it is new, return a hint for each that may be its former one."""
    projects, home = make_user_folder("projects"), make_private(project_home(project))
    status = project.stat()
    here = {"folder": str(project), "inode": [status.st_dev, status.st_ino]}
    known = _described(home)
    if known == here:
        return []
    with contextlib.suppress(OSError):
        write_whole(home / _PROJECT_FILE, json.dumps({"version": _PROJECT_VERSION, **here}))
    hints = []
    for other in sorted(projects.iterdir()) if known is None else ():
        if (then := _described(other)) and not os.path.lexists(folder := str(then["folder"])):
            old, new = shlex.quote(str(other)), shlex.quote(str(home))
            hint = (
                f"This project has no history yet. If it was moved here from {folder}, stop the "
                f"supervisor and take that one's state: mv {new} {new}.unused && mv {old} {new}"
            )
            is_alike = then["inode"] == here["inode"] or Path(folder).name == project.name
            hints += [hint] if is_alike else []
    return hints[:3]


def _described(home: Path) -> dict[str, object] | None:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        stored = json.loads((home / _PROJECT_FILE).read_bytes())
        return {key: stored[key] for key in ("folder", "inode")}
    return None
