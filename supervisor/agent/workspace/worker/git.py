"""Our own git repository, apart from the workspace and from the user's git settings."""

import contextlib
import hashlib
import io
import os
import subprocess
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from supervisor.agent.workspace.messages import GIT_FAILED, WorkspaceError

# These outrank any .gitattributes, so a file's bytes are recorded as they are.
_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding diff=snapshot\n"
_CONFIG = (
    *("core.fileMode=true", "core.symlinks=true", "core.ignoreCase=false"),
    *("core.precomposeUnicode=false", "core.protectNTFS=false", "core.protectHFS=false"),
    *("core.excludesFile=/dev/null", "core.hooksPath=/dev/null", "core.fsmonitor=false"),
    *("user.name=supervisor", "user.email=supervisor@localhost"),
)
_OPTIONS = [word for setting in _CONFIG for word in ("-c", setting)]


class GitFailed(WorkspaceError):
    def __init__(self, said: str) -> None:
        super().__init__(f"git failed: {said}.", GIT_FAILED)


class Git:
    def __init__(self, repository: Path, work_tree: Path, env: dict[str, str]) -> None:
        self.repository = repository
        self._work_tree = work_tree
        self._users_env = env
        self._env = {
            **env,
            "LC_ALL": "C",
            "GIT_DIR": str(repository),
            "GIT_WORK_TREE": str(work_tree),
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
        # This keeps our objects out of the user's own `git add`, if we lie in their repository.
        (self.repository / ".gitignore").write_text("*\n")

    def run(self, *arguments: str, stdin: bytes = b"", index: str = "index", ok: int = 0) -> bytes:
        """What the command prints. `ok` is the highest exit status that is no failure."""
        with self._start(arguments, index, subprocess.PIPE) as process:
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
        return WorkspaceError(f"A snapshot is missing or damaged in {self.repository}.")

    def users_ignore_file(self) -> Path:
        """Where the user keeps the patterns that hold in all their repositories."""
        command = ["git", "config", "--global", "--includes", "--path", "core.excludesFile"]
        named = subprocess.run(command, capture_output=True, env=self._users_env).stdout
        usual = Path(self._users_env.get("HOME", "/"), ".config/git/ignore")
        return Path(os.fsdecode(named.rstrip(b"\n")) or usual)

    def _start(self, arguments: Iterable[str], index: str, stderr: int) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                ["git", *_OPTIONS, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                cwd=self._work_tree,
                env={**self._env, "GIT_INDEX_FILE": str(self.repository / index)},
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
