"""The user's running supervisors, by which a command finds its server and that one's token.

Each has a file that it keeps locked. The lock ends with the process, however that ends, so an entry
is never believed once another program could have its port. Lines are only added to the file, and
the last whole one counts.
"""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from supervisor.names import LAUNCH_MARKER
from supervisor.project.owner_token import read_owner_token
from supervisor.project.places import make_user_folder, project_home, user_folder
from supervisor.runtime.environment import variable
from supervisor.runtime.errors import StorageError, SupervisorError

_VERSION = 1
_PART = "running"
_POLL_SECONDS = 0.02
_START_SECONDS = 20


class StillStarting(SupervisorError):
    pass


class Server(NamedTuple):
    folder: str  # The project's.
    addresses: list[tuple[str, int]]  # It holds all of these. A command dials the first.
    is_starting: bool = True  # It listens, and has not yet said any of what follows.
    workspace: str | None = None  # Where its agent works.
    token_dir: str | None = None  # The state that holds its token, if it made one.
    is_mock: bool = False  # Its agent only echoes, so a task cannot run in the wrong place.

    @property
    def port(self) -> int:
        return self.addresses[0][1]

    @property
    def url(self) -> str:
        host = self.addresses[0][0]
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    def holds(self, host: str, port: int) -> bool:
        hosts = ("127.0.0.1", "::1") if host == "localhost" else (host,)
        return any(each in hosts and held == port for each, held in self.addresses)

    def token(self) -> str | None:
        """None for a program that a supervisor has started. Raises `StorageError`."""
        if self.token_dir is None or variable(LAUNCH_MARKER):
            return None
        if token := read_owner_token(Path(self.token_dir)):
            return token
        raise StorageError(
            f"The state in {self.token_dir} was deleted while its supervisor ran, and the owner's "
            "token with it. Stop that supervisor, and put back a backup if you have one."
        )


class Registration:
    """This process's own entry. Both methods block."""

    def __init__(self) -> None:
        self._entry: tuple[Path, int] | None = None

    def publish(self, server: Server) -> None:
        """Raises `OSError`."""
        self._entry = self._entry or _new_entry()
        line = json.dumps({"version": _VERSION, **server._asdict()})
        os.write(self._entry[1], f"{line}\n".encode())

    def close(self) -> None:
        entry, self._entry = self._entry, None
        if entry:
            with contextlib.suppress(OSError):
                entry[0].unlink()
            os.close(entry[1])


def running_servers() -> list[Server]:
    return [server for _, content in _entries() if content and (server := _parse(content))]


def server_at(host: str, port: int) -> Server | None:
    """The server that holds this address. If it is still starting, this waits for it."""
    return next(iter(_started(lambda server: server.holds(host, port))), None)


def servers_for(folder: Path) -> list[Server]:
    """Those of the nearest project at or above `folder`. This waits for any that is starting."""
    for place in (folder, *folder.parents):
        name = str(place)
        if found := _started(lambda each: name in (each.folder, each.workspace)):  # noqa: B023
            return found
        if os.path.lexists(project_home(place)):
            break
    return []


def _started(is_wanted: Callable[[Server], bool]) -> list[Server]:
    deadline = time.monotonic() + _START_SECONDS
    while True:
        found = list(filter(is_wanted, running_servers()))
        if not (starting := [each.folder for each in found if each.is_starting]):
            return found
        if time.monotonic() > deadline:
            raise StillStarting(
                f"The supervisor in {starting[0]} is still starting after {_START_SECONDS} s. Look "
                "at its terminal, where it may be asking you something."
            )
        time.sleep(_POLL_SECONDS)


def _new_entry() -> tuple[Path, int]:
    folder = make_user_folder(_PART)
    for file, content in _entries():
        if content is None:
            file.unlink(missing_ok=True)
    # It gets its name only once it is locked, or it would be taken for a dead server's.
    draft = folder / f"{os.getpid()}-{os.urandom(4).hex()}"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return draft.rename(draft.with_suffix(".jsonl")), descriptor


def _entries() -> Iterator[tuple[Path, bytes | None]]:
    """Each file with its content, or with None if its server has ended."""
    with contextlib.suppress(OSError):
        for file in sorted((user_folder() / _PART).glob("*.jsonl")):
            with contextlib.suppress(OSError), file.open("rb") as entry:
                if os.fstat(entry.fileno()).st_uid != os.geteuid():
                    continue
                try:
                    fcntl.flock(entry, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield file, entry.read()
                else:
                    yield file, None


def _parse(content: bytes) -> Server | None:
    with contextlib.suppress(ValueError, IndexError):
        if (fields := json.loads(content.split(b"\n")[-2]))["version"] == _VERSION:
            return Server(**{name: fields[name] for name in Server._fields})
    return None
