"""Deleting the rows of links or tokens that have ended, in a way that holds on a full disk."""

import contextlib
import os
import sqlite3
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from supervisor.runtime.database import Database
from supervisor.runtime.errors import StorageError
from supervisor.runtime.tasks import in_thread


class Revocations:
    """A row that cannot be deleted gets a tombstone, which is an empty file named after its id.

    Such a file takes no block of the disk, so it can usually be made when the disk is full.
    All but `store` block.
    """

    def __init__(self, database: Database, folder: Path, kind: Literal["link", "token"]) -> None:
        self._database = database
        self._folder = folder
        self._kind = kind
        self._suffix = f".revoked-{kind}"

    async def store(self, ids: Collection[str]) -> None:
        """Raise a `StorageError` if neither the rows nor the tombstones can be written."""
        try:
            await self._database.write(lambda db: self.delete_rows(db, ids), durable=True)
        except StorageError as error:
            try:
                await in_thread(lambda: self._add_tombstones(ids))
            except OSError:
                raise StorageError(
                    f"The {self._kind} has ended for now, but it will work again after a restart. "
                    f"{error} Mend that and revoke it again, or change SUPERVISOR_TOKEN to end "
                    f"all {self._kind}s."
                ) from None

    def store_at_start(self, ids: Collection[str]) -> None:
        """Do as much of `store` as the disk allows. Start-up goes on in any case."""
        if not ids:
            return
        try:
            self._database.write_now(lambda db: self.delete_rows(db, ids), durable=True)
        except StorageError:
            with contextlib.suppress(OSError):
                self._add_tombstones(ids)
        else:
            self.remove_tombstones(ids)

    def delete_rows(self, database: sqlite3.Connection, ids: Collection[str]) -> None:
        database.executemany(f"DELETE FROM {self._kind}s WHERE id = ?", [[each] for each in ids])

    def tombstones(self) -> set[str]:
        """Return the ids that have one."""
        return {file.stem for file in self._folder.glob(f"*{self._suffix}")}

    def remove_tombstones(self, ids: Collection[str]) -> None:
        for ident in ids:
            with contextlib.suppress(OSError):
                (self._folder / f"{ident}{self._suffix}").unlink()

    def _add_tombstones(self, ids: Collection[str]) -> None:
        for ident in ids:
            (self._folder / f"{ident}{self._suffix}").touch(0o600)
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
