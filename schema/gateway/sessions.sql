-- In the gateway's database, what schema/shard/gateway_readers.sql is on a shard: all sessions, but
-- for those of a shardctl that has the lock in the table `refresh`, or waits for it.
SELECT a.pid, r.rolsuper AS is_superuser,
       CASE WHEN r.rolsuper THEN current_setting('is_superuser')::bool
            ELSE pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_signal_backend', 'USAGE')
       END AS may_end
  FROM pg_stat_activity a JOIN pg_roles r ON r.oid = a.usesysid
 WHERE a.datname = current_database()
   AND NOT EXISTS (SELECT FROM pg_locks l, refresh
                    WHERE (l.pid, locktype) = (a.pid, 'advisory')
                      AND ARRAY[classid, objid] = lock::oid[])
