-- The shards that the JSON plan $1 reads, and the one that this transaction's ring gives the token
-- $2. The columns are those of migrations/gateway/verify.c.
WITH planned AS (
    SELECT DISTINCT shard
      FROM jsonb_path_query($1::jsonb, 'strict $.** ? (exists (@."Relation Name"))') AS node
      JOIN pg_foreign_table
        ON ftrelid = to_regclass(format('%I.%I', node ->> 'Schema', node ->> 'Relation Name'))
      JOIN pg_foreign_server s ON s.oid = ftserver JOIN shardring.servers() ON server = srvname
)
SELECT name, name IN (TABLE planned), (SELECT count(*) FROM planned)
  FROM jsonb_to_recordset(shardring.pinned_ring() -> 'shards') AS s(name text, tokens int8multirange)
 WHERE $2::int8 <@ tokens
