"""Empty files that name revoked links or tokens whose rows could not be deleted."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path


class Tombstones:
    """An empty file takes no block of the disk, so it can usually be made when the disk is full.

    These calls block.
    """

    def __init__(self, folder: Path, suffix: str) -> None:
        self._folder = folder
        self._suffix = suffix

    def ids(self) -> list[str]:
        return [file.stem for file in self._folder.glob(f"*{self._suffix}")]

    def add(self, ids: Iterable[str]) -> None:
        for ident in ids:
            (self._folder / f"{ident}{self._suffix}").touch(0o600)
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def remove(self, ids: Iterable[str]) -> None:
        for ident in ids:
            with contextlib.suppress(OSError):
                (self._folder / f"{ident}{self._suffix}").unlink()
