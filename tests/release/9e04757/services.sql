BEGIN TRANSACTION;
CREATE TABLE services (
        name TEXT PRIMARY KEY, command TEXT NOT NULL, cwd TEXT NOT NULL, owner TEXT NOT NULL
    );
INSERT INTO "services" VALUES('web','["sh", "-c", "touch ran-web; exec sleep 600"]','','operator');
COMMIT;
PRAGMA user_version = 1;
