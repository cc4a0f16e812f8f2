-- If a schema change waits for the mover's backend $1, all traffic on that table waits behind it.
-- Cancels the mover's statement then, and returns the waiting pid.
SELECT l.pid, pg_cancel_backend($1)
  FROM (SELECT pid, relation FROM pg_locks
         WHERE NOT granted AND locktype = 'relation'
           AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
       ) AS l
  JOIN pg_class c ON c.oid = l.relation AND c.relnamespace <> 'shardring'::regnamespace
 WHERE $1 = ANY (pg_blocking_pids(l.pid))
 LIMIT 1;
