-- Sums "part" (token, key, rows, bytes) by token, over the tokens $1. The load is bytes if $2, else
-- rows. Cuts the tokens into about $3 slices of equal load, and also where a range in $4 starts; a
-- token with a slice's load stands alone. After the slices come the $5 heaviest tokens, with a key.
WITH weighed AS (
    SELECT token, min(key) AS key, min(key) <> max(key) AS shared,
           sum(rows) AS rows, sum(bytes) AS bytes,
           sum(CASE WHEN $2::bool THEN bytes ELSE rows END) AS load
      FROM part WHERE token <@ $1::int8multirange GROUP BY token
), placed AS (
    SELECT token, load, sum(load) OVER (ORDER BY token) - load AS below,
           (SELECT sum(load) / $3::int FROM weighed) AS grain
      FROM weighed
)
SELECT max(token), round(sum(load))::int8, NULL::text, NULL::bool, NULL::int8, NULL::int8
  FROM placed GROUP BY width_bucket(token, $4::int8[]), floor(below / grain), load >= grain
UNION ALL
(SELECT token, round(load)::int8, key, shared, round(rows)::int8, round(bytes)::int8
   FROM weighed ORDER BY load DESC, token LIMIT $5::int)
