"""Copying files and folders between this machine and the workspace."""

import contextlib
import filecmp
import os
import posixpath
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import httpx

from supervisor.cli.client import CommandClient
from supervisor.cli.output import FAILED, UNREACHABLE, USAGE, Failure, say
from supervisor.client import Refused
from supervisor.features.workspace.messages import EXECUTABLE_HEADER
from supervisor.runtime.types import Json

IS_OFF = "The workspace is off. Add a [workspace] table to the settings, or use a preset."

_CHUNK_BYTES = 256 * 1024
_ABOUT_THE_WORKSPACE = ("disk_full", "workspace_failed")
_ABOUT_ONE_PATH = ("not_found", "bad_request", "path_not_allowed", "path_conflict")


class PathFailure(Failure):
    """This one path cannot be used. Others may."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(FAILED, message)
        self.code = code


class RemoteFiles:
    """The route /files."""

    def __init__(self, client: CommandClient, conversation: str | None) -> None:
        self._client = client
        self._where = [f"conversationId={quote(conversation)}"] if conversation else []

    def entries(self, path: str) -> list[Json]:
        """A folder's entries, or a file's own."""
        entries: list[Json] = []
        query = ""
        while True:
            with self._request("GET", path, query) as response:
                if not _is_listing(response):
                    size = int(response.headers["content-length"])
                    return [{"name": posixpath.basename(path), "type": "file", "size": size}]
                response.read()
            page = response.json()
            entries += page["entries"]
            if "next" not in page:
                return entries
            query = f"after={_quoted(page['next'])}"

    def size(self, path: str) -> int | None:
        """A file's size, or None for a folder."""
        with self._request("GET", path) as response:
            return None if _is_listing(response) else int(response.headers["content-length"])

    @contextlib.contextmanager
    def download(self, path: str) -> Iterator[httpx.Response]:
        with self._request("GET", path) as response:
            if _is_listing(response):
                raise PathFailure(f"{path!r} is a folder, not a file.")
            yield response

    def upload(self, path: str, content: Iterable[bytes], executable: bool = False) -> int:
        headers = {EXECUTABLE_HEADER: "true"} if executable else {}
        with self._request("PUT", path, content=content, headers=headers) as response:
            response.read()
        return int(response.json()["size"])

    @contextlib.contextmanager
    def _request(
        self, method: str, path: str, query: str = "", **options: Any
    ) -> Iterator[httpx.Response]:
        search = "&".join(filter(None, [*self._where, query]))
        target = f"/files/{_quoted(path)}{search and '?'}{search}"
        try:
            with self._client.stream(method, target, **options) as response:
                yield response
        except Refused as refusal:
            if refusal.detail.startswith("The supervisor has no such path"):
                raise Failure(FAILED, IS_OFF) from None
            if refusal.code in _ABOUT_ONE_PATH:
                raise PathFailure(refusal.detail, refusal.code) from None
            if refusal.code in _ABOUT_THE_WORKSPACE:
                raise Failure(FAILED, refusal.detail) from None
            raise


class _Item(NamedTuple):
    local: Path
    remote: str
    size: int | None  # A folder has none.


class Transfer:
    """One path that cannot be copied is reported, and does not stop the others."""

    def __init__(self, remote: RemoteFiles, *, force: bool = False) -> None:
        """Without `force`, no local file is replaced by other content."""
        self._force = force
        self.files = self.bytes = self.failures = 0
        self._remote = remote
        self._advance: Callable[[int], None] = lambda count: None

    def get(self, path: str, target: str) -> Self:
        size, local = self._remote.size(path), Path(target)
        if local.is_dir() or target.endswith("/"):
            local /= _last_name(path)
        self._copy(list(self._walk_remote(_Item(local, path, size))), self._download)
        return self

    def put(self, sources: list[str], target: str) -> Self:
        into = target.endswith("/") or self._is_remote_folder(target)
        if len(sources) > 1 and not into:
            raise Failure(
                USAGE, f"{target!r} is no folder in the workspace. To make it one, end it with /."
            )
        names_another_file = Path(target).is_file() and Path(target) != Path(sources[0])
        if names_another_file and not into and self._has(target):
            # A pattern such as *.md that matches two files looks just like a source and a target.
            raise Failure(
                USAGE,
                f"This would overwrite {target!r} with {sources[0]!r}. To upload both, add a "
                "folder, such as a dot. If you mean it, use: supervisor put - TARGET < SOURCE",
            )
        items: list[_Item] = []
        for source in sources:
            remote = posixpath.join(target, _last_name(source)) if into else target
            try:
                items += self._walk_local(Path(source), remote, Path(source).stat())
            except OSError as error:
                raise Failure(
                    FAILED, f"Cannot read {error.filename!r}: {error.strerror}."
                ) from None
        self._copy(items, self._upload)
        return self

    def _has(self, path: str) -> bool:
        try:
            self._remote.size(path)
        except PathFailure as failure:
            return failure.code != "not_found"
        return True

    def _is_remote_folder(self, path: str) -> bool:
        try:
            return self._remote.size(path) is None
        except PathFailure as failure:
            if failure.code != "not_found":
                raise
            return False

    def _walk_remote(self, item: _Item) -> Iterator[_Item]:
        try:
            entries = self._remote.entries(item.remote) if item.size is None else []
        except PathFailure as failure:
            self._give_up(item, failure.message)
            return
        yield item
        for entry in entries:
            name, path = entry["name"], posixpath.join(item.remote, entry["name"])
            if name in ("", ".", "..") or "/" in name:
                raise Failure(UNREACHABLE, f"The server lists {name!r}, which is no name.")
            if name.lower() == ".git" and (item.local / name).exists():
                say(f"Skipped {path!r}, which would overwrite your own repository's data.")
            elif entry["type"] == "folder" and (item.local / name).is_symlink():
                link = str(item.local / name)
                self._give_up(item, f"Cannot copy the folder {path!r}: {link!r} is a symlink.")
            elif entry["type"] in ("file", "folder"):
                size = entry["size"] if entry["type"] == "file" else None
                yield from self._walk_remote(_Item(item.local / name, path, size))
            else:
                say(f"Skipped {path!r}, which is a symlink or a special file.")

    def _walk_local(self, local: Path, remote: str, status: os.stat_result) -> Iterator[_Item]:
        if stat.S_ISREG(status.st_mode):
            yield _Item(local, remote, status.st_size)
        elif stat.S_ISDIR(status.st_mode):
            yield _Item(local, remote, None)
            for inner in sorted(local.iterdir()):
                path = posixpath.join(remote, inner.name)
                if inner.name.lower() == ".git" and self._has(path):
                    say(f"Skipped {str(inner)!r}, which would overwrite a repository's data.")
                else:
                    yield from self._walk_local(inner, path, inner.lstat())
        else:
            say(f"Skipped {str(local)!r}, which is a symlink or a special file.")

    def _copy(self, items: list[_Item], copy_one: Callable[[_Item], None]) -> None:
        failed: set[Path] = set()
        with _progress_bar(sum(item.size or 0 for item in items)) as self._advance:
            for item in items:
                if failed and failed.intersection(item.local.parents):
                    continue
                try:
                    copy_one(item)
                except PathFailure as failure:
                    failed.add(self._give_up(item, failure.message))
                except OSError as error:
                    failed.add(
                        self._give_up(item, f"Cannot use {str(item.local)!r}: {error.strerror}.")
                    )
                else:
                    self.files += item.size is not None
                    self.bytes += item.size or 0

    def _give_up(self, item: _Item, why: str) -> Path:
        say(why)
        self.failures += 1
        return item.local

    def _download(self, item: _Item) -> None:
        """The local file is replaced whole or not at all."""
        local = item.local
        (local if item.size is None else local.parent).mkdir(parents=True, exist_ok=True)
        if item.size is None:
            return
        partial = local.with_name(f".supervisor-tmp-{os.urandom(8).hex()}")
        try:
            with self._remote.download(item.remote) as response, partial.open("xb") as file:
                mode = (local if local.is_file() else partial).stat().st_mode & 0o777
                partial.chmod(
                    mode | (mode & 0o444) >> 2 if EXECUTABLE_HEADER in response.headers else mode
                )
                file.writelines(self._counted(response.iter_bytes()))
            if local.is_file() and filecmp.cmp(local, partial, shallow=False):
                local.chmod(partial.stat().st_mode)  # A program may have it open, so it stays.
                return
            if os.path.lexists(local) and not self._force:
                raise PathFailure(
                    f"Kept {str(local)!r}, which differs from the workspace's. To replace it, add "
                    "--force."
                )
            partial.replace(local)
        finally:
            partial.unlink(missing_ok=True)

    def _upload(self, item: _Item) -> None:
        if item.size is None:
            self._remote.upload(item.remote.rstrip("/") + "/", ())
            return
        with item.local.open("rb") as file:
            executable = bool(os.fstat(file.fileno()).st_mode & stat.S_IXUSR)
            chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
            self._remote.upload(item.remote, self._counted(chunks), executable)

    def _counted(self, chunks: Iterable[Any]) -> Iterator[Any]:
        for chunk in chunks:
            yield chunk
            self._advance(len(chunk))


@contextlib.contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=total)
        yield lambda count: bar.advance(task, count)


def _is_listing(response: httpx.Response) -> bool:
    return "content-disposition" not in response.headers


def _quoted(path: str) -> str:
    """Dots and slashes are escaped too, or a client or an edge might resolve `..` on the way."""
    return quote(os.fsencode(path), safe="").replace(".", "%2E")


def _last_name(path: str) -> str:
    """As with `cp -r`, a path that ends in a dot stands for what is in the folder."""
    name = posixpath.basename(path.rstrip("/"))
    return "" if name in (".", "..") else name
