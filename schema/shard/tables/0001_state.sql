-- Format 1 of the shardring schema: all that a shard stores. This file is released, and frozen.
--
-- Every table has a replica identity, for the sake of FOR ALL TABLES publications. Who may read
-- each is settled in ../functions.

CREATE SCHEMA shardring;
GRANT USAGE ON SCHEMA shardring TO PUBLIC;

-- One row. Views spell out its map.
CREATE TABLE shardring.cluster (
    id     uuid PRIMARY KEY,
    format int NOT NULL,
    shard  text NOT NULL,
    map    jsonb NOT NULL
);

-- Tokens of which this shard may hold rows that another shard serves.
CREATE TABLE shardring.strays (
    move   text PRIMARY KEY,
    tokens int8multirange NOT NULL
);

-- Empty. Transactions on leaving keys share a lock on it, and the cutover takes it alone.
CREATE TABLE shardring.turnstile ();

-- The journal: every change, and the plan of the one that is open.
CREATE TABLE shardring.changes (
    id    int8 PRIMARY KEY,
    entry jsonb NOT NULL,
    plan  jsonb
);

-- A move into this shard. Each of its transactions here starts by updating this row.
CREATE TABLE shardring.arrivals (
    move  text PRIMARY KEY,
    fence text NOT NULL, -- of the mover that may write
    mark  text NOT NULL  -- names the source's logs
);

-- The tables of such a move as they were when it began, and how far each has been copied.
CREATE TABLE shardring.copies (
    move         text REFERENCES shardring.arrivals,
    relation     text,
    table_id     int NOT NULL,
    source_print text NOT NULL,
    target_print text NOT NULL,
    next_block   int8, -- NULL until the target has been emptied
    end_block    int8 NOT NULL,
    rows         int8 NOT NULL DEFAULT 0,
    PRIMARY KEY (move, relation)
);

-- Ranges of ids: those that this shard gave to others, and those that it was given.
CREATE TABLE shardring.id_grants (
    change   int8,
    sequence text,
    shard    text,
    first    int8 NOT NULL,
    last     int8 NOT NULL,
    PRIMARY KEY (change, sequence, shard)
);

-- Shards that have been given the reference tables. One that is joining gets no writes until then.
CREATE TABLE shardring.followers (shard text PRIMARY KEY);

-- Where reference writes stand. One row, which a new shard gets with its reference tables.
CREATE TABLE shardring.reference (
    secret     bytea PRIMARY KEY,
    serial     int8 NOT NULL DEFAULT 0,
    last_write bytea NOT NULL DEFAULT '',
    writer     xid8, -- the transaction that is capturing
    tally      int8  -- sharded_tally() when it began
);
INSERT INTO shardring.reference VALUES (uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));

-- The old and new rows of the write in progress.
CREATE UNLOGGED TABLE shardring.captured (leaf regclass NOT NULL, image text NOT NULL);
ALTER TABLE shardring.captured REPLICA IDENTITY FULL;

-- These constants are stored state too. shardring.define gives them new values.
CREATE FUNCTION shardring.settled() RETURNS int8multirange
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS 'BEGIN RETURN ''{}''::int8multirange; END';
CREATE FUNCTION shardring.leaving() RETURNS int8multirange
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS 'BEGIN RETURN ''{}''::int8multirange; END';
CREATE FUNCTION shardring.arriving() RETURNS int8multirange
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS 'BEGIN RETURN ''{}''::int8multirange; END';
CREATE FUNCTION shardring.arrival_epoch() RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS 'BEGIN RETURN ''0''::bigint; END';
CREATE FUNCTION shardring.revision() RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS 'BEGIN RETURN ''0''::bigint; END'; -- of the map
CREATE FUNCTION shardring.is_split() RETURNS boolean
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS 'BEGIN RETURN ''t''::boolean; END'; -- false on an only shard
