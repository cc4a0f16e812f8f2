-- Keeps the keys of the pins $1, and forgets those that are neither there nor in the map.
WITH planned AS (
    SELECT DISTINCT ON (token) token, key FROM jsonb_to_recordset($1) AS pin(token int8, key text)
), forgotten AS (
    DELETE FROM shardring.pinned_keys
     WHERE token NOT IN (SELECT token FROM planned UNION ALL SELECT token FROM shardring.pins)
)
INSERT INTO shardring.pinned_keys AS k
SELECT token, key FROM planned WHERE key <> '(hidden)'
    ON CONFLICT (token) DO UPDATE SET key = excluded.key WHERE k.key <> excluded.key;
