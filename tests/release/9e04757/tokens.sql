BEGIN TRANSACTION;
CREATE TABLE tokens (
        id TEXT PRIMARY KEY, issuer TEXT NOT NULL, name TEXT NOT NULL, scopes TEXT NOT NULL,
        created INTEGER NOT NULL, expires INTEGER NOT NULL, last_used INTEGER,
        makers TEXT NOT NULL, sign_in INTEGER NOT NULL, client TEXT,
        access_hash TEXT NOT NULL, access_expires INTEGER NOT NULL,
        refresh_hash TEXT NOT NULL, family_hash TEXT NOT NULL
    );
INSERT INTO "tokens" VALUES('3c2934b25844bdd7','574928e085802af0d9ce29c5bdb012bf96ea1355ecb289bf652be6ece6ce7824','live','read',3375366132,3383142133,NULL,'',0,NULL,'c751c9e6283d09e69d5294497fc0d0c0fa121871daeb2f135e58558091a846f0',3383142133,'','');
INSERT INTO "tokens" VALUES('fe1a7b9c799e28d8','574928e085802af0d9ce29c5bdb012bf96ea1355ecb289bf652be6ece6ce7824','tombstone','read',3375366132,3383142133,NULL,'',0,NULL,'8cf8c120143c77ccbcd18c67464c7b12eab80727a3a97151380bb0066a240fd9',3383142133,'','');
INSERT INTO "tokens" VALUES('22fc685395e0f18a','574928e085802af0d9ce29c5bdb012bf96ea1355ecb289bf652be6ece6ce7824','Unnamed client','read run',3375366132,3383142133,NULL,'',0,'{"id": "c1.WyJLeHVXTnpfWiIsIlVubmFtZWQgY2xpZW50IiwiIiwiaHR0cHM6Ly9jbGllbnQudGVzdC9jYWxsYmFjayJd", "name": "Unnamed client", "audience": "http://127.0.0.1:11958/_supervisor/mcp"}','09bcedcf9fbafc81116cffa6aaf4795627f872b12e8348b02a9c55bdbcab1349',3375369732,'68e88cdecd686ce4a122adef53bd59ed29333629cf80da7b8c8d9c9e8c6faa63','3e7e34bed676d46d23298fb8acf51001b71c4bc2ca2052230a61b7d46247e23b');
COMMIT;
PRAGMA user_version = 1;
