-- Who holds the operator's lock on this shard. 1397902919 is "SRNG".
SELECT format('%s, as role %s (server pid %s)', a.application_name, a.usename, a.pid)
  FROM pg_locks l JOIN pg_stat_activity a USING (pid)
 WHERE l.locktype = 'advisory' AND (l.classid, l.objid, l.objsubid) = (1397902919, 1, 2)
   AND l.granted AND a.datname = current_database();
