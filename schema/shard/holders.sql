-- Who holds a lock on the relation $1 or a partition of it, and their transactions. Unless $2 is
-- empty, only those who are still in one of the transactions $2 are named.
SELECT string_agg(DISTINCT CASE WHEN l.pid IS NULL THEN 'a prepared transaction'
                                ELSE format('pid %s (%s)', l.pid,
                                            concat_ws(', ', coalesce(a.usename, 'autovacuum'),
                                                      nullif(a.application_name, '')))
                           END, ', ')
       FILTER (WHERE $2 = '' OR l.virtualtransaction = ANY (string_to_array($2, ','))),
       coalesce(string_agg(DISTINCT l.virtualtransaction, ','), 'none')
  FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
 WHERE l.granted AND l.pid IS DISTINCT FROM pg_backend_pid()
   AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
   AND to_regclass($1) IN (l.relation, pg_partition_root(l.relation));
