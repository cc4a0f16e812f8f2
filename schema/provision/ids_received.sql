-- The ranges that change $1 gave to the shard $2, by sequence, as far as this shard knows.
SELECT coalesce(json_object_agg(sequence, ARRAY[first, last]), '{}')
  FROM shardring.id_grants WHERE change = $1 AND shard = $2;
