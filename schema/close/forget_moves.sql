-- Drops all that a repaired shard keeps about moves, and ends the caller's transaction.
DELETE FROM shardring.copies;
DELETE FROM shardring.arrivals;
DELETE FROM shardring.arrival_writes;
DELETE FROM shardring.strays;
COMMIT;
