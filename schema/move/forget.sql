-- Drops what this shard keeps about the move $1, whose tokens are $2. The receipt stays, because
-- it is needed if the other shard fails over later.
WITH copies AS (DELETE FROM shardring.copies WHERE move = $1),
     arrivals AS (DELETE FROM shardring.arrivals WHERE move = $1),
     writes AS (DELETE FROM shardring.arrival_writes WHERE token <@ $2::int8multirange)
DELETE FROM shardring.strays WHERE move = $1;
