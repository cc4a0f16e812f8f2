-- The sessions that have the gateway's name, and whose transactions have only read so far. Any role
-- may see all of this. A SERIALIZABLE reader also has SIReadLocks, which keep nobody out.
SELECT a.pid, r.rolsuper AS is_superuser,
       CASE WHEN r.rolsuper THEN current_setting('is_superuser')::bool
            ELSE pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_signal_backend', 'USAGE')
       END AS may_end
  FROM pg_stat_activity a JOIN pg_roles r ON r.oid = a.usesysid
 WHERE a.application_name = (SELECT name FROM gateway) AND a.backend_xid IS NULL
   AND a.pid NOT IN (SELECT pid FROM pg_locks
                      WHERE locktype = 'relation' AND pid IS NOT NULL
                        AND mode NOT IN ('AccessShareLock', 'SIReadLock'))
