-- Who still runs one of the transactions $1, which may be prepared, or autovacuum's.
SELECT array_to_string(names[:4], ', ')
       || CASE WHEN cardinality(names) > 4 THEN format(' and %s more', cardinality(names) - 4)
               ELSE '' END
  FROM (SELECT array_agg(DISTINCT CASE WHEN l.pid IS NULL THEN 'a prepared transaction'
                                       ELSE format('pid %s (%s)', l.pid,
                                                   concat_ws(', ',
                                                             coalesce(a.usename, 'autovacuum'),
                                                             nullif(a.application_name, '')))
                                  END) AS names
          FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
         WHERE l.virtualtransaction = ANY ($1::text[])
           AND (l.locktype = 'virtualxid' OR l.pid IS NULL)) AS holders;
