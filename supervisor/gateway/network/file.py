"""The guard's file. It is in the supervisor's state, where a contained agent cannot reach it."""

from pathlib import Path

from supervisor.runtime.database import Database

_MIGRATIONS = [
    """
    CREATE TABLE always (host TEXT PRIMARY KEY, by TEXT, time REAL);
    CREATE TABLE connections (
        interaction INTEGER, allowed INTEGER, host TEXT, port INTEGER, shared INTEGER,
        count INTEGER, UNIQUE (interaction, allowed, host, port, shared)
    );
    CREATE TABLE pruned (through INTEGER);
    INSERT INTO pruned VALUES (-1)
    """
]


def open_network_file(state_dir: Path) -> Database:
    return Database(state_dir / "network.sqlite3", _MIGRATIONS)
