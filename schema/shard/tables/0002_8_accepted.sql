-- Format 2: the differences from one database that the operator has accepted. A detail may be too
-- long for an index, so there is no primary key.
CREATE TABLE shardring.accepted (kind text NOT NULL, object text NOT NULL, detail text NOT NULL);
ALTER TABLE shardring.accepted REPLICA IDENTITY FULL;
