-- Who still runs one of the transactions $1.
SELECT string_agg(format('pid %s (%s)', l.pid,
                         concat_ws(', ', a.usename, nullif(a.application_name, ''))),
                  ', ' ORDER BY l.pid)
  FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
 WHERE l.locktype = 'virtualxid' AND l.mode = 'ExclusiveLock' AND l.virtualxid = ANY ($1::text[]);
