-- A recording as format version 1 wrote it. Later versions must still read it.
PRAGMA auto_vacuum = 1;
PRAGMA application_id = 1953655149;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE chunks (series INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
        data BLOB NOT NULL, UNIQUE (series, last), UNIQUE (last, series));
INSERT INTO "chunks" VALUES(1,1800000000000,1800003570000,X'789CEDD7410D80301044D1590B3D61803B522A804B1D1012EE78C10852EA84AA687E68E719F8D9CC69B531F2C5D8C558A0EE037503EACEE673D75D777FDB5565E860E86450F3DAE082419DFB42DD04756D6C37D42D507785BAFE7FAD87066A362A5C');
CREATE TABLE kills (namespace TEXT, pod TEXT, pod_uid TEXT, container TEXT, run INTEGER,
        time INTEGER NOT NULL, memory_limit REAL, memory_request REAL,
        PRIMARY KEY (namespace, pod, pod_uid, container, run)) WITHOUT ROWID;
INSERT INTO "kills" VALUES('shop','web-old-1','uid','app',0,1800000060000,536870912.0,NULL);
CREATE TABLE owners (namespace TEXT, kind TEXT, name TEXT, owner_kind TEXT, owner_name TEXT,
        labels TEXT NOT NULL, until INTEGER NOT NULL,
        PRIMARY KEY (namespace, kind, name, owner_kind, owner_name)) WITHOUT ROWID;
INSERT INTO "owners" VALUES('shop','Job','chore','','','{"team":"café"}',1800010800000);
INSERT INTO "owners" VALUES('shop','Pod','web-old-1','ReplicaSet','web-old','{}',1800010800000);
INSERT INTO "owners" VALUES('shop','ReplicaSet','web-old','Deployment','web','{}',1800010800000);
CREATE TABLE recent (series INTEGER, time INTEGER, nanocores INTEGER NOT NULL,
        cpu_microseconds INTEGER NOT NULL, memory INTEGER NOT NULL, started INTEGER NOT NULL,
        PRIMARY KEY (series, time)) WITHOUT ROWID;
INSERT INTO "recent" VALUES(1,1800003600000,-1,900000000,314572920,1799996400000);
INSERT INTO "recent" VALUES(1,1800003630000,-1,907500000,314572921,1799996400000);
INSERT INTO "recent" VALUES(1,1800003660000,-1,915000000,314572922,1799996400000);
CREATE TABLE series (id INTEGER PRIMARY KEY, namespace TEXT NOT NULL, pod TEXT NOT NULL,
        container TEXT NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
        UNIQUE (namespace, pod, container));
INSERT INTO "series" VALUES(1,'shop','web-old-1','app',1800000000000,1800003660000);
CREATE TABLE settings (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "settings" VALUES('max_size',2147483648);
INSERT INTO "settings" VALUES('retention',7776000000);
COMMIT;
