"""The one way to use SQLite: versioned files, each touched by one thread, in a locked folder.

The folder is locked because a supervisor remembers parts of its state, such as which links are
live. A second one on the same folder would go on honouring a link that the first has revoked.

A file is made on first need, and only its owner can read it.
"""

import asyncio
import contextlib
import errno
import fcntl
import os
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from supervisor.runtime import reserve
from supervisor.runtime.errors import StorageError
from supervisor.runtime.tasks import unobserved

_TRIES = 20  # A supervisor that was just killed needs a moment to let go.
_PAUSE_SECONDS = 0.05
_guard = threading.Lock()
_descriptors: dict[tuple[int, int], int] = {}  # By the folder's device and inode.
_holders: Counter[tuple[int, int]] = Counter()
T = TypeVar("T")
_BUSY_SECONDS = 2.0
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
damaged: dict[Path, str] = {}  # Each file in which this process has met damage, with the cure.
opened: dict[Path, int] = {}  # Each file that this process has open, with its inode.


class FolderLock:
    """Shuts out other processes. All the files that this process has there share the lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._key: tuple[int, int] | None = None

    @property
    def is_held(self) -> bool:
        return self._key is not None

    def acquire(self) -> None:
        """Blocks. Raises `StorageError` if another process has the folder."""
        if self.is_held:
            return
        key = self._identity()
        with _guard:
            if key not in _descriptors:
                _descriptors[key] = self._lock()
            _holders[key] += 1
        self._key = key

    def release(self) -> None:
        key, self._key = self._key, None
        if key is not None:
            with _guard:
                _holders[key] -= 1
                if not _holders[key]:
                    os.close(_descriptors.pop(key))

    def is_in_place(self) -> bool:
        """Whether the path still leads to the folder that was locked."""
        with contextlib.suppress(OSError):
            return self._identity() == self._key
        return False

    def _identity(self) -> tuple[int, int]:
        status = self.folder.stat()
        return status.st_dev, status.st_ino

    def _lock(self) -> int:
        descriptor = os.open(self.folder, os.O_RDONLY)
        for _ in range(_TRIES):
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(_PAUSE_SECONDS)
                continue
            except OSError:
                pass  # Some network file systems have no such locks, and must still be usable.
            return descriptor
        os.close(descriptor)
        raise StorageError(
            f"Another supervisor is using the state in {self.folder.absolute()}. "
            "Stop that one, or give this one its own with SUPERVISOR_STATE_DIR."
        )


class Damaged(StorageError):
    """A file's content is not what we wrote."""


class DiskFull(StorageError):
    pass


class Database:
    """`migrations[n]` takes the format from version n to n + 1. Add to them; never edit one.

    Work runs in the order of the calls, and goes on if its caller leaves. Everything here raises
    `StorageError`, and so does making one for a file that cannot be used.
    """

    def __init__(self, path: Path | None, migrations: Sequence[str]) -> None:
        """With no `path`, it is in memory."""
        self.path = path
        self._migrations = migrations
        self._lock = FolderLock(path.parent) if path else None
        self._connection: sqlite3.Connection | None = None
        self._thread = ThreadPoolExecutor(1, "database")
        with _explained(path), contextlib.ExitStack() as unless_usable:
            unless_usable.callback(self.close)
            if self._lock and self._lock.folder.is_dir():
                self._lock.acquire()
            self.read_now("SELECT 1")
            unless_usable.pop_all()

    def read(self, query: str, *values: Any) -> Awaitable[list[Any]]:
        """The query's rows. A file that does not exist yet has none."""
        return self._submit(lambda: self.read_now(query, *values))

    def inspect(self, work: Callable[[sqlite3.Connection], T], default: T) -> Awaitable[T]:
        """What `work` reads, or `default` if the file does not exist yet."""
        return self._submit(lambda: self._inspect(work, default))

    def write(self, work: Callable[[sqlite3.Connection], T], *, durable: bool) -> Awaitable[T]:
        """Do `work` in one transaction. Any outlives our crash, and a durable one the machine's."""
        return self._submit(lambda: self.write_now(work, durable=durable))

    async def scrub(self) -> None:
        """Empty the write-ahead log, which frees its space and makes deleted values unreadable."""
        await self.read("PRAGMA wal_checkpoint(TRUNCATE)")

    def read_now(self, query: str, *values: Any) -> list[Any]:
        """Like `read`, but it blocks. It is for start-up, before any other work."""
        return self._inspect(lambda database: database.execute(query, values).fetchall(), [])

    def write_now(self, work: Callable[[sqlite3.Connection], T], *, durable: bool) -> T:
        """Like `write`, but it blocks. It is for start-up, before any other work."""
        while True:
            try:
                with _explained(self.path):
                    connection = self._open()
                    connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                    with connection:
                        return work(connection)
            except DiskFull:
                if not (self.path and reserve.spend(self.path.parent)):
                    raise

    def close(self) -> None:
        """Finish the work that is queued, and let go of the file."""
        self._thread.shutdown()
        if self._connection is not None:
            self._connection.close()
            self._connection = None
            opened.pop(self.path or Path(), None)
        if self._lock:
            self._lock.release()

    def _submit(self, work: Callable[[], T]) -> Awaitable[T]:
        future = asyncio.get_running_loop().run_in_executor(self._thread, work)
        return asyncio.shield(unobserved(future))

    def _inspect(self, work: Callable[[sqlite3.Connection], T], default: T) -> T:
        with _explained(self.path):
            if self._connection is None and not (self.path and self.path.exists()):
                return default
            return work(self._open())

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            if self.path and self._lock:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._lock.acquire()
                os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
            try:
                self._connection = self._connect(shared=True)
            except sqlite3.OperationalError as error:
                # A full disk has no room for the index that connections to one file share. One
                # that keeps the file to itself needs none, and so can still read.
                if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL):
                    raise
                self._connection = self._connect(shared=False)
            if self.path:
                opened[self.path] = self.path.stat().st_ino
        return self._connection

    def _connect(self, *, shared: bool) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path or ":memory:", timeout=_BUSY_SECONDS, check_same_thread=False
        )
        try:
            connection.execute(f"PRAGMA locking_mode = {'NORMAL' if shared else 'EXCLUSIVE'}")
            self._migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _migrate(self, connection: sqlite3.Connection) -> None:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > len(self._migrations):
            raise StorageError(
                f"{self.path} has format {version}, from a newer release. Upgrade fly-supervisor."
            )
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA fullfsync = ON")  # On macOS, only this reaches the disk.
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA journal_size_limit = 4194304")
        for number, script in enumerate(self._migrations[version:], version + 1):
            connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")


def amend(database: Database, statement: str, *values: Any) -> None:
    """Run one statement on a file if it exists, and close it. It blocks, and is for start-up."""
    with contextlib.closing(database):
        if database.path and database.path.exists():
            database.write_now(lambda file: file.execute(statement, values), durable=True)


def rows_of_table(path: Path, table: str) -> list[Any]:
    """A table's rows as they are stored, with no migration. There are none if it is not there."""
    if not path.is_file():
        return []
    with _explained(path), contextlib.closing(sqlite3.connect(path)) as file:
        file.execute("PRAGMA locking_mode = EXCLUSIVE")  # So it can be read on a full disk too.
        exists = file.execute("SELECT 1 FROM sqlite_schema WHERE name = ?", [table]).fetchone()
        return file.execute(f"SELECT * FROM {table}").fetchall() if exists else []


def look_for_damage(path: Path) -> None:
    """Read all of a file, which may be in use. What is found goes to `damaged`. It blocks."""
    address = f"{path.absolute().as_uri()}?mode=rw"
    with (
        contextlib.suppress(StorageError),
        _explained(path),
        contextlib.closing(sqlite3.connect(address, uri=True)) as reader,
    ):
        if reader.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise _damaged(path)


def copy_database(source: Path, target: Path) -> None:
    """Make a consistent copy, even of a file that is in use."""
    with _explained(source), contextlib.closing(sqlite3.connect(source)) as reader:
        reader.execute("VACUUM INTO ?", [str(target)])


@contextlib.contextmanager
def _explained(path: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else StorageError
        raise kind(f"Cannot use {path}: {error.strerror}.") from None
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0)
        if path and code & 0xFF in _DAMAGE:
            raise _damaged(path) from None
        kind = DiskFull if code in _NO_ROOM else StorageError
        raise kind(f"Cannot use {path}: {error}.") from None


def _damaged(path: Path) -> Damaged:
    damaged[path] = (
        f"{path} is damaged. Stop the supervisor, and put a backup in its place. Or move it away "
        "with its -wal and -shm, to go on without what it held; `sqlite3 FILE .recover` can read "
        "what is left of that."
    )
    return Damaged(damaged[path])
