-- The chunks of the rows that change $1 has staged, in order.
SELECT chunk FROM shardring.staged WHERE change = $1 ORDER BY position;
