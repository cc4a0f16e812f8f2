-- Before the first split: the sessions that do not look like routers.
SELECT 'warning', 'some connected programs do not seem to route',
       string_agg(format('%s as role %s: pid %s', program, usename, pids), E'\n'),
       'Make them route, or stop them, before their keys move.', NULL
  FROM (SELECT coalesce(quote_literal(nullif(application_name, '')), 'no application_name')
                   AS program,
               usename, array_to_string((array_agg(pid ORDER BY pid))[:8], ', ') AS pids
          FROM pg_stat_activity
         WHERE datname = current_database() AND usesysid IS NOT NULL
           AND application_name !~ '^(shardring|shardctl)' AND pid <> pg_backend_pid()
         GROUP BY 1, 2 ORDER BY 1, 2) AS unrouted
HAVING count(*) > 0
