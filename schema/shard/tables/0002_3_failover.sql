-- Format 2: what a move needs in order to notice that one of its shards has failed over.

-- The last round writes a random receipt on the target, and the cutover the same on the source.
CREATE TABLE shardring.receipts (
    move     text PRIMARY KEY,
    receipt  uuid NOT NULL,
    purging  bool NOT NULL DEFAULT false, -- the source has begun to delete the move's rows
    diverged bool NOT NULL DEFAULT false  -- it lost the first cutover, and may have rows to keep
);

-- The tokens of the rows that applications wrote here while those tokens were arriving.
CREATE TABLE shardring.arrival_writes (token int8 NOT NULL);
ALTER TABLE shardring.arrival_writes REPLICA IDENTITY FULL;

-- When the two servers had started. One that has not started again has lost no commit.
ALTER TABLE shardring.arrivals ADD source_started int8, ADD target_started int8;

-- The source's timeline in the rounds that the target has had; NULL before the first.
ALTER TABLE shardring.arrivals ADD source_timeline int8;

-- The changes whose new shards this shard knows to be filled.
CREATE TABLE shardring.fills (change int8 PRIMARY KEY);

-- Format 1 had none of this, so a change that it left open is taken at its word.
INSERT INTO shardring.fills
SELECT id FROM shardring.journal WHERE plan IS NOT NULL AND entry -> 'filled' = 'true';

INSERT INTO shardring.receipts (move, receipt)
SELECT DISTINCT move.name, '00000000-0000-0000-0000-000000000000'::uuid
  FROM shardring.cluster, shardring.journal,
       jsonb_to_recordset(plan -> 'moves')
       AS move(name text, source text, target text, tokens int8multirange)
 WHERE CASE shard WHEN move.source THEN NOT tokens && (shardring.settled() + shardring.leaving())
                  WHEN move.target THEN tokens && (shardring.settled() + shardring.arriving()) END;
