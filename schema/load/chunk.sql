-- The chunk at position $2 of the rows that change $1 has staged.
SELECT chunk FROM shardring.staged WHERE change = $1 AND position = $2;
