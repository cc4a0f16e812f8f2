-- The first is missing unless this is a shard, and the second on a shard of format 1.
SELECT pg_catalog.to_regclass('shardring.cluster'), pg_catalog.to_regclass('shardring.history');
