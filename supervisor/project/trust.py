"""Whether a settings file may be obeyed. It can name any command, so that matters as much as code.

A file that git tracks may be a stranger's, and one that a task has written is the agent's. Either
waits until the owner has accepted that very content. Everything here blocks.
"""

import contextlib
import hashlib
import json
import os
import subprocess
from pathlib import Path

from supervisor.names import SETTINGS_FILE
from supervisor.project.places import make_user_folder, name_for, user_folder, write_whole
from supervisor.runtime import environment
from supervisor.runtime.errors import SettingsError, StorageError

_VERSION = 1
_PART = "settings"
_GIT_SECONDS = 10
_ABSENT = "absent"


class Untrusted(SettingsError):
    def __init__(self, file: Path, content: bytes, why: str) -> None:
        self.file, self.content = file, content
        self.why = f"{file} can run any command as you, and {why}."
        super().__init__(f"{self.why} Read it, and accept it with: {_cure(file)}")


def require_trust(file: Path, content: bytes, *, is_named: bool) -> None:
    """Raise `Untrusted` unless `content` may be obeyed. `is_named` says that the user chose it."""
    digest = _digest(content)
    if _recall(file, "accepted") == digest:
        return
    if _recall(file, "before-task") not in (None, digest):
        raise Untrusted(file, content, "a task has made or changed it")
    if _is_tracked(file):
        if not is_named:
            raise Untrusted(file, content, "git tracks it, so it may be somebody else's")
        with contextlib.suppress(StorageError):
            accept(file, content)


def accept(file: Path, content: bytes) -> None:
    """Raises `StorageError`."""
    try:
        make_user_folder(_PART)
        write_whole(_record(file, "accepted"), _record_of(file, _digest(content)))
        _record(file, "before-task").unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write in {user_folder()}: {error.strerror}.") from None


def watch(file: Path) -> str:
    """Call this before a task. It returns what to give to `suspect_if_changed` after that.

    The file is suspect for as long as it differs from what is noted here. So a crash in between
    hides no change, and neither does a later edit by the owner.
    """
    _note_before_task(file, digest := _digest_of(file))
    return digest


def suspect_if_changed(file: Path, before: str = _ABSENT) -> None:
    if _digest_of(file) != before:
        _note_before_task(file, before)


def forget_if_unchanged(file: Path) -> None:
    digest = _digest_of(file)
    if digest in (_recall(file, "before-task"), _recall(file, "accepted")):
        with contextlib.suppress(OSError):
            _record(file, "before-task").unlink()


def _note_before_task(file: Path, digest: str) -> None:
    if _recall(file, "before-task") is None:
        # On a full disk the record stays empty, which matches no content.
        with contextlib.suppress(OSError):
            make_user_folder(_PART)
            _record(file, "before-task").write_text(_record_of(file, digest))


def _is_tracked(file: Path) -> bool:
    """Where git cannot tell, as in a repository of another user's, the file counts as tracked."""
    folder = _located(file).parent
    if not any(os.path.lexists(each / ".git") for each in (folder, *folder.parents)):
        return False
    # A repository's own settings can name a program that git would run to look for changes.
    command = [
        "git",
        "-c",
        "core.fsmonitor=false",
        "ls-files",
        "--",
        f":(icase,literal){file.name}",
    ]
    try:
        return bool(
            subprocess.check_output(
                command,
                cwd=folder,
                env=environment.inherited(),
                stderr=subprocess.DEVNULL,
                timeout=_GIT_SECONDS,
            )
        )
    except (OSError, subprocess.SubprocessError):
        return True


def _cure(file: Path) -> str:
    is_usual = file == Path(SETTINGS_FILE)
    return "supervisor trust" if is_usual else f"supervisor trust --config {file}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _digest_of(file: Path) -> str:
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open("rb") as content:
                return hashlib.file_digest(content, "sha256").hexdigest()
    return _ABSENT


def _located(file: Path) -> Path:
    """The file's own place. If it is a symlink, that is what a task or a clone would replace."""
    return Path(os.path.realpath(file.parent), file.name)


def _record(file: Path, kind: str) -> Path:
    return user_folder() / _PART / f"{name_for(_located(file))}.{kind}.json"


def _recall(file: Path, kind: str) -> str | None:
    """A record that cannot be read matches no content."""
    if not os.path.lexists(record := _record(file, kind)):
        return None
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        return str(json.loads(record.read_bytes())["sha256"])
    return ""


def _record_of(file: Path, digest: str) -> str:
    return json.dumps({"version": _VERSION, "file": str(_located(file)), "sha256": digest})
