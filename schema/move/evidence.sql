-- What this shard remembers of the move $1, whose tokens are $2. The columns are those of
-- struct evidence.
SELECT coalesce(r.receipt::text, ''), r.purging, r.diverged,
       $2::int8multirange && (shardring.settled() + shardring.leaving()),
       EXISTS (SELECT FROM shardring.arrival_writes WHERE token <@ $2),
       EXISTS (SELECT FROM shardring.strays WHERE move = $1),
       a.source_started, a.target_started, coalesce(a.source_timeline, -1)
  FROM (SELECT $1::text) AS asked(move)
  LEFT JOIN shardring.receipts r USING (move)
  LEFT JOIN shardring.arrivals a USING (move);
