-- If the backend $1 waits for a lock: who is in its way, and if the lock is on a table, a statement
-- that takes it.
SELECT (SELECT string_agg(DISTINCT CASE WHEN b = 0 THEN 'a prepared transaction'
                                   ELSE format('pid %s (%s)', b,
                                               concat_ws(', ', coalesce(a.usename, 'autovacuum'),
                                                         nullif(a.application_name, '')))
                                   END, ', ')
          FROM unnest(pg_blocking_pids($1)) AS b LEFT JOIN pg_stat_activity a ON a.pid = b)
       || coalesce(', using ' || c.oid::regclass, ''),
       CASE WHEN c.relkind IN ('r', 'p') AND l.locktype = 'relation' AND c.oid >= 16384
                 AND pg_has_role(c.relowner, 'USAGE')
            THEN format('LOCK ONLY %s IN%s MODE;', c.oid::regclass,
                        regexp_replace(replace(l.mode, 'Lock', ''), '[A-Z]', ' \&', 'g')) END
  FROM pg_locks l LEFT JOIN pg_class c ON c.oid = l.relation
 WHERE EXISTS (SELECT FROM pg_stat_get_activity($1) WHERE wait_event_type = 'Lock')
   AND l.pid = $1 AND NOT l.granted
