-- The first is missing unless this is a shard, and the second on a shard of format 1. Only a
-- gateway has the third.
SELECT pg_catalog.to_regclass('shardring.cluster'), pg_catalog.to_regclass('shardring.history'),
       pg_catalog.to_regclass('shardring.built');
