"""Versioned SQLite files, made on first need and readable by their owner alone."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from supervisor.runtime.errors import StorageError


class Database:
    """`migrations[n]` takes the format from version n to n + 1. Add to them; never edit one."""

    def __init__(self, path: Path | None, migrations: Sequence[str]) -> None:
        """With no `path`, it is in memory."""
        self.path = path
        self._migrations = migrations
        self._connection: sqlite3.Connection | None = None

    def read(self, query: str, *values: Any) -> list[Any]:
        """The query's rows. A file that does not exist yet has none."""
        with _explained(self.path):
            if self._connection is None and not (self.path and self.path.exists()):
                return []
            return self._open().execute(query, values).fetchall()

    @contextlib.contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[sqlite3.Connection]:
        """One transaction. Any outlives our own crash; a durable one outlives the machine's too."""
        with _explained(self.path):
            connection = self._open()
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with connection:
                yield connection

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            if self.path:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
            with contextlib.ExitStack() as unless_ready:
                connection = sqlite3.connect(
                    self.path or ":memory:", timeout=2, check_same_thread=False
                )
                unless_ready.callback(connection.close)
                self._migrate(connection)
                unless_ready.pop_all()
            self._connection = connection
        return self._connection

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
    """A consistent copy, even of a file that is in use."""
    with _explained(source), contextlib.closing(sqlite3.connect(source)) as reader:
        reader.execute("VACUUM INTO ?", [str(target)])


@contextlib.contextmanager
def _explained(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise StorageError(f"Cannot use {path}: {cause}.") from None
