BEGIN TRANSACTION;
CREATE TABLE interactions (
        id INTEGER PRIMARY KEY, state TEXT, started REAL, ended REAL, input TEXT, outcome TEXT
    );
INSERT INTO "interactions" VALUES(0,'completed',1.79820157010539817812e+09,1.79820157011285543442e+09,'echo kept é','{"value": "kept \u00e9\n"}');
INSERT INTO "interactions" VALUES(1,'rejected',1.79820157011761355397e+09,1.79820157012383890146e+09,'echo why >&2; exit 3','"sh exited with status 3.\nThe end of its stderr:\nwhy"');
INSERT INTO "interactions" VALUES(2,'cancelled',1.79820157012973189354e+09,1.79820157020437335973e+09,'sleep 600','null');
INSERT INTO "interactions" VALUES(3,'completed',1.79820157203007888798e+09,1.79820157203448390955e+09,'hi','{"value": "9736 1"}');
INSERT INTO "interactions" VALUES(4,'pending',1.79820157205386686326e+09,NULL,'ignore','null');
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT);
INSERT INTO "notes" VALUES('acp session','9736');
CREATE INDEX interactions_by_state ON interactions (state, id);
COMMIT;
PRAGMA user_version = 1;
