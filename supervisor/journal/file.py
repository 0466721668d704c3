"""The journal's file. It is in the supervisor's state, where a contained agent cannot reach it."""

from pathlib import Path

from supervisor.runtime.database import Database

FILE_NAME = "journal.sqlite3"

# Long text stands last in a row, so that a query for the other columns need not read it.
_MIGRATIONS = [
    """
    CREATE TABLE events (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, conversation TEXT, interaction INTEGER,
        kind TEXT, data BLOB
    );
    CREATE INDEX events_by_conversation ON events (conversation);
    CREATE INDEX events_by_interaction ON events (interaction);
    CREATE TABLE interactions (
        id INTEGER PRIMARY KEY, conversation TEXT, state TEXT, started REAL, ended REAL,
        pruned INTEGER DEFAULT 0, summary TEXT
    );
    CREATE INDEX interactions_by_state ON interactions (state);
    CREATE INDEX interactions_by_conversation ON interactions (conversation);
    CREATE TABLE interaction_texts (id INTEGER PRIMARY KEY, outcome TEXT, input TEXT);
    CREATE TABLE conversations (
        id TEXT PRIMARY KEY, title TEXT, created REAL, closed REAL, mode TEXT, model TEXT,
        session TEXT, lost_session TEXT
    );
    CREATE TABLE open_questions (
        id TEXT PRIMARY KEY, kind TEXT, conversation TEXT, interaction INTEGER
    );
    CREATE TABLE notes (name TEXT PRIMARY KEY, value)
    """,
    """
    CREATE TABLE actions (
        interaction INTEGER, kind TEXT, name TEXT, data BLOB, UNIQUE (interaction, kind, name)
    )
    """,
    "CREATE INDEX records ON events (seq) WHERE kind IN ('question', 'answer', 'notice')",
    """
    CREATE TABLE approvals (
        id TEXT PRIMARY KEY, key TEXT UNIQUE, subject TEXT, trace TEXT, conversation TEXT,
        interaction INTEGER, state TEXT, expires REAL, detail TEXT
    )
    """,
    # A session whose agent is '' was stored before we recorded that.
    """
    CREATE TABLE sessions (
        conversation TEXT, agent TEXT, mode TEXT, model TEXT, session TEXT, lost_session TEXT,
        PRIMARY KEY (conversation, agent)
    );
    INSERT INTO sessions SELECT id, '', mode, model, session, lost_session FROM conversations;
    ALTER TABLE conversations DROP COLUMN mode;
    ALTER TABLE conversations DROP COLUMN model;
    ALTER TABLE conversations DROP COLUMN session;
    ALTER TABLE conversations DROP COLUMN lost_session;
    ALTER TABLE conversations ADD COLUMN agent TEXT;
    CREATE INDEX usage_by_day ON actions (name) WHERE kind = 'usage'
    """,
    """
    CREATE TABLE requests (key TEXT UNIQUE, result TEXT);
    CREATE VIRTUAL TABLE words USING fts5(
        text, content = '', tokenize = 'unicode61 remove_diacritics 2'
    );
    CREATE TABLE unindexed (id INTEGER PRIMARY KEY);
    INSERT INTO unindexed SELECT id FROM interactions;
    CREATE TRIGGER to_index AFTER INSERT ON interactions
    BEGIN INSERT INTO unindexed VALUES (new.id); END
    """,
]


def open_journal(state_dir: Path) -> Database:
    return Database(state_dir / FILE_NAME, _MIGRATIONS)
