-- Which shard of which cluster this database is or was, and whether it claims any token.
SELECT id, shard, NOT isempty(shardring.settled() + shardring.leaving() + shardring.arriving()),
       shardring.revision()
  FROM shardring.cluster;
