"""The one way to use SQLite: versioned files, each touched by one thread that is not the loop's.

A file is made on first need, and only its owner can read it.
"""

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from supervisor.runtime.errors import StorageError
from supervisor.runtime.folder_lock import FolderLock
from supervisor.runtime.tasks import unobserved

T = TypeVar("T")

_BUSY_SECONDS = 2.0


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

    async def conflict(self) -> str | None:
        """Why the file cannot be used, if another supervisor has made its folder since start-up."""
        if self._lock is None or self._lock.is_held:
            return None
        return await self._submit(self._lock.conflict)

    def read_now(self, query: str, *values: Any) -> list[Any]:
        """Like `read`, but it blocks. It is for start-up, before any other work."""
        return self._inspect(lambda database: database.execute(query, values).fetchall(), [])

    def write_now(self, work: Callable[[sqlite3.Connection], T], *, durable: bool) -> T:
        """Like `write`, but it blocks. It is for start-up, before any other work."""
        with _explained(self.path):
            connection = self._open()
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with connection:
                return work(connection)

    def close(self) -> None:
        """Finish the work that is queued, and let go of the file."""
        self._thread.shutdown()
        if self._connection is not None:
            self._connection.close()
            self._connection = None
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
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA journal_size_limit = 4194304")
        for number, script in enumerate(self._migrations[version:], version + 1):
            connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")


def copy_database(source: Path, target: Path) -> None:
    """Make a consistent copy, even of a file that is in use."""
    with _explained(source), contextlib.closing(sqlite3.connect(source)) as reader:
        reader.execute("VACUUM INTO ?", [str(target)])


@contextlib.contextmanager
def _explained(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise StorageError(f"Cannot use {path}: {cause}.") from None
