-- The ranges of the sequence $1 that this shard has recorded.
SELECT change, shard, first, last FROM shardring.id_grants WHERE sequence = $1;
