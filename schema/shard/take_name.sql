-- Makes this database shard $3 of cluster $1, in format $2. Touches no row if it belongs to another
-- cluster, or serves tokens under another name.
INSERT INTO shardring.cluster AS c (id, format, shard, map)
SELECT $1, $2, $3, '{}' WHERE NOT EXISTS (SELECT FROM shardring.cluster WHERE id <> $1::uuid)
    ON CONFLICT (id) DO UPDATE SET shard = excluded.shard
 WHERE c.shard = excluded.shard
    OR isempty(shardring.settled() + shardring.leaving() + shardring.arriving());
