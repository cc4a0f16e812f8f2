-- Format 2: a load's rows, from before any shard commits it until this one has.

-- In order, the chunks are this shard's input for COPY. A row may span chunks.
CREATE TABLE shardring.staged (
    change   int8,
    position int8,
    chunk    bytea NOT NULL,
    PRIMARY KEY (change, position)
);
ALTER TABLE shardring.staged ALTER chunk SET STORAGE EXTERNAL; -- to compress it would be slower
