BEGIN TRANSACTION;
CREATE TABLE approvals (
        id TEXT PRIMARY KEY, capability TEXT, call TEXT UNIQUE, state TEXT, expires REAL,
        trace TEXT, reason TEXT, arguments TEXT
    );
INSERT INTO "approvals" VALUES('a3308330029d','box__wipe','6c04f3134daf54a831dd9ef6463a97a980b994cc584363760c7e88d0d3833fbe','pending',4.79856612644324779506e+09,'a628d71e31f189a8',NULL,'{"text": "waits"}');
CREATE TABLE events (
        number INTEGER PRIMARY KEY AUTOINCREMENT, lasting INTEGER, time REAL,
        trace TEXT, stage TEXT, capability TEXT, outcome TEXT, detail TEXT
    );
INSERT INTO "events" VALUES(1,0,1.79856612632080221179e+09,'1fd07eb062caf58a','selection','box__look','ok','{}');
INSERT INTO "events" VALUES(2,0,1.79856612632091665267e+09,'1fd07eb062caf58a','validation','box__look','ok','{}');
INSERT INTO "events" VALUES(3,0,1.79856612632093977926e+09,'1fd07eb062caf58a','authorization','box__look','ok','{"effect": "read"}');
INSERT INTO "events" VALUES(4,0,1.798566126320956707e+09,'1fd07eb062caf58a','invocation','box__look','ok','{}');
INSERT INTO "events" VALUES(5,1,1.79856612632420468332e+09,'4591b0234a800d0a','selection','box__save','ok','{}');
INSERT INTO "events" VALUES(6,1,1.79856612632429718971e+09,'4591b0234a800d0a','validation','box__save','ok','{}');
INSERT INTO "events" VALUES(7,1,1.79856612632440137863e+09,'4591b0234a800d0a','authorization','box__save','ok','{"effect": "write"}');
INSERT INTO "events" VALUES(8,1,1.79856612632443094252e+09,'4591b0234a800d0a','invocation','box__save','ok','{}');
INSERT INTO "events" VALUES(9,0,1.79856612644393467899e+09,'a628d71e31f189a8','selection','box__wipe','ok','{}');
INSERT INTO "events" VALUES(10,0,1.79856612644397687904e+09,'a628d71e31f189a8','validation','box__wipe','ok','{}');
INSERT INTO "events" VALUES(11,0,1.79856612644399404526e+09,'a628d71e31f189a8','authorization','box__wipe','approval_required','{"approvalId": "a3308330029d"}');
CREATE TABLE past_queries (
        number INTEGER PRIMARY KEY, capability TEXT, fingerprint TEXT, words TEXT,
        model TEXT, vector BLOB, UNIQUE (capability, fingerprint, words)
    );
CREATE TABLE pinned_servers (name TEXT PRIMARY KEY);
INSERT INTO "pinned_servers" VALUES('box');
INSERT INTO "pinned_servers" VALUES('notes');
CREATE TABLE pins (id TEXT PRIMARY KEY, server TEXT, fingerprint TEXT, definition TEXT);
INSERT INTO "pins" VALUES('box__look','box','8e42cc7d23b5d4e770ffdc313dca66baaf5cafeaed5ceba07a7f8f3f65523d00','{"description": "Look at a note.", "inputSchema": {"properties": {"die": {}, "hang": {}, "result": {}, "text": {}}, "type": "object"}, "name": "look"}');
INSERT INTO "pins" VALUES('box__save','box','1723955e98b8e67b1c127aee223cfd6a93dcce3042007fbad8d2f8d4dae2326e','{"description": "Save a note.", "inputSchema": {"properties": {"die": {}, "hang": {}, "result": {}, "text": {}}, "type": "object"}, "name": "save"}');
INSERT INTO "pins" VALUES('box__wipe','box','51d9284a35ace84e0751526b15299eda8c14a253f017d28a74f0505fc491cc1f','{"description": "Wipe the notes.", "inputSchema": {"properties": {"die": {}, "hang": {}, "result": {}, "text": {}}, "type": "object"}, "name": "wipe"}');
INSERT INTO "pins" VALUES('notes__add_note','notes','63a93bb20526139e6795b9d03bba9d4dd1c0412cb67b3e51aec61a9b616b5a4a','{"description": "Add a note.", "inputSchema": {"properties": {"text": {"type": "string"}}, "required": ["text"], "type": "object"}, "name": "add_note", "outputSchema": {"additionalProperties": {"type": "string"}, "type": "object"}}');
INSERT INTO "pins" VALUES('notes__show_tokens','notes','5a023019e6e0162c64897a7d3311b1f96e46da01efada954f4954da926bcee53','{"description": "Show the caller''s own tokens.", "inputSchema": {"properties": {}, "type": "object"}, "name": "show_tokens", "outputSchema": {"additionalProperties": {"items": {"type": "string"}, "type": "array"}, "type": "object"}}');
CREATE TABLE vectors (key BLOB PRIMARY KEY, vector BLOB);
CREATE INDEX events_by_trace ON events (trace, stage);
CREATE INDEX events_by_age ON events (lasting, number);
CREATE INDEX past_queries_by_words ON past_queries (words)
    ;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',11);
COMMIT;
PRAGMA user_version = 2;
