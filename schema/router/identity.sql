-- Who a new connection has reached. $1 is the process id that the login reported, which a pooler
-- makes up. $2 is a statement_timeout for the connection, or NULL; a pooler's would keep it.
SELECT id, shard, format, pg_catalog.pg_is_in_recovery(), direct,
       CASE WHEN direct AND $2::text IS NOT NULL
            THEN pg_catalog.set_config('statement_timeout', $2, false) END
  FROM shardring.cluster, (SELECT pg_catalog.pg_backend_pid() = $1::int) AS login(direct)
