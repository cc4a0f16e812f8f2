-- Statements that show whether the gateway can read each relation, with no scan of a table: the
-- relation, the shard or NULL, and the statement. First each shard is asked for one row of each
-- table. Then each count is planned, which runs the checks of the views.
WITH relation AS (
    SELECT r.* FROM shardring.built,
                    jsonb_to_recordset(relations) AS r(name text, kind text, export text)
     WHERE kind <> 'absent' AND name NOT IN (SELECT object FROM shardring.omitted)
)
SELECT name, shard, format('SELECT FROM %s LIMIT 1', min(ftrelid)::regclass)
  FROM relation JOIN pg_foreign_table ON 'table_name=' || export = ANY (ftoptions)
  JOIN pg_foreign_server s ON s.oid = ftserver JOIN shardring.servers() ON server = srvname
 WHERE kind = 'sharded'
 GROUP BY name, shard
UNION ALL
SELECT name, NULL, 'EXPLAIN SELECT count(*) FROM ' || name FROM relation
 ORDER BY 2, 1
