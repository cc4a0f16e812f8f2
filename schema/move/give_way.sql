-- If a schema change waits for the mover's backend $1, all traffic on that table waits behind it.
-- Returns the waiting pid.
SELECT l.pid
  FROM (SELECT pid, relation FROM pg_locks
         WHERE NOT granted AND locktype = 'relation'
           AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
       ) AS l
  JOIN pg_class c ON c.oid = l.relation AND c.relnamespace <> 'shardring'::regnamespace
 WHERE $1 = ANY (pg_blocking_pids(l.pid))
 LIMIT 1;
