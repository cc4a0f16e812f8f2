-- Forgets that this shard took writes to the tokens $1 while they were arriving.
DELETE FROM shardring.arrival_writes WHERE token <@ $1::int8multirange;
