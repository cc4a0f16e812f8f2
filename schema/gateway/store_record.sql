-- Stores where the gateway is, unless this shard has a later word.
WITH older AS (DELETE FROM shardring.gateway WHERE serial < $1)
INSERT INTO shardring.gateway VALUES ($1, nullif($2, ''), nullif($3, '')) ON CONFLICT DO NOTHING
