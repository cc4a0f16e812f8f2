-- The physical standbys that have not yet stored the WAL up to $1. Tools that only archive WAL
-- replay none. A role without pg_read_all_stats sees no positions, which the preflight refuses.
-- A standby that is not connected can still be promoted, and its slot tells of it.
SELECT string_agg(who, ', ')
  FROM (SELECT format('standby "%s"%s', r.application_name,
                      CASE WHEN r.state IS NULL THEN ' (hidden: GRANT pg_read_all_stats)' END)
          FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid)
         WHERE a.datid IS NULL
           AND (r.state IS NULL OR (r.replay_lsn IS NOT NULL AND r.flush_lsn < $1::pg_lsn))
        UNION ALL
        SELECT format('the standby of replication slot "%s" (not connected: start it, or drop the '
                      'slot)', slot_name)
          FROM pg_replication_slots
         WHERE slot_type = 'physical' AND NOT active AND restart_lsn < $1::pg_lsn
       ) AS behind(who);
