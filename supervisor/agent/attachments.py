"""The files that come with prompts. Each is stored once, where its conversation can read it."""

import contextlib
import hashlib
import os
import re
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from supervisor.project.places import make_shared, write_whole
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.folders import remove
from supervisor.runtime.types import Json
from supervisor.runtime.users import find_user, first_within_reach
from supervisor.settings.model import Settings

_SPARED_SECONDS = 24 * 3600  # A prompt that is queued or running still needs its files.
_BLOCK_BYTES = 8192  # About what the smallest file takes, with its folder.
_NAME_BYTES = 120
# The kinds that every model takes, by their first bytes. A sender's word for it may be wrong.
_IMAGES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


class Upload(NamedTuple):
    name: str
    mime_type: str | None
    content: bytes


class Attachment(NamedTuple):
    path: Path
    mime_type: str
    size: int

    @property
    def is_image(self) -> bool:
        return self.mime_type in _IMAGES

    def as_json(self) -> Json:
        names = {"id": self.path.parent.name, "name": self.path.name}
        return names | {"mimeType": self.mime_type, "size": self.size}


class Attachments:
    """A file is at `CONVERSATION/ID/NAME`, where the id is a hash. The methods block."""

    def __init__(self, settings: Settings) -> None:
        self._root = settings.attachments_dir
        self._limit = settings.limits.attachments
        self._user = find_user(settings.agent.user) if settings.agent.user else None
        self._storing = threading.Lock()

    def folder_of(self, conversation: str) -> Path:
        return self._root / conversation

    def prepare(self, conversation: str) -> None:
        """A sandbox and a session see the folder only if it is there before them."""
        if not self.folder_of(conversation).is_dir():
            with contextlib.suppress(OSError, SupervisorError):  # Then `store` tells why.
                self._make_folder(conversation)

    def store(self, conversation: str, uploads: Sequence[Upload]) -> tuple[Attachment, ...]:
        """Raises `SupervisorError`."""
        try:
            with self._storing:
                folder = self._make_folder(conversation)
                self._make_room(sum(max(len(each.content), _BLOCK_BYTES) for each in uploads))
                return tuple(_store(folder, upload) for upload in uploads)
        except OSError as error:
            raise SupervisorError(
                f"Cannot store attachments in {self._root}: {error.strerror or error}."
            ) from None

    def find(self, conversation: str, ident: str) -> Path | None:
        is_plain = re.fullmatch(r"\w+", conversation) and re.fullmatch("[0-9a-f]{16}", ident)
        return next(self._root.glob(f"{conversation}/{ident}/[!.]*"), None) if is_plain else None

    def release(self, conversation: str) -> None:
        """It has been closed. Its files stay with its history."""
        with contextlib.suppress(OSError):
            self.folder_of(conversation).rmdir()

    def _make_folder(self, conversation: str) -> Path:
        if self._user and (path := first_within_reach(self._user, [self._root])):
            raise SupervisorError(
                f"The user {self._user.name} can write {path}, so no attachment can be kept in "
                f"{self._root}. Take that right away, or set state_dir."
            )
        make_shared(self._root, self._user.gid if self._user else None)
        return _make_readable(self.folder_of(conversation))

    def _make_room(self, wanted: int) -> None:
        files = sorted(
            (status.st_mtime, max(status.st_size, _BLOCK_BYTES), path)
            for path in self._root.glob("*/*/*")
            for status in [path.lstat()]
        )
        excess = wanted + sum(size for _, size, _ in files) - self._limit
        for used, size, path in files:
            if excess > 0 and used < time.time() - _SPARED_SECONDS:
                remove(path.parent)
                excess -= size
        if excess > 0:
            raise SupervisorError(
                f"One day's attachments may have {self._limit:,} bytes in all, and these would go "
                "past that. Raise [limits] attachments, or put the files into the workspace."
            )


def _store(folder: Path, upload: Upload) -> Attachment:
    name, content = file_name(upload.name), upload.content
    digest = hashlib.sha256(content)
    digest.update(name.encode())
    path = _make_readable(folder / digest.hexdigest()[:16]) / name
    if not (path.is_file() and path.read_bytes() == content):
        write_whole(path, content)
        path.chmod(0o444)
    os.utime(path)
    return Attachment(path, _type_of(upload), len(content))


def _make_readable(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)
    return folder


def file_name(given: str) -> str:
    """A name that is plain in a path, a shell and a prompt, and has the same ending."""
    last = re.split(r"[/\\]", given)[-1]
    plain = re.sub(r"[^\w.-]+", "_", last).encode()[-_NAME_BYTES:].decode(errors="ignore")
    return plain.lstrip(".-") or "file"


def _type_of(upload: Upload) -> str:
    for mime_type, start in _IMAGES.items():
        if re.match(start, upload.content, re.DOTALL):
            return mime_type
    given = (upload.mime_type or "").partition(";")[0].strip().lower()
    is_believed = re.fullmatch(r"[a-z0-9.+-]+/[a-z0-9.+-]+", given) and given not in _IMAGES
    return given if is_believed else "application/octet-stream"
