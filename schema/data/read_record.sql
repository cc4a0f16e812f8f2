-- Whether change $1 is closed, and its commit record on this shard. Locking the row waits for a
-- COMMIT that is still in progress.
SELECT plan IS NULL, plan -> 'mark' FROM shardring.journal WHERE id = $1 FOR UPDATE
