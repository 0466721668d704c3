BEGIN TRANSACTION;
CREATE TABLE approvals (
        id TEXT PRIMARY KEY, capability TEXT, call TEXT UNIQUE, state TEXT, expires REAL,
        trace TEXT, reason TEXT, arguments TEXT
    );
INSERT INTO "approvals" VALUES('4df82ea28d64','box__wipe','16ddde74cda94fc2010aeef8dd48634ed761c15074d6f49705dc8bcd9a3b6a19','pending',4.79820157006940841695e+09,'1b33cef83c2a3145','tidying','{"text": "waiting"}');
INSERT INTO "approvals" VALUES('13f01f55d97a','box__wipe','624520dbcc4da4783b8589bce21ef25fc0bbf449d4af4797c9a9a8d34e49dc9e','approved',4.79820157008225250255e+09,'08c6f0c9836f7476',NULL,NULL);
INSERT INTO "approvals" VALUES('c28cb0b6d9b8','box__wipe','245a17f6611efa7ae71838e8e1988087d1beedcf9f6d9f397de9540bd1993a14','denied',4.7982015700962705614e+09,'10c62b78305b2a97',NULL,NULL);
CREATE TABLE events (
        number INTEGER PRIMARY KEY AUTOINCREMENT, lasting INTEGER, time REAL,
        trace TEXT, stage TEXT, capability TEXT, outcome TEXT, detail TEXT
    );
INSERT INTO "events" VALUES(1,1,1.79820156990365314481e+09,'f57181da516579ed','discovery',NULL,'found','{"query": "save a note", "candidates": ["box__save", "box__look", "box__wipe"], "ranking": "keywords"}');
INSERT INTO "events" VALUES(2,1,1.7982015700594203472e+09,'f57181da516579ed','selection','box__save','ok','{"reason": "asked to"}');
INSERT INTO "events" VALUES(3,1,1.79820157005946826937e+09,'f57181da516579ed','validation','box__save','ok','{}');
INSERT INTO "events" VALUES(4,1,1.79820157005948257447e+09,'f57181da516579ed','authorization','box__save','ok','{"effect": "write"}');
INSERT INTO "events" VALUES(5,1,1.79820157005949544902e+09,'f57181da516579ed','invocation','box__save','ok','{}');
INSERT INTO "events" VALUES(6,0,1.79820157007074952126e+09,'1b33cef83c2a3145','selection','box__wipe','ok','{"reason": "tidying"}');
INSERT INTO "events" VALUES(7,0,1.79820157007083296775e+09,'1b33cef83c2a3145','validation','box__wipe','ok','{}');
INSERT INTO "events" VALUES(8,0,1.79820157007084536551e+09,'1b33cef83c2a3145','authorization','box__wipe','approval_required','{"approvalId": "4df82ea28d64"}');
INSERT INTO "events" VALUES(9,0,1.7982015700786862373e+09,'08c6f0c9836f7476','selection','box__wipe','ok','{}');
INSERT INTO "events" VALUES(10,0,1.79820157007874083512e+09,'08c6f0c9836f7476','validation','box__wipe','ok','{}');
INSERT INTO "events" VALUES(11,0,1.79820157007875323302e+09,'08c6f0c9836f7476','authorization','box__wipe','approval_required','{"approvalId": "13f01f55d97a"}');
INSERT INTO "events" VALUES(12,1,1.79820157008247756957e+09,'08c6f0c9836f7476','authorization','box__wipe','approved','{"approvalId": "13f01f55d97a"}');
INSERT INTO "events" VALUES(13,0,1.79820157009375429157e+09,'10c62b78305b2a97','selection','box__wipe','ok','{}');
INSERT INTO "events" VALUES(14,0,1.79820157009380412107e+09,'10c62b78305b2a97','validation','box__wipe','ok','{}');
INSERT INTO "events" VALUES(15,0,1.79820157009381818768e+09,'10c62b78305b2a97','authorization','box__wipe','approval_required','{"approvalId": "c28cb0b6d9b8"}');
INSERT INTO "events" VALUES(16,1,1.79820157009632921219e+09,'10c62b78305b2a97','authorization','box__wipe','denied','{"approvalId": "c28cb0b6d9b8"}');
CREATE TABLE pinned_servers (name TEXT PRIMARY KEY);
INSERT INTO "pinned_servers" VALUES('box');
CREATE TABLE pins (id TEXT PRIMARY KEY, server TEXT, fingerprint TEXT, definition TEXT);
INSERT INTO "pins" VALUES('box__look','box','8e42cc7d23b5d4e770ffdc313dca66baaf5cafeaed5ceba07a7f8f3f65523d00','{"description": "Look at a note.", "inputSchema": {"properties": {"die": {}, "hang": {}, "result": {}, "text": {}}, "type": "object"}, "name": "look"}');
INSERT INTO "pins" VALUES('box__save','box','1723955e98b8e67b1c127aee223cfd6a93dcce3042007fbad8d2f8d4dae2326e','{"description": "Save a note.", "inputSchema": {"properties": {"die": {}, "hang": {}, "result": {}, "text": {}}, "type": "object"}, "name": "save"}');
INSERT INTO "pins" VALUES('box__wipe','box','51d9284a35ace84e0751526b15299eda8c14a253f017d28a74f0505fc491cc1f','{"description": "Wipe the notes.", "inputSchema": {"properties": {"die": {}, "hang": {}, "result": {}, "text": {}}, "type": "object"}, "name": "wipe"}');
CREATE TABLE vectors (key BLOB PRIMARY KEY, vector BLOB);
CREATE INDEX events_by_trace ON events (trace, stage);
CREATE INDEX events_by_age ON events (lasting, number);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',16);
COMMIT;
PRAGMA user_version = 1;
