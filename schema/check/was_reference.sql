-- A row if $1 was a reference table when this database was a shard.
SELECT 1 FROM shardring.tables WHERE name = $1 AND role = 'reference';
