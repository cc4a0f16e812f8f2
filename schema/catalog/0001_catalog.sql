-- The catalog, format 1: one host's copy of the cluster's map and history.

PRAGMA application_id = 0x53524E47; -- "SRNG"
PRAGMA user_version = 1;

CREATE TABLE cluster (
    id        TEXT NOT NULL,
    epoch     INTEGER NOT NULL,
    revision  INTEGER NOT NULL,
    placement TEXT NOT NULL CHECK (placement IN ('balanced', 'hashed')),
    vnodes    INTEGER NOT NULL,
    checksum  INTEGER NOT NULL -- of the ring, since SQLite does not notice a changed byte
);

CREATE TABLE shards (
    position INTEGER PRIMARY KEY, -- from 0
    name     TEXT NOT NULL UNIQUE,
    address  TEXT NOT NULL,
    user     TEXT,
    weight   REAL NOT NULL
);

CREATE TABLE replicas (
    shard   INTEGER NOT NULL REFERENCES shards,
    address TEXT NOT NULL
);

-- A key belongs to the first virtual node at or after its token.
CREATE TABLE vnodes (
    token INTEGER PRIMARY KEY CHECK (token BETWEEN 0 AND 4294967295),
    shard INTEGER NOT NULL REFERENCES shards
);

CREATE TABLE tables (
    id         INTEGER PRIMARY KEY,
    name       TEXT NOT NULL UNIQUE,
    role       TEXT NOT NULL CHECK (role IN ('sharded', 'reference', 'local')),
    key_column TEXT,
    key_kind   TEXT CHECK (key_kind IN ('int', 'text', 'uuid'))
);

CREATE TABLE pins (
    token    INTEGER PRIMARY KEY,
    key      TEXT NOT NULL,
    key_kind TEXT NOT NULL,
    shard    TEXT NOT NULL
);

-- The summaries of the journal's entries, as JSON. The shards have the whole entries.
CREATE TABLE changes (
    id    INTEGER PRIMARY KEY,
    entry TEXT NOT NULL
);
