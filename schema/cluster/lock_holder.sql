-- Who holds the advisory lock with the two numbers $1.
SELECT format('%s, as role %s (server pid %s)', application_name, usename, pid)
  FROM pg_locks JOIN pg_stat_activity USING (pid)
 WHERE locktype = 'advisory' AND ARRAY[classid, objid] = $1::oid[] AND objsubid = 2
   AND granted AND datname = current_database();
