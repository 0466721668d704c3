"""Ending a link or a token: cutting off its requests, and deleting its row even on a full disk."""

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from supervisor.runtime.database import Database
from supervisor.runtime.errors import Problem, StorageError
from supervisor.runtime.tasks import in_thread

Serve = Callable[[], Awaitable[None]]
_SWEEP_SECONDS = 0.25


@dataclass(slots=True, eq=False)
class _Request:
    ident: str
    serve: Serve
    task: asyncio.Task[Any]
    cut_off: bool = False


class OpenRequests:
    """`works` says whether the credential with some id is still good. `ended` is the refusal."""

    def __init__(self, works: Callable[[str], bool], ended: Callable[[], Problem]) -> None:
        self._works = works
        self._ended = ended
        self._open: set[_Request] = set()
        self._sweep_timer: asyncio.TimerHandle | None = None

    async def run(self, ident: str, serve: Serve) -> None:
        """Run `serve`, and cut it short when the credential ends, so that no stream outlives it.

        This cancels the task as `asyncio.timeout` would, at a third of the cost to each request.
        """
        if not self._works(ident):
            raise self._ended()
        if self._sweep_timer is None:
            self._sweep_later()
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        self._open.add(request := _Request(ident, serve, task))
        try:
            await serve()
        except asyncio.CancelledError:
            if request.cut_off and task.cancelling() <= cancellations + 1:  # Only we cancelled it.
                raise self._ended() from None
            raise
        finally:
            self._open.discard(request)
            if request.cut_off:
                task.uncancel()

    def spare(self, serve: Serve) -> None:
        """Let the request that `serve` answers run to its end, even if its credential ends."""
        self._open = {request for request in self._open if request.serve is not serve}

    def cut_off_ended(self) -> None:
        for request in self._open:
            if not self._works(request.ident):
                # The request may be the one that is running now, and may end before it next waits.
                request.task.get_loop().call_soon(self._cut_off, request)

    def close(self) -> None:
        if self._sweep_timer is not None:
            self._sweep_timer.cancel()

    def _cut_off(self, request: _Request) -> None:
        if request in self._open:
            self._open.remove(request)
            request.cut_off = True
            request.task.cancel()

    def _sweep_later(self) -> None:
        """One timer serves all. A timer for each expiry would stand still during a suspension."""
        self._sweep_timer = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)

    def _sweep(self) -> None:
        self._sweep_timer = None
        self.cut_off_ended()
        if self._open:
            self._sweep_later()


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
