"""The file of a release's interactions was the agent's to write."""

import contextlib
import os
import sqlite3
from pathlib import Path

import pytest

SETTINGS = '[agent]\nkind = "command"\ncommand = "cat"\ndata_dir = ".supervisor-agent"'
SQL = (Path(__file__).with_name("0.1.0") / "interactions.sql").read_text()
BAD_ROWS = """
    INSERT INTO interactions VALUES
        (9223372036854775807, 'cancelled', 1.0, 1.0, 'too high', 'null'),
        (-1, 'cancelled', 1.0, 1.0, 'too low', 'null'),
        (5, 'owned', 1.0, 1.0, 'no state', 'null'),
        (6, 'completed', 1.0, 1.0, 'no value', '{"questions": []}'),
        (7, 'completed', 1.0, 1.0, 'no JSON', '{'),
        (8, 'cancelled', 1e300, 1.0, 'no time', 'null'),
        (9, 'cancelled', 1.0, 1.0, x'00', 'null')
"""
ENDLESS = """
    DROP TABLE interactions;
    CREATE VIEW interactions AS WITH RECURSIVE n(id) AS (SELECT 0 UNION SELECT id + 1 FROM n)
    SELECT id, 'cancelled' state, 1.0 started, 1.0 ended, '' input, 'null' outcome FROM n
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / ".supervisor-agent").mkdir()
    return tmp_path / ".supervisor-agent" / "interactions.sqlite3"


def write(file, *scripts):
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.executescript(";".join(scripts))


def ids(supervisor):
    return [row["interactionId"] for row in supervisor.call("interaction_list")["interactions"]]


def test_bad_rows_are_counted_the_rest_come_in_once_and_the_file_is_left_alone(launch, file):
    write(file, SQL, BAD_ROWS)
    before = file.read_bytes()
    first = launch(SETTINGS, folder=file.parent.parent).ready()
    assert ids(first) == list("43210")
    assert "7 of its rows" in first.agent()["warnings"][0]
    first.stop()
    assert (file.read_bytes(), list(file.parent.iterdir())) == (before, [file])
    write(file, "INSERT INTO interactions VALUES (50, 'cancelled', 1.0, 1.0, 'planted', 'null')")
    assert ids(launch(SETTINGS, folder=first.folder).ready()) == list("43210")


def test_rows_that_are_still_in_the_write_ahead_log_come_in(launch, file):
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.executescript("PRAGMA journal_mode = WAL;" + SQL)
        assert ids(launch(SETTINGS, folder=file.parent.parent).ready()) == list("43210")


@pytest.mark.parametrize(
    "spoil",
    [os.mkfifo, lambda file: file.write_text("junk " * 99), lambda file: write(file, SQL, ENDLESS)],
    ids=["a FIFO", "junk", "an endless view"],
)
def test_a_hostile_file_is_a_warning_and_the_agent_works(launch, file, spoil):
    spoil(file)
    supervisor = launch(SETTINGS, folder=file.parent.parent).ready()
    assert "interactions.sqlite3" in supervisor.agent()["warnings"][0]
    assert supervisor.call("interaction_start", input="hi") == {"interactionId": "0"}
