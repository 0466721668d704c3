"""Prints the rows of an `interactions.sqlite3` in format 1, as lines of JSON.

It reads a copy, since SQLite would write to the file to take in its write-ahead log.
"""

import contextlib
import json
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path
from typing import Any


def print_rows(file: Path, scratch: Path) -> None:
    for source in (file, file.with_name(f"{file.name}-wal")):
        if source.is_file():
            shutil.copyfile(source, scratch / source.name)
        elif source == file:
            sys.exit("it is not a regular file")
    with contextlib.closing(sqlite3.connect(scratch / file.name)) as database:
        database.text_factory = lambda data: data.decode(errors="replace")
        database.execute("PRAGMA trusted_schema = OFF")
        if database.execute("SELECT 1 FROM sqlite_master WHERE type = 'view'").fetchone():
            sys.exit("it has a view, which no release wrote")  # One could have endless rows.
        query = "SELECT id, state, started, ended, input, outcome FROM interactions ORDER BY id"
        for *fields, outcome in database.execute(query):
            _print([*fields, _parse(outcome)])
        for (session,) in database.execute("SELECT value FROM notes WHERE name = 'acp session'"):
            _print(["session", session])


def _parse(outcome: Any) -> Any:
    try:
        return json.loads(outcome)
    except (TypeError, ValueError, RecursionError):
        return None


def _print(row: list[Any]) -> None:
    print(json.dumps(row, default=lambda blob: None))


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory() as folder:
            print_rows(Path(sys.argv[1]), Path(folder))
    except (OSError, sqlite3.Error) as error:
        sys.exit(str(error))
