-- Who still runs one of the transactions $1, which may be prepared, or autovacuum's. Then whether
-- they are all the gateway's readers, and what keeps this role from ending them, if anything does.
SELECT array_to_string(names[:4], ', ')
       || CASE WHEN cardinality(names) > 4 THEN format(' and %s more', cardinality(names) - 4)
               ELSE '' END,
       only_gateway,
       CASE WHEN needs_superuser THEN 'Only a superuser can end a superuser''s session'
            WHEN NOT may_end
            THEN format('To let shardctl end its sessions, run there: '
                        'GRANT pg_signal_backend TO %I;', current_user) END
  FROM (SELECT array_agg(DISTINCT CASE WHEN l.pid IS NULL THEN 'a prepared transaction'
                                       ELSE format('pid %s (%s)', l.pid,
                                                   concat_ws(', ',
                                                             coalesce(a.usename, 'autovacuum'),
                                                             nullif(a.application_name, '')))
                                  END) AS names,
               bool_and(g.pid IS NOT NULL) AS only_gateway, bool_and(g.may_end) AS may_end,
               bool_or(g.is_superuser AND NOT g.may_end) AS needs_superuser
          FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
          LEFT JOIN gateway_readers g USING (pid)
         WHERE l.virtualtransaction = ANY ($1::text[])
           AND (l.locktype = 'virtualxid' OR l.pid IS NULL)) AS holders;
