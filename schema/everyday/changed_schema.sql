-- Whether this transaction has changed the schema, as a DO block, a function or SELECT INTO can.
-- Temporary tables don't count, and nor does LOCK, which writes no system catalog.
WITH written AS (
    SELECT relname FROM pg_catalog.pg_stat_xact_sys_tables
     WHERE schemaname = 'pg_catalog' AND relname !~ '^pg_(statistic|largeobject)'
       AND n_tup_ins + n_tup_upd + n_tup_del > 0
)
SELECT EXISTS (SELECT FROM written)
   AND (pg_catalog.pg_my_temp_schema() = 0
        OR EXISTS (SELECT FROM pg_catalog.pg_locks l
                     JOIN pg_catalog.pg_class c ON c.oid = l.relation
                    WHERE l.pid = pg_catalog.pg_backend_pid() AND c.relpersistence <> 't'
                      AND l.mode IN ('ShareLock', 'ShareRowExclusiveLock', 'AccessExclusiveLock')))
