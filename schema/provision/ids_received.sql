-- Where the ranges begin that change $1 gave to the shard $2.
SELECT sequence, first FROM shardring.id_grants WHERE change = $1 AND shard = $2;
