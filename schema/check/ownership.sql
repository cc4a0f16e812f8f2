-- Gaps and overlaps: where this shard's claims differ from $1, its tokens in the ring of epoch $2.
WITH claim AS (
    SELECT shardring.settled() + shardring.leaving()
           + CASE WHEN shardring.arrival_epoch() <= $2::int8 THEN shardring.arriving() ELSE '{}' END
           AS tokens
)
SELECT 'problem', format(message, shard), format('Tokens %s.', left(tokens::text, 200)),
       'A restore or a failover may have taken a shard back to before a move. Bring back its '
       'newer state; until then, keep the application from those keys.', NULL
  FROM (SELECT 'shard "%s" refuses tokens that the ring gives it', $1::int8multirange - tokens
          FROM claim
        UNION ALL
        SELECT 'shard "%s" claims tokens that the ring gives another', tokens - $1 FROM claim
       ) AS difference(message, tokens), shardring.cluster
 WHERE NOT isempty(tokens)
UNION ALL
SELECT 'warning',
       format('%s holds %s', oid::regclass, obj_description(oid, 'pg_class')),
       'They may be out of date. Nothing reads this table.',
       format('Take what you need from it, then: DROP TABLE %s;', oid::regclass), NULL
  FROM pg_class
 WHERE relnamespace = 'shardring'::regnamespace AND relkind = 'r' AND relname LIKE 'salvage\_%';
