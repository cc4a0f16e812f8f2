-- Whether this transaction has changed the schema, as a DO block, a function or SELECT INTO can.
-- Temporary tables don't count, and nor does LOCK, which writes no system catalog. It runs under
-- the user's search path.
SELECT EXISTS (SELECT FROM pg_catalog.pg_stat_xact_sys_tables
                WHERE schemaname OPERATOR(pg_catalog.=) 'pg_catalog'
                  AND relname OPERATOR(pg_catalog.!~) '^pg_(statistic|largeobject)'
                  AND greatest(n_tup_ins, n_tup_upd, n_tup_del) OPERATOR(pg_catalog.>) 0)
   AND (pg_catalog.pg_my_temp_schema() OPERATOR(pg_catalog.=) '0'
        OR EXISTS (SELECT FROM pg_catalog.pg_locks l
                     JOIN pg_catalog.pg_class c ON c.oid OPERATOR(pg_catalog.=) l.relation
                    WHERE l.pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid()
                      AND c.relpersistence OPERATOR(pg_catalog.<>) 't'
                      AND l.mode OPERATOR(pg_catalog.=)
                          ANY ('{ShareLock,ShareRowExclusiveLock,AccessExclusiveLock}')))
