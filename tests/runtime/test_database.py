import contextlib

import pytest

from supervisor.runtime.database import Database
from supervisor.runtime.errors import StorageError

FIRST, SECOND = "CREATE TABLE t (a); INSERT INTO t VALUES ('kept')", "ALTER TABLE t ADD b DEFAULT 2"


def rows(path, *migrations):
    with contextlib.closing(Database(path, migrations)) as database:
        return database.write_now(lambda db: db.execute("SELECT * FROM t").fetchall(), durable=True)


def test_an_older_file_is_migrated_whole_or_not_at_all_and_a_newer_one_is_refused(tmp_path):
    path = tmp_path / "state" / "file"
    assert rows(path, FIRST) == [("kept",)]
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    with pytest.raises(StorageError, match="syntax"):
        rows(path, FIRST, "DELETE FROM t; nonsense")
    assert rows(path, FIRST, SECOND) == [("kept", 2)]
    with pytest.raises(StorageError, match="newer release"):
        rows(path, FIRST)


def test_another_kind_of_file_is_named_and_left_alone(tmp_path):
    (path := tmp_path / "file").write_text("precious " * 20)
    with pytest.raises(StorageError, match=r"is damaged.*backup"):
        rows(path, FIRST)
    assert path.read_text() == "precious " * 20
