-- What a reference write keeps while it is in progress. Between writes both tables are empty.

-- Each row that the write has inserted, updated or deleted. Rows that one statement wrote to one
-- table or partition have the same `step`.
DROP TABLE shardring.captured;
CREATE UNLOGGED TABLE shardring.captured (
    leaf    regclass NOT NULL,
    step    int8 NOT NULL,
    old_row text,
    new_row text
);
ALTER TABLE shardring.captured REPLICA IDENTITY FULL;

-- Inserting a row schedules the check that the write is signed before it commits.
CREATE UNLOGGED TABLE shardring.commit_checks (is_probe bool NOT NULL);
ALTER TABLE shardring.commit_checks REPLICA IDENTITY FULL;

-- From now on `writer` is the last transaction that began a write or applied one, and `tally` is
-- NULL unless that transaction is capturing. It and `schema_stamp` show whether the write has
-- changed the schema.
ALTER TABLE shardring.reference ADD schema_stamp text;
UPDATE shardring.reference SET writer = NULL, tally = NULL;
