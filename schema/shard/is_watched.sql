-- Whether schema/shard/watchdog.sql is watching this backend. It may run on the user's search path.
SELECT EXISTS (SELECT FROM pg_catalog.pg_locks
                WHERE classid OPERATOR(pg_catalog.=) 1397902922
                  AND objid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid()::pg_catalog.oid);
