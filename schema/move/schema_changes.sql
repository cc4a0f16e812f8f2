-- Who holds a lock that keeps writers out of a table, as CREATE INDEX and ALTER TABLE do, or
-- that keeps new partitions out, as ANALYZE does.
SELECT string_agg(DISTINCT format('pid %s, which has locked %s', l.pid, c.oid::regclass), ', ')
  FROM pg_locks l JOIN pg_class c ON c.oid = l.relation AND c.relkind IN ('r', 'p')
 WHERE l.granted AND l.pid <> pg_backend_pid()
   AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
   AND c.relnamespace <> 'shardring'::regnamespace
   AND (l.mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
        OR (l.mode = 'ShareUpdateExclusiveLock' AND c.relkind = 'p'));
