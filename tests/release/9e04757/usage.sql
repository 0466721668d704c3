BEGIN TRANSACTION;
CREATE TABLE days (
        day TEXT, provider TEXT, model TEXT, interaction INTEGER,
        input INTEGER, output INTEGER, cache_read INTEGER, cache_write INTEGER,
        calls INTEGER, estimated_calls INTEGER,
        PRIMARY KEY (day, provider, model, interaction)
    ) WITHOUT ROWID;
INSERT INTO "days" VALUES('2026-12-29','anthropic','m',3,100,20,0,0,1,0);
CREATE TABLE shares (
        day TEXT, provider TEXT, model TEXT, interaction INTEGER,
        input INTEGER, output INTEGER, cache_read INTEGER, cache_write INTEGER,
        calls INTEGER, estimated_calls INTEGER,
        PRIMARY KEY (day, provider, model, interaction)
    ) WITHOUT ROWID;
CREATE INDEX days_by_interaction ON days (interaction);
CREATE INDEX shares_by_interaction ON shares (interaction)
    ;
COMMIT;
PRAGMA user_version = 1;
