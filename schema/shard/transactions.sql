-- Who still runs one of the transactions $1, the gateway's readers aside.
--
-- The wait is for those that may act on what the shard owned before. A gateway's reader cannot:
-- it checks the map under the snapshot that it reads the rows with. Any program can take the name,
-- though. One that has begun to write is no reader, and is waited for. One that begins later must
-- first lock the table, and that makes its backend read the system catalog again. So its write
-- meets the present guards, logs and indexes' triggers, as that of a new transaction does. Only
-- what such a program reads may be out of date.
SELECT string_agg(format('pid %s (%s)', l.pid,
                         concat_ws(', ', a.usename, nullif(a.application_name, ''))),
                  ', ' ORDER BY l.pid)
  FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
 WHERE l.locktype = 'virtualxid' AND l.mode = 'ExclusiveLock' AND l.virtualxid = ANY ($1::text[])
   AND l.pid NOT IN (SELECT pid FROM gateway_readers);
