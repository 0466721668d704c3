BEGIN TRANSACTION;
CREATE TABLE always (host TEXT PRIMARY KEY, by TEXT, time REAL);
INSERT INTO "always" VALUES('registry.invalid','owner',1.79856612641110920908e+09);
CREATE TABLE connections (
        interaction INTEGER, allowed INTEGER, host TEXT, port INTEGER, shared INTEGER,
        count INTEGER, UNIQUE (interaction, allowed, host, port, shared)
    );
INSERT INTO "connections" VALUES(4,1,'registry.invalid',80,0,1);
CREATE TABLE pruned (through INTEGER);
INSERT INTO "pruned" VALUES(-1);
COMMIT;
PRAGMA user_version = 1;
