-- How this shard differs from a cluster whose map has revision $1 and epoch $2, and gives it the
-- tokens $3. The tokens $4 are moving, and do not count. No row if its map is the newer one.
WITH claim AS (
    SELECT shardring.settled() + shardring.leaving()
           + CASE WHEN shardring.arrival_epoch() <= $2::int8 THEN shardring.arriving() ELSE '{}' END
           AS tokens
)
SELECT NOT isempty($3::int8multirange - tokens - $4::int8multirange) AS lacks_tokens,
       NOT isempty(tokens - $3 - $4) AS claims_tokens,
       NOT isempty((SELECT coalesce(range_agg(s.tokens), '{}') FROM shardring.strays s)
                   + shardring.leaving() + shardring.arriving() - $4) AS in_mid_move,
       (SELECT id FROM shardring.history ORDER BY id DESC LIMIT 1) AS newest_change
  FROM claim
 WHERE shardring.revision() <= $1::int8;
