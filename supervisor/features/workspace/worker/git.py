"""Our own git repository, apart from the workspace and from the user's git settings."""

import contextlib
import hashlib
import heapq
import io
import os
import shutil
import subprocess
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from supervisor.features.workspace.messages import GIT_FAILED, WorkspaceError

# These outrank any .gitattributes, so a file's bytes are recorded as they are.
_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding diff=snapshot\n"
_CONFIG = (
    *("core.fileMode=true", "core.symlinks=true", "core.ignoreCase=false"),
    *("core.precomposeUnicode=false", "core.protectNTFS=false", "core.protectHFS=false"),
    *("core.excludesFile=/dev/null", "core.hooksPath=/dev/null", "core.fsmonitor=false"),
    *("user.name=supervisor", "user.email=supervisor@localhost"),
)
_READING_ONLY = ("-c", "core.fsmonitor=false", "-c", "safe.directory=*")
_OPTIONS = [word for setting in _CONFIG for word in ("-c", setting)]
_READ_WHOLE = 200  # A power cut spoils what was written last.
_SHARE_OF_DISK = 3


class GitFailed(WorkspaceError):
    def __init__(self, said: str) -> None:
        super().__init__(f"git failed: {said}.", GIT_FAILED)


class Git:
    def __init__(self, repository: Path, work_tree: Path, env: dict[str, str]) -> None:
        self.repository = repository
        self._work_tree = work_tree
        self._users_env = {**env, "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
        home = Path(env.get("HOME", "/"))
        settings = Path(env.get("XDG_CONFIG_HOME") or home / ".config", "git")
        self.users_ignore_file = settings / "ignore"
        self.users_settings = [home / ".gitconfig", settings / "config"]
        self.has_met_damage = False
        self._env = {
            **env,
            "LC_ALL": "C",
            "GIT_DIR": str(repository),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }

    def prepare(self) -> None:
        """Make the repository if there is none, and clear what a killed git left behind."""
        self.repository.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.repository.mkdir(mode=0o700, exist_ok=True)
        for lock in self.repository.glob("*.lock"):
            lock.unlink()
        self.run("init", "--quiet", "--template=", "--object-format=sha1")
        (self.repository / "info").mkdir(exist_ok=True)
        (self.repository / "info" / "attributes").write_text(_ATTRIBUTES)
        (self.repository / "info" / "exclude").unlink(missing_ok=True)
        # This keeps our objects out of the user's own `git add`, if we lie in their repository.
        (self.repository / ".gitignore").write_text("*\n")

    def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        index: str = "index",
        ok: int = 0,
        work_tree: Path | None = None,
    ) -> bytes:
        """What the command prints. `ok` is the highest exit status that is no failure."""
        with self._start(arguments, index, subprocess.PIPE, work_tree) as process:
            output, complaint = process.communicate(stdin)
        if not 0 <= process.returncode <= ok:
            said = " ".join(complaint.decode(errors="replace").split())[:300].rstrip(".")
            raise GitFailed(said or f"status {process.returncode}")
        return output

    @contextlib.contextmanager
    def stream(self, *arguments: str) -> Iterator[IO[bytes]]:
        """What the command prints, as it comes."""
        with self._start(arguments, "index", subprocess.DEVNULL) as process:
            assert process.stdout is not None
            yield process.stdout
        if process.returncode > 0:
            raise self.damaged()

    @contextlib.contextmanager
    def blobs(self) -> Iterator[Callable[[str], bytes]]:
        """A function that reads a blob, and makes sure that it is whole."""
        with self._start(("cat-file", "--batch"), "index", subprocess.DEVNULL) as process:

            def read(ident: str) -> bytes:
                assert process.stdin is not None
                assert process.stdout is not None
                process.stdin.write(f"{ident}\n".encode())
                process.stdin.flush()
                match process.stdout.readline().split():
                    case [_, b"blob", size]:
                        content = process.stdout.read(int(size))
                        process.stdout.read(1)
                        if blob_id(content) == ident:
                            return content
                raise self.damaged()

            yield read

    def damaged(self) -> WorkspaceError:
        self.has_met_damage = True
        return WorkspaceError(f"A snapshot is missing or damaged in {self.repository}.")

    def ask_users(self, folder: Path, *arguments: str) -> bytes:
        """What git prints in the user's own repository, or nothing if it fails there."""
        command = ["git", *_READING_ONLY, "-C", str(folder), *arguments]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=self._users_env
        )
        return b"" if done.returncode else done.stdout

    def _start(
        self, arguments: Iterable[str], index: str, stderr: int, work_tree: Path | None = None
    ) -> subprocess.Popen[bytes]:
        work_tree = work_tree or self._work_tree
        places = {"GIT_WORK_TREE": str(work_tree), "GIT_INDEX_FILE": str(self.repository / index)}
        try:
            return subprocess.Popen(
                ["git", *_OPTIONS, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                cwd=work_tree,
                env={**self._env, **places},
            )
        except FileNotFoundError as error:
            if error.filename != "git":
                raise
            message = "git is not installed. Install it, or set [workspace] snapshots = false."
            raise WorkspaceError(message) from None


def blob_id(content: bytes) -> str:
    return file_id(io.BytesIO(content), len(content))


def file_id(file: IO[bytes], size: int) -> str:
    """The id that git gives to this content."""
    digest = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
    while chunk := file.read(1 << 18):
        digest.update(chunk)
    return digest.hexdigest()


def pack_names(names: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{name}\0" for name in names))


def unpack_names(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def size_limit(repository: Path, wanted: int) -> int:
    return min(wanted, shutil.disk_usage(repository).total // _SHARE_OF_DISK)


def size_on_disk(repository: Path) -> int:
    return sum(status.st_blocks * 512 for status in _objects(repository).values())


def clear_damage(repository: Path, *, read_all: bool) -> set[str]:
    """Return the ids of the objects that are left. Git never writes again what seems to exist."""
    found = _objects(repository)
    count = len(found) if read_all else _READ_WHOLE
    suspects = heapq.nlargest(count, found, key=lambda path: found[path].st_mtime_ns)
    for path in {*suspects, *(path for path, status in found.items() if not status.st_size)}:
        try:
            zlib.decompress(Path(path).read_bytes())
        except zlib.error:
            Path(path).unlink()
            del found[path]
    return {path[-41:].replace("/", "") for path in found}


def _objects(repository: Path) -> dict[str, os.stat_result]:
    """Nothing packs them, so each is a file."""
    found: dict[str, os.stat_result] = {}
    for folder in repository.glob("objects/??"):
        with os.scandir(folder) as entries:
            found |= {entry.path: entry.stat() for entry in entries}
    return found
